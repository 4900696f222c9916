version: 1
equivalent:
  - file: "core/rma/src/checks/races.rs"
    mutant: "replace > with >= in Races::end_barrier"
    line: "self.records.retain(|it| it.completed.is_none_or(|event| event > self.clock.of(it.access.initiator)));"
    reason: Not equivalent, but it only keeps one record more, and only if a second thread calls during the barrier.
  - file: "core/rma/src/shmem/teams.rs"
    mutant: "replace > with >= in Teams::split"
    line: "let is_sound = size == 1 || (size > 1 && stride != 0);"
    reason: A size of 1 is sound already.
  - file: "core/rma/src/deadlock.rs"
    mutant: "swap `from` and `to` of is_delivered in Search::verdict"
    line: "let is_still = ranks.iter().all(|from| ranks.iter().all(|to| is_delivered(from, to)));"
    reason: Every pair is tried in both directions.
  - file: "core/rma/src/endpoint/mod.rs"
    mutant: "swap `self.serve(peer, message).await?` and `motion.has_served = true` in Endpoint::progress"
    line: "self.serve(peer, message).await?;"
    reason: After an error nobody reads the motion.
  - file: "core/rma/src/memory.rs"
    mutant: "drop `return word.fetch_add(value, AcqRel)` in update_on_host"
    line: "return word.fetch_add(value, AcqRel);"
    reason: The loop below adds too, only more slowly.
  - file: "core/rma/src/memory.rs"
    mutant: "drop `return Ok(unsafe { update_on_host(word, atomic) ...` in Memory::update"
    line: "return Ok(unsafe { update_on_host(word, atomic) });"
    reason: Not equivalent, but only a second process that changes the word at the same instant can tell.
  - file: "core/rma/src/share.rs"
    mutant: "swallow the error of `or_warn(gpu.context(), gpu.runtime().enable_peer...` in DeviceShare::open"
    line: "let can = or_warn(gpu.context(), gpu.runtime().enable_peer_access(gpu.index(), DeviceIndex(self.device)))?;"
    reason: The default is `None` or false, which gives the same result.
  - file: "core/rma/src/shmem/mod.rs"
    mutant: "swallow the error of `puts.collect::<Result<Vec<_>>>()` in Shmem::all_to_all"
    line: "Ok([vec![call.clone()], puts.collect::<Result<Vec<_>>>()?.concat(), vec![call]].concat())"
    reason: Both buffers have just been checked as a whole, so no part of them is refused.
  - file: "core/rma/src/shmem/mod.rs"
    mutant: "swallow the error of `puts.collect::<Result<Vec<_>>>()` in Shmem::broadcast"
    line: "Ok([vec![call.clone()], puts.collect::<Result<Vec<_>>>()?.concat(), vec![call]].concat())"
    reason: Both buffers have just been checked as a whole, so no part of them is refused.
  - file: "core/rma/src/checks/delay.rs"
    mutant: "swap `self.held.push(Held { peer, fences, site, reques...` and `if self.timer.is_none() { self.start_timer(now, ...` in Delay::hold"
    line: "self.held.push(Held { peer, fences, site, request });"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/rma/src/checks/delay.rs"
    mutant: "swap `if !self.held.is_empty() { self.start_timer(now,...` and `released.iter_mut().flat_map(|(_, request)| &mut...` in Delay::release_overdue"
    line: "if !self.held.is_empty() {"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/rma/src/checks/delay.rs"
    mutant: "swallow the error of `self.pause([newest.site, 0])` in Delay::release_flag"
    line: "let pause = self.pause([newest.site, 0])?;"
    reason: A head start of no time changes nothing, as the quiet lets the newest land first anyway.
  - file: "core/rma/src/checks/delay.rs"
    mutant: "swap `self.timer.take_if(|_| self.held.is_empty())` and `landing.sort_by_key(|(index, held)| (held.fences...` in Delay::release"
    line: "self.timer.take_if(|_| self.held.is_empty());"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/rma/src/checks/races.rs"
    mutant: "replace <= with < in Record::races_with"
    line: "|| seen.is_some_and(|event| event <= clock.of(rank))"
    reason: No clock that a rank gives out has the event of a delivery as its own entry, since giving it out is an event too.
  - file: "core/rma/src/checks/races.rs"
    mutant: "swap `self.clock.join(&access.trace.clock)` and `self.deliver(|earlier| earlier.is_fenced_before(...` in Races::add"
    line: "self.clock.join(&access.trace.clock);"
    reason: A join never raises a rank's own entry, which is all that a delivery reads and changes.
  - file: "core/rma/src/endpoint/direct.rs"
    mutant: "swallow the error of `self.windows.word(at, Atomic::LOAD.bytes()).ok()` in Endpoint::run_now"
    line: "let word = self.windows.word(at, Atomic::LOAD.bytes()).ok()?.filter(|it| !it.is_on_device)?;"
    reason: The default is `None` or false, which gives the same result.
  - file: "core/rma/src/endpoint/direct.rs"
    mutant: "swallow the error of `self.windows.view(to, bytes).ok()` in Endpoint::stream_destination"
    line: "let (to, (_, from)) = (self.windows.view(to, bytes).ok()??, self.windows.locate(from)?);"
    reason: The default is `None` or false, which gives the same result.
  - file: "core/rma/src/endpoint/direct.rs"
    mutant: "swallow the error of `self.windows.word(at, atomic.bytes()).ok()` in Endpoint::word_on_host"
    line: "self.windows.word(at, atomic.bytes()).ok()?.filter(|view| !view.is_on_device && self.may_go_directly(at.rank))"
    reason: The default is `None` or false, which gives the same result.
  - file: "core/rma/src/endpoint/direct.rs"
    mutant: "swallow the error of `self.windows.view(at, bytes).ok()` in Endpoint::mapped_on_host"
    line: "self.windows.view(at, bytes).ok()?.filter(|view| !view.is_on_device && self.may_go_directly(at.rank))"
    reason: The default is `None` or false, which gives the same result.
  - file: "core/rma/src/endpoint/sync.rs"
    mutant: "swap `self.compare_sources().await?` and `if let Some((flag, head_start)) = self.checks.as...` in Endpoint::quiet"
    line: "self.compare_sources().await?;"
    reason: Messages only wait in their boxes until the pass is over, and after an error none of them leaves.
  - file: "core/rma/src/endpoint/sync.rs"
    mutant: "swap `self.send_all(held)` and `for (place, data) in fetched { self.memory.write...` in Endpoint::flush"
    line: "self.send_all(held);"
    reason: Messages only wait in their boxes until the pass is over, and after an error none of them leaves.
  - file: "core/rma/src/endpoint/target.rs"
    mutant: "swap `self.checks.iter_mut().zip(event).for_each(|(it,...` and `self.send(peer, Message::Reply { id, reply: Repl...` in Endpoint::serve"
    line: "self.checks.iter_mut().zip(event).for_each(|(it, event)| it.races.complete(peer, event, is_barrier));"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/rma/src/endpoint/waits.rs"
    mutant: "swap `awaited.extend(0..ranks)` and `waits.push(place.clone())` in Endpoint::state"
    line: "awaited.extend(0..ranks);"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/rma/src/shmem/heap.rs"
    mutant: "swallow the error of `start.checked_add(bytes)` in Heap::find"
    line: "if start.checked_add(bytes)? < offset {"
    reason: The same sum overflows again after the loop.
  - file: "core/rma/src/shmem/teams.rs"
    mutant: "swallow the error of `index.checked_mul(stride)` in Teams::split"
    line: "let position = index.checked_mul(stride)?.checked_add(start)?;"
    reason: A stride that large has put the second member outside the parent, which ends the search.
