version: 1
equivalent:
  - file: "core/coll_net/src/device.rs"
    mutant: "swap `0` and `slot_bytes` of new in DevicePool::new"
    line: "rings: [Ring::new(0, Mr::NULL, slot_bytes); 2],"
    reason: Both rings are replaced before a slot is used.
  - file: "core/coll_net/src/device.rs"
    mutant: "swap `self.with_pool(|pool| pool.is_aborted = true)` and `self.proxy.0.lock().release_user_buffers()` in DevicePort::abort"
    line: "self.with_pool(|pool| pool.is_aborted = true);"
    reason: Not equivalent, but it shows only if the proxy thread runs between the two, which no test can arrange.
  - file: "core/coll_net/src/layout.rs"
    mutant: "swap `host.ranks.push(rank)` and `if host.heads.iter().all(|&head| all[head].1.dev...` in Layout::new"
    line: "host.ranks.push(rank);"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/coll_net/src/plugin/raw.rs"
    mutant: "swallow the error of `Failure::narrow(slot, regions.len(), INT_MAX)` in parts"
    line: "Ok((Failure::narrow(slot, regions.len(), INT_MAX)?, regions.iter().map(part).collect::<Outcome<_>>()?))"
    reason: It takes more than 2^31 of them to fail.
  - file: "core/coll_net/src/plugin/raw.rs"
    mutant: "swallow the error of `Failure::narrow(slot, handles.len(), INT_MAX)` in connect"
    line: "let (ranks, rank) = (Failure::narrow(slot, handles.len(), INT_MAX)?, Failure::narrow(slot, rank, INT_MAX)?);"
    reason: It takes more than 2^31 of them to fail.
  - file: "core/coll_net/src/proxy.rs"
    mutant: "swallow the error of `outcome.inspect_err(refusal).ok()` in Proxy::register"
    line: "Some(Registration::new(self, registry.add(outcome.inspect_err(refusal).ok()??)))"
    reason: The default is `None`, which the next `?` returns.
  - file: "core/coll_net/src/proxy.rs"
    mutant: "swap `self.calls.next()` and `self.pending.push_back(PendingCall { request, ca...` in State::issue"
    line: "self.calls.next();"
    reason: The two touch different things, and nothing runs between them.
  - file: "core/coll_net/src/proxy.rs"
    mutant: "swap `self.rings().iter_mut().zip(slots).for_each(|(ri...` and `if self.pending.is_empty() && self.calls.peek()....` in State::finish"
    line: "self.rings().iter_mut().zip(slots).for_each(|(ring, is_used)| ring.finished += u64::from(is_used));"
    reason: Both only add to the counters.
  - file: "core/coll_net/src/proxy.rs"
    mutant: "swap `self.rings() .iter_mut() .for_each(|ring| (ring....` and `self.registry.deregister_unused(&mut self.group)...` in State::finish"
    line: "self.rings()"
    reason: The counters are published only after both, and not at all after an error.
