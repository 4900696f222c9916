//! The contract of the operating-system seams. Every address in it is on loopback.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlab_base::os::{Address, Descriptor, Listener, Mapping, Os, Stream, Watch};

/// No wait of the suite takes more pauses than this.
const PAUSES_MAX: usize = 20_000;

/// An operating system under test.
pub trait Subject {
    /// The operating system's seams.
    fn os(&self) -> &Os;
    /// Lets about a millisecond pass.
    fn pause(&self);
    /// An empty directory whose path has no link in it.
    fn directory(&self) -> PathBuf;
    /// Makes a directory.
    fn make_directory(&self, path: &Path);
    /// Makes a symbolic link.
    fn make_link(&self, path: &Path, target: &Path);
    /// The name of a library that can be loaded, and one of its symbols.
    fn library(&self) -> (&str, &str);
}

/// Declares a test for each rule. The argument is a function that hands a fresh [`Subject`] to the rule. An
/// attribute before it goes on every test.
#[macro_export]
macro_rules! os_contract {
    ($check:ident) => {
        $crate::os_contract!(#[cfg(test)] $check);
    };
    (#[$attribute:meta] $check:ident) => {
        $crate::os_contract!(#[$attribute] $check:
            a_file_holds_what_was_appended
            links_are_followed
            a_bad_path_fails_as_on_linux
            the_clock_moves_forward
            entropy_fills_the_whole_buffer
            a_library_has_only_its_own_symbols
            private_memory_is_zeroed_and_aligned
            mappings_of_a_segment_share_bytes_and_outlive_it
            loopback_is_an_interface_and_a_literal_resolves
            an_address_is_taken_until_its_listener_goes
            nobody_listening_is_a_refusal
            connections_are_accepted_oldest_first
            bytes_arrive_in_order_and_then_the_end
            a_buffer_fills_and_drains
            a_closed_peer_fails_a_send
            closing_with_bytes_unread_is_a_reset
            dropping_a_listener_resets_those_who_wait
            segments_arrive_in_order_with_their_bytes
            poll_marks_only_what_is_ready
        );
    };
    (#[$attribute:meta] $check:ident: $($rule:ident)*) => {
        $(#[test] #[$attribute] fn $rule() { $check($crate::os::$rule) })*
    };
}

/// Appending makes a file or adds to it, and a read is refused one byte past its limit.
pub fn a_file_holds_what_was_appended(subject: &dyn Subject) {
    let (files, path) = (&subject.os().files, subject.directory().join("log"));
    assert!(!files.exists(&path));
    write(subject, &path, b"one ");
    write(subject, &path, b"two");
    assert!(files.exists(&path));
    assert_eq!(files.read(&path, 7).unwrap(), b"one two");
    assert_eq!(kind(files.read(&path, 6)), ErrorKind::FileTooLarge);
    assert_eq!(files.list(&subject.directory()).unwrap(), ["log"]);
}

/// Relative and absolute links resolve, and `..` leads out of where a link went.
pub fn links_are_followed(subject: &dyn Subject) {
    let (files, root) = (&subject.os().files, subject.directory());
    subject.make_directory(&root.join("a"));
    subject.make_directory(&root.join("a/b"));
    write(subject, &root.join("a/file"), b"text");
    subject.make_link(&root.join("relative"), Path::new("a/b"));
    subject.make_link(&root.join("absolute"), &root.join("relative"));
    subject.make_link(&root.join("dangling"), Path::new("nowhere"));

    assert_eq!(files.read_link(&root.join("relative")).unwrap(), Path::new("a/b"));
    assert_eq!(files.resolve(&root.join("./absolute")).unwrap(), root.join("a/b"));
    assert_eq!(files.read(&root.join("absolute/../file"), 9).unwrap(), b"text");
    assert_eq!(files.read_link(&root.join("dangling")).unwrap(), Path::new("nowhere"));
    assert!(!files.exists(&root.join("dangling")));
    let mut names = files.list(&root.join("relative/..")).unwrap();
    names.sort();
    assert_eq!(names, ["b", "file"]);
}

/// Callers tell a missing file from a broken one by the error.
pub fn a_bad_path_fails_as_on_linux(subject: &dyn Subject) {
    let (files, root) = (&subject.os().files, subject.directory());
    write(subject, &root.join("file"), b"");
    subject.make_link(&root.join("loop"), Path::new("loop"));
    assert_eq!(kind(files.read(&root.join("missing"), 9)), ErrorKind::NotFound);
    assert_eq!(kind(files.read(Path::new(""), 9)), ErrorKind::NotFound);
    assert_eq!(kind(files.read(&root, 9)), ErrorKind::IsADirectory);
    assert_eq!(kind(files.read(&root.join("file/below"), 9)), ErrorKind::NotADirectory);
    assert_eq!(kind(files.list(&root.join("file"))), ErrorKind::NotADirectory);
    assert_eq!(kind(files.read_link(&root.join("file"))), ErrorKind::InvalidInput);
    assert_eq!(kind(files.resolve(&root.join("missing/.."))), ErrorKind::NotFound);
    assert_eq!(kind(files.append(&root.join("missing/log"))), ErrorKind::NotFound);
    assert_eq!(kind(files.append(&root)), ErrorKind::IsADirectory);
    assert!(files.read(&root.join("loop"), 9).unwrap_err().to_string().contains("symbolic links"));
}

/// Time passes.
pub fn the_clock_moves_forward(subject: &dyn Subject) {
    let (clock, before) = (&subject.os().clock, subject.os().clock.now());
    clock.wake_at(before + Duration::from_secs(1));
    subject.pause();
    assert!(clock.now() > before);
}

/// No part of a long buffer is left out, and no two draws are the same.
pub fn entropy_fills_the_whole_buffer(subject: &dyn Subject) {
    let (mut first, mut second) = ([0; 603], [0; 603]);
    subject.os().entropy.fill(&mut first).unwrap();
    subject.os().entropy.fill(&mut second).unwrap();
    assert!(first.rchunks_exact(9).zip(second.rchunks_exact(9)).all(|(first, second)| first != second));
}

/// The error for a missing library names it.
pub fn a_library_has_only_its_own_symbols(subject: &dyn Subject) {
    let (libraries, (name, symbol)) = (&subject.os().libraries, subject.library());
    let library = libraries.open(name).unwrap();
    assert!(library.symbol(symbol).is_some());
    assert!(library.symbol("no_such_symbol").is_none());
    assert!(libraries.program().symbol("no_such_symbol").is_none());
    let error = libraries.open("libno-such.so.9").map(drop).unwrap_err().to_string();
    assert!(error.starts_with("libno-such.so.9: ") && error.contains("No such file"), "{error}");
}

/// A mapping has exactly the size that was asked for, which cannot be zero.
pub fn private_memory_is_zeroed_and_aligned(subject: &dyn Subject) {
    let mapping = subject.os().memory.allocate(5000).unwrap();
    assert_eq!(mapping.bytes().addr().get() % 4096, 0);
    assert_eq!(contents(&*mapping), [0; 5000]);
    assert_eq!(kind(subject.os().memory.allocate(0)), ErrorKind::InvalidInput);
}

/// What one mapping writes, another reads.
pub fn mappings_of_a_segment_share_bytes_and_outlive_it(subject: &dyn Subject) {
    let memory = &subject.os().memory;
    let segment = memory.create_segment(3).unwrap();
    let (first, duplicate) = (memory.map(&*segment).unwrap(), segment.duplicate().unwrap());
    drop(segment);
    let second = memory.map(&*duplicate).unwrap();
    drop(duplicate);
    set_first_byte(&*first, 7);
    drop(first);
    assert_eq!(contents(&*second), [7, 0, 0]);

    struct Foreign;
    impl ringlab_base::os::Segment for Foreign {
        fn duplicate(&self) -> std::io::Result<Box<dyn ringlab_base::os::Segment>> {
            Ok(Box::new(Self))
        }
    }
    assert_eq!(kind(memory.map(&Foreign)), ErrorKind::InvalidInput);
}

/// Every host has loopback.
pub fn loopback_is_an_interface_and_a_literal_resolves(subject: &dyn Subject) {
    let (sockets, loopback) = (&subject.os().sockets, IpAddr::from(Ipv4Addr::LOCALHOST));
    let found = sockets.interfaces().unwrap().into_iter().find(|interface| interface.address == loopback).unwrap();
    assert_eq!((found.name.as_str(), found.index, found.prefix_bits), ("lo", 1, 8));
    assert_eq!(sockets.resolve("127.0.0.1").unwrap(), [loopback]);
}

/// A listener on port 0 gets a real port, and its address cannot be bound again while it lives.
pub fn an_address_is_taken_until_its_listener_goes(subject: &dyn Subject) {
    for listener in listeners(subject) {
        let address = listener.address();
        assert!(!matches!(address, Address::Tcp(at) if at.port() == 0));
        assert_eq!(kind(subject.os().sockets.listen(&address)), ErrorKind::AddrInUse);
        drop(listener);
        // Another program could have taken a port in the meantime, but not a random name.
        if matches!(address, Address::Local(_)) {
            assert_eq!(subject.os().sockets.listen(&address).unwrap().address(), address);
        }
    }
    assert_eq!(kind(subject.os().sockets.listen(&Address::Local("n".repeat(108)))), ErrorKind::InvalidInput);
}

/// The refusal shows in `connect` or in the stream's first call.
pub fn nobody_listening_is_a_refusal(subject: &dyn Subject) {
    for address in listeners(subject).map(|listener| listener.address()) {
        let attempt = subject.os().sockets.connect(&address);
        let result = attempt.and_then(|mut stream| retry_while_blocked(subject, || stream.recv(&mut [0])));
        assert_eq!(kind(result), ErrorKind::ConnectionRefused);
    }
}

/// With none waiting, `accept` would block.
pub fn connections_are_accepted_oldest_first(subject: &dyn Subject) {
    for mut listener in listeners(subject) {
        assert_eq!(kind(listener.accept()), ErrorKind::WouldBlock);
        let _clients = [1, 2, 3].map(|number| {
            let mut client = subject.os().sockets.connect(&listener.address()).unwrap();
            send_all(subject, &mut *client, &[number]);
            client
        });
        for number in [1, 2, 3] {
            let mut server = retry_while_blocked(subject, || listener.accept()).unwrap();
            assert_eq!(receive(subject, &mut *server, 1), [number]);
        }
    }
}

/// What was sent before a close is still received.
pub fn bytes_arrive_in_order_and_then_the_end(subject: &dyn Subject) {
    for (mut client, mut server) in pairs(subject) {
        assert_eq!(kind(server.recv(&mut [0])), ErrorKind::WouldBlock);
        let parts = [b"ab".as_slice(), b"", b"cde"].map(IoSlice::new);
        let sent = retry_while_blocked(subject, || client.send(&parts)).unwrap();
        send_all(subject, &mut *client, &b"abcdefg"[sent..]);
        drop(client);
        assert_eq!(receive(subject, &mut *server, 7), b"abcdefg");
        assert_eq!(retry_while_blocked(subject, || server.recv(&mut [0])).unwrap(), 0);
    }
}

/// A sender that nobody reads is held up, and loses nothing.
pub fn a_buffer_fills_and_drains(subject: &dyn Subject) {
    const PERIOD: usize = 251;
    let pattern: Vec<u8> = (0..PERIOD * 300).map(|index| (index % PERIOD) as u8).collect();
    for (mut client, mut server) in pairs(subject) {
        send_all(subject, &mut *client, &[0]);
        let mut sent = 1;
        while let Ok(count) = client.send(&[IoSlice::new(&pattern[sent % PERIOD..])]) {
            sent += count;
            assert!(sent < 1 << 28, "the buffer has no bound");
        }
        let received = receive(subject, &mut *server, sent);
        assert!(received.iter().enumerate().all(|(index, &byte)| usize::from(byte) == index % PERIOD));
        await_ready(subject, client.descriptor(), true);
        send_all(subject, &mut *client, b"more");
    }
}

/// A send to a closed peer gives an error, and raises no signal.
pub fn a_closed_peer_fails_a_send(subject: &dyn Subject) {
    for (mut client, server) in pairs(subject) {
        drop(server);
        let send = || client.send(&[IoSlice::new(b"x")]).and_then(|_| Err::<(), _>(ErrorKind::WouldBlock.into()));
        assert!(matches!(kind(retry_while_blocked(subject, send)), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
    }
}

/// The peer sees the reset after the bytes that had already reached it.
pub fn closing_with_bytes_unread_is_a_reset(subject: &dyn Subject) {
    for (mut client, mut server) in pairs(subject) {
        send_all(subject, &mut *client, b"unread");
        send_all(subject, &mut *server, b"bye");
        await_ready(subject, server.descriptor(), false);
        drop(server);
        assert_eq!(receive(subject, &mut *client, 3), b"bye");
        assert_eq!(kind(retry_while_blocked(subject, || client.recv(&mut [0]))), ErrorKind::ConnectionReset);
    }
}

/// Connections that were never accepted do not hang.
pub fn dropping_a_listener_resets_those_who_wait(subject: &dyn Subject) {
    for listener in listeners(subject) {
        let mut client = subject.os().sockets.connect(&listener.address()).unwrap();
        await_ready(subject, listener.descriptor(), false);
        drop(listener);
        assert_eq!(kind(retry_while_blocked(subject, || client.recv(&mut [0]))), ErrorKind::ConnectionReset);
    }
}

/// A segment outlives the sender's handle, and TCP carries none.
pub fn segments_arrive_in_order_with_their_bytes(subject: &dyn Subject) {
    let (memory, [(mut tcp, _tcp_peer), (mut client, mut server)]) = (&subject.os().memory, pairs(subject));
    for number in [1, 2] {
        let segment = memory.create_segment(1).unwrap();
        set_first_byte(&*memory.map(&*segment).unwrap(), number);
        assert_eq!(kind(tcp.send_with_segment(b"s", &*segment)), ErrorKind::InvalidInput);
        send_all(subject, &mut *client, b"-");
        assert_eq!(client.send_with_segment(b"s", &*segment).unwrap(), 1);
    }
    assert_eq!(receive(subject, &mut *server, 1), b"-");
    assert!(server.take_segment().is_none());
    assert_eq!(receive(subject, &mut *server, 3), b"s-s");
    for number in [1, 2] {
        assert_eq!(contents(&*memory.map(&*server.take_segment().unwrap()).unwrap()), [number]);
    }
    assert!(server.take_segment().is_none() && tcp.take_segment().is_none());
}

/// Room to write makes a socket ready only if the watch asks for it. Incoming bytes and the end of the stream always
/// do.
pub fn poll_marks_only_what_is_ready(subject: &dyn Subject) {
    for listener in listeners(subject) {
        assert!(!is_ready(subject, listener.descriptor(), false));
    }
    for (mut client, mut server) in pairs(subject) {
        await_ready(subject, server.descriptor(), true);
        assert!(!is_ready(subject, server.descriptor(), false));
        send_all(subject, &mut *client, b"x");
        await_ready(subject, server.descriptor(), false);
        receive(subject, &mut *server, 1);
        assert!(!is_ready(subject, server.descriptor(), false));
        drop(client);
        await_ready(subject, server.descriptor(), false);
    }
}

#[track_caller]
fn kind<T>(result: io::Result<T>) -> ErrorKind {
    result.map(drop).expect_err("the call must fail").kind()
}

fn write(subject: &dyn Subject, path: &Path, bytes: &[u8]) {
    let mut file = subject.os().files.append(path).unwrap();
    file.write_all(bytes).and_then(|()| file.flush()).unwrap();
}

fn contents(mapping: &dyn Mapping) -> Vec<u8> {
    // SAFETY: the range is readable while the mapping lives, and only this thread uses it.
    unsafe { mapping.bytes().as_ref() }.to_vec()
}

fn set_first_byte(mapping: &dyn Mapping, byte: u8) {
    // SAFETY: a mapping is writable and never empty, and only this thread uses it.
    unsafe { mapping.bytes().cast::<u8>().write(byte) }
}

/// A TCP listener and a local listener.
fn listeners(subject: &dyn Subject) -> [Box<dyn Listener>; 2] {
    let mut name = [0; 16];
    subject.os().entropy.fill(&mut name).unwrap();
    let local = Address::Local(format!("ringlab-contract-{:x}", u128::from_le_bytes(name)));
    let tcp = Address::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
    [tcp, local].map(|address| subject.os().sockets.listen(&address).unwrap())
}

fn pairs(subject: &dyn Subject) -> [(Box<dyn Stream>, Box<dyn Stream>); 2] {
    listeners(subject).map(|mut listener| {
        let client = subject.os().sockets.connect(&listener.address()).unwrap();
        (client, retry_while_blocked(subject, || listener.accept()).unwrap())
    })
}

#[track_caller]
fn retry_while_blocked<T>(subject: &dyn Subject, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..PAUSES_MAX {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => subject.pause(),
            result => return result,
        }
    }
    panic!("the call would block for ever");
}

fn send_all(subject: &dyn Subject, stream: &mut dyn Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[retry_while_blocked(subject, || stream.send(&[IoSlice::new(bytes)])).unwrap()..];
    }
}

fn receive(subject: &dyn Subject, stream: &mut dyn Stream, count: usize) -> Vec<u8> {
    let (mut bytes, mut filled) = (vec![0; count], 0);
    while filled < count {
        let more = retry_while_blocked(subject, || stream.recv(&mut bytes[filled..])).unwrap();
        assert!(more > 0, "the stream ended early");
        filled += more;
    }
    bytes
}

fn is_ready(subject: &dyn Subject, descriptor: Descriptor, wants_room: bool) -> bool {
    // A stale answer must not survive.
    let mut watches = [Watch { ready: true, ..Watch::new(descriptor, wants_room) }];
    subject.os().sockets.poll(&mut watches, Some(Duration::ZERO)).unwrap();
    watches[0].ready
}

#[track_caller]
fn await_ready(subject: &dyn Subject, descriptor: Descriptor, wants_room: bool) {
    let ready = || if is_ready(subject, descriptor, wants_room) { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) };
    retry_while_blocked(subject, ready).unwrap();
}
