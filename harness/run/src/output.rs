//! Labelling the ranks' output. Lines pass whole and as bytes, so they never mix and need not be text.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::time::{Duration, Instant};

use ringlab_process::wait_for;

/// What CUDA says of a device number that is too high.
const NO_SUCH_DEVICE: &[u8] = b"invalid device ordinal";
/// A longer line is written in parts, and is broken only if another rank writes meanwhile.
const LINE_BYTES_MAX: usize = 4 << 20;
/// On a terminal, a prompt or a progress bar is shown after this long without its line's end.
const PROMPT_DELAY: Duration = Duration::from_millis(200);
/// This many reads empty the largest pipe, so any later output is not from a rank that has ended.
const LAST_READS: usize = 32;

/// Where labelled output goes.
#[non_exhaustive]
pub struct Sinks<'a> {
    /// The ranks' standard output.
    pub out: Box<dyn Write + Send + 'a>,
    /// The ranks' standard error, and the launcher's own lines.
    pub err: Box<dyn Write + Send + 'a>,
    /// Whether the output goes to a terminal, where unfinished lines must be shown.
    pub interactive: bool,
    /// Whether `out` and `err` are the same file, where a line of one must not continue a line of the other.
    pub merged: bool,
}

impl<'a> Sinks<'a> {
    /// Two separate, non-interactive destinations.
    pub fn new(out: impl Write + Send + 'a, err: impl Write + Send + 'a) -> Self {
        Self { out: Box::new(out), err: Box::new(err), interactive: false, merged: false }
    }
}

impl Sinks<'static> {
    /// This process's standard output and standard error.
    pub fn standard() -> Self {
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        let (out, err) = (io::stdout(), io::stderr());
        let merged = identity(out.as_fd()) == identity(err.as_fd());
        Self { interactive: out.is_terminal(), merged, out: Box::new(out), err: Box::new(err) }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Out,
    Err,
}

/// One pipe, and what has come through it of an unfinished line.
pub(crate) struct Source {
    pipe: Option<io::PipeReader>,
    stream: Stream,
    label: String,
    held: Vec<u8>,
    held_since: Option<Instant>,
}

impl Source {
    pub(crate) fn new(pipe: impl Into<OwnedFd>, stream: Stream, label: String) -> Self {
        Self { pipe: Some(pipe.into().into()), stream, label, held: Vec::new(), held_since: None }
    }

    /// Reads once, and gives the number of held bytes that are ready to be written.
    fn fill(&mut self, buffer: &mut [u8]) -> usize {
        let fresh = match self.pipe.as_mut().map(|pipe| pipe.read(buffer)) {
            Some(Ok(count @ 1..)) => &buffer[..count],
            _ => {
                self.pipe = None;
                return self.held.len();
            }
        };
        self.held.extend(fresh);
        match fresh.iter().rev().position(|&byte| byte == b'\n') {
            Some(unfinished) => self.held.len() - unfinished,
            None if self.held.len() > LINE_BYTES_MAX => self.held.len(),
            None => 0,
        }
    }
}

/// What is left when the job is over.
#[derive(Default)]
pub(crate) struct Relayed {
    /// The first error in writing.
    pub(crate) error: Option<io::Error>,
    pub(crate) undefined_symbol: Option<String>,
    pub(crate) lacks_device: bool,
    /// Pipes that a descendant of some rank still holds.
    pub(crate) still_open: Vec<(Stream, io::PipeReader)>,
}

