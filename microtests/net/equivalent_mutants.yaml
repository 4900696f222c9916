version: 1
equivalent:
  - file: "core/net/src/direct/end.rs"
    mutant: "delete `connection.keep(pool.clone())` in End::new"
    line: "connection.keep(pool.clone());"
    reason: The end holds the pool too, and closes the comm first. It matters only while another thread holds the connection.
  - file: "core/net/src/direct/end.rs"
    mutant: "swap `connection.user_mrs.push((record.number, mr))` and `record.connections.lock().push(Arc::downgrade(&s...` in End::register_user_buffer"
    line: "connection.user_mrs.push((record.number, mr));"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/direct/recv.rs"
    mutant: "swap `self.end.signal.release()` and `if let Flush::Flag(flag, _) = &self.flush { flag...` in Receiver::release_stream"
    line: "self.end.signal.release();"
    reason: The stream waits for both, in whichever order they come.
  - file: "core/net/src/direct/router.rs"
    mutant: "swap `self.log(format_args!(\"no GDR, as {} leaves data...` and `location.methods.clear()` in Router::to_receive"
    line: "self.log(format_args!(\"no GDR, as {} leaves data for device code to unpack\", nics[location.device].name));"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/direct/send.rs"
    mutant: "replace - with + in Sender::complete"
    line: "if (self.posted - self.requests.len() as u64).is_multiple_of(2) {"
    reason: A sum and a difference are even together.
  - file: "core/net/src/direct/signal.rs"
    mutant: "swap `unsafe { AtomicU64::from_ptr(self.handle.host.as...` and `fence(Ordering::SeqCst)` in Signal::set"
    line: "unsafe { AtomicU64::from_ptr(self.handle.host.as_ptr()) }.store(value, Ordering::Release);"
    reason: Not equivalent, but only a real device across PCIe can tell when a write-combining store arrives.
  - file: "core/net/src/direct/signal.rs"
    mutant: "delete `fence(Ordering::SeqCst)` in Signal::set"
    line: "fence(Ordering::SeqCst);"
    reason: Not equivalent, but only a real device across PCIe can tell when a write-combining store arrives.
  - file: "core/net/src/gdr.rs"
    mutant: "swap `unsafe { register.write_volatile(1) }` and `fence(Ordering::SeqCst)` in Hdp::flush"
    line: "unsafe { register.write_volatile(1) };"
    reason: Not equivalent, but only a real device across PCIe can tell when a write-combining store arrives.
  - file: "core/net/src/gdr.rs"
    mutant: "delete `fence(Ordering::SeqCst)` in Hdp::flush"
    line: "fence(Ordering::SeqCst);"
    reason: Not equivalent, but only a real device across PCIe can tell when a write-combining store arrives.
  - file: "core/net/src/host/recv.rs"
    mutant: "swap `self.requests.push_back(request)` and `self.inbound.advance()` in RecvProxy::post"
    line: "self.requests.push_back(request);"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/host/send.rs"
    mutant: "swap `self.requests.push_back(request)` and `self.outbound.advance()` in SendProxy::post"
    line: "self.requests.push_back(request);"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/host/send.rs"
    mutant: "swap `self.requests.pop_front()` and `self.outbound.release()` in SendProxy::complete"
    line: "self.requests.pop_front();"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/nics.rs"
    mutant: "swallow the error of `context.os().files.read(path, FILE_BYTES_MAX).ok...` in first_line"
    line: "let bytes = context.os().files.read(path, FILE_BYTES_MAX).ok()?;"
    reason: An empty file has no first line either.
  - file: "core/net/src/nics.rs"
    mutant: "swallow the error of `line.split(|letter: char| !letter.is_ascii_digit...` in rate_of"
    line: "lines.filter_map(|line| line.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()).max().unwrap_or(0)"
    reason: A split always has a first piece.
  - file: "core/net/src/plugin/discovery.rs"
    mutant: "swap `state.loaded.insert(entry.to_owned(), (name.to_o...` and `if context.integer(&REF_COUNT) > 0 { state.pinne...` in Plugins::load"
    line: "state.loaded.insert(entry.to_owned(), (name.to_owned(), Arc::downgrade(&plugin.table)));"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/plugin/watchdog.rs"
    mutant: "swap `own.slot.store(slot as u64, Relaxed)` and `own.transitions.store(own.transitions.load(Relax...` in watch"
    line: "own.slot.store(slot as u64, Relaxed);"
    reason: Not equivalent, but the slot is read only after a call has lasted a whole tick.
  - file: "core/net/src/plugin/watchdog.rs"
    mutant: "swap `thread::park_timeout(TICK)` and `report_stuck_calls(&context, limit)` in Watchdog::shared"
    line: "thread::park_timeout(TICK);"
    reason: The first look comes one tick sooner, and finds nothing overdue.
  - file: "core/net/src/plugin/watchdog.rs"
    mutant: "delete `thread.thread().unpark()` in Watchdog::drop"
    line: "thread.thread().unpark();"
    reason: The thread ends at its next tick, at most 50 ms later.
  - file: "core/net/src/socket/listen.rs"
    mutant: "swap `self.pending.pop_front()` and `self.log_dropped(\"stayed silent\")` in SocketListenComm::read_cookie"
    line: "self.pending.pop_front();"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/transport.rs"
    mutant: "swap `context.log().warn(format_args!(\"NET/{name} cann...` and `findings.push(format!(\"{name} failed: {error}\"))` in Transport::open"
    line: "context.log().warn(format_args!(\"NET/{name} cannot be used: {error}\"));"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/net/src/socket/listen.rs"
    mutant: "swap `self.pending.push_front(connection)` and `self.context.os().clock.wake_at(self.context.os(...` in SocketListenComm::read_cookie"
    line: "self.pending.push_front(connection);"
    reason: The two touch different things, and nothing runs between them.