/// Copies from all sources, until `notes` has ended and the others have nothing more for now.
pub(crate) fn relay(mut sources: Vec<Source>, notes: Source, sinks: Sinks<'_>) -> Relayed {
    let (mut writer, mut buffer) = (Writer { sinks, unfinished: [None; 2] }, vec![0; 1 << 16]);
    let (mut relayed, mut last_reads, mut job_is_over) = (Relayed::default(), 0..LAST_READS, false);
    let notes_index = sources.len();
    sources.push(notes);
    while sources.iter().any(|source| source.pipe.is_some()) {
        let due = sources.iter().filter_map(|source| source.held_since).min().map(|since| since + PROMPT_DELAY);
        let due = if job_is_over { Some(Instant::now()) } else { due };
        let ready = wait_for(sources.iter().map(|source| source.pipe.as_ref().map(AsFd::as_fd)), due);
        let is_last = job_is_over && (!ready.contains(&true) || last_reads.next().is_none());
        for (index, source) in sources.iter_mut().enumerate() {
            let mut count = if ready[index] { source.fill(&mut buffer) } else { 0 };
            if is_last || count == 0 && source.held_since.is_some_and(|since| since.elapsed() >= PROMPT_DELAY) {
                count = source.held.len();
            }
            relayed.still_open.extend(source.pipe.take_if(|_| is_last).map(|pipe| (source.stream, pipe)));
            if matches!(source.stream, Stream::Err) && relayed.undefined_symbol.is_none() {
                relayed.undefined_symbol = undefined_nccl_symbol(&source.held[..count]);
            }
            relayed.lacks_device |= memchr::memmem::find(&source.held[..count], NO_SUCH_DEVICE).is_some();
            if let Err(error) = writer.write(index, source, count) {
                // The pipe is closed, so that the rank learns of the error as it would without a launcher: its next
                // write fails.
                source.pipe.take_if(|_| index != notes_index);
                source.held.clear();
                relayed.error.get_or_insert(error);
            }
            let since = source.held_since.filter(|_| count == 0).unwrap_or_else(Instant::now);
            source.held_since = (writer.sinks.interactive && !source.held.is_empty()).then_some(since);
        }
        job_is_over = sources[notes_index].pipe.is_none();
    }
    relayed
}

/// Gives each pipe a reader that outlives the launcher, as a writer without one would be killed.
pub(crate) fn pass_on(pipes: Vec<(Stream, io::PipeReader)>, output: &OwnedFd) -> io::Result<()> {
    pipes.into_iter().try_for_each(|(stream, pipe)| {
        let mut cat = Command::new("cat");
        match stream {
            Stream::Out => cat.stdout(output.try_clone()?),
            Stream::Err => cat.stdout(io::stderr()),
        };
        cat.stdin(pipe).spawn().map(drop)
    })
}

/// The first NCCL function that the dynamic loader reports as undefined in `text`.
pub fn undefined_nccl_symbol(text: &[u8]) -> Option<String> {
    const START: &str = "undefined symbol: ";
    memchr::memmem::find_iter(text, START).find_map(|at| {
        let name = text[at + START.len()..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
        let name: String = name.map(|&byte| char::from(byte)).collect();
        ["nccl", "pnccl", "rccl"].iter().any(|prefix| name.starts_with(prefix)).then_some(name)
    })
}

struct Writer<'a> {
    sinks: Sinks<'a>,
    /// For each destination, the source whose line has been begun there.
    unfinished: [Option<usize>; 2],
}

impl Writer<'_> {
    /// Writes the first `count` held bytes of a source. A source that has ended gets its last line finished.
    fn write(&mut self, index: usize, source: &mut Source, count: usize) -> io::Result<()> {
        let unfinished = &mut self.unfinished[if self.sinks.merged { 0 } else { source.stream as usize }];
        let mut text = Vec::new();
        for line in source.held[..count].split_inclusive(|&byte| byte == b'\n') {
            if *unfinished != Some(index) {
                text.extend(unfinished.map(|_| b'\n'));
                text.extend(source.label.as_bytes());
            }
            text.extend(line);
            *unfinished = (!line.ends_with(b"\n")).then_some(index);
        }
        source.held.drain(..count);
        text.extend(unfinished.take_if(|owner| *owner == index && source.pipe.is_none()).map(|_| b'\n'));
        let sink = match source.stream {
            Stream::Out => &mut self.sinks.out,
            Stream::Err => &mut self.sinks.err,
        };
        if text.is_empty() { Ok(()) } else { sink.write_all(&text).and_then(|()| sink.flush()) }
    }
}
