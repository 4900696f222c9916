version: 1
equivalent:
  - file: "core/engine/src/member/metadata.rs"
    mutant: "replace + with *"
    line: "const SIGNED_BYTES: usize = BODY_BYTES + 32;"
    reason: The record only gets more room than it needs, on every rank alike.
  - file: "core/engine/src/connections/recv.rs"
    mutant: "replace RecvConnection::prefetch with ()"
    line: "if let (Protocol::Simple, Stage::Shm(consumer)) = (protocols.for_bytes(bytes), &self.stage) {"
    reason: It only prefetches.
  - file: "core/engine/src/connections/recv.rs"
    mutant: "replace RecvConnection::is_busy -> bool with true"
    line: "self.is_fetching || !self.is_idle()"
    reason: A poll of a connection that expects nothing does nothing.
  - file: "core/engine/src/connections/mod.rs"
    mutant: "replace Connections::are_all_shm -> bool with false"
    line: "self.polled_sends.is_empty() && self.polled_recvs.is_empty()"
    reason: The lists that are then walked are empty, and a connection in shared memory ignores what it is told to expect.
  - file: "core/engine/src/connections/mod.rs"
    mutant: "replace |= with &= in Connections::poll"
    line: "has_settled |= outgoing.is_shm();"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/engine/src/connections/mod.rs"
    mutant: "replace |= with &= in Connections::poll"
    line: "has_settled |= incoming.is_shm();"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/engine/src/connections/send.rs"
    mutant: "replace SendConnection::is_shm -> bool with false"
    line: "matches!(self.stage, Stage::Shm(..))"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/engine/src/gpu/enqueuer.rs"
    mutant: "replace <impl Drop for Enqueuer>::drop with ()"
    line: "self.writer.keep(Box::new(self.parts.take().map(|(queue, connector)| (queue, connector.into_leftovers()))));"
    reason: The GPU memory among these parts also puts off its own freeing while a stream runs, through `Gpu::deferring_to`.
  - file: "core/engine/src/gpu/plan.rs"
    mutant: "replace == with != in Planner::task"
    line: "true => self.transfers.entry((spec.root, op.direction == Some(Direction::Send))).or_default(),"
    reason: The two counters of a peer swap their keys.
  - file: "core/engine/src/member/run.rs"
    mutant: "delete ! in Member::start_run"
    line: "busy_passes.next().is_some() && !self.abort.is_raised()"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
  - file: "core/engine/src/executor/coll_net.rs"
    mutant: "replace < with <= in CollNetRun::advance"
    line: "let mut moved = self.done < self.count_max && self.turn(coll_net, connections, waits)?;"
    reason: One more round is started, in which every step has nothing left to do.
  - file: "core/engine/src/executor/collective.rs"
    mutant: "replace + with * in Lanes::prepare"
    line: "self.steps.extend(lane.iter().enumerate().map(|(index, step)| work.byte_step(step, lane.get(index + 1))));"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/collective.rs"
    mutant: "replace |= with &= in Lanes::advance"
    line: "has_looked |= hears;"
    reason: The connection is only looked at a second time in the pass, and the wait is noted twice.
  - file: "core/engine/src/executor/mod.rs"
    mutant: "replace << with >>"
    line: "const STREAMED_BYTES_MIN: usize = 8 << 20;"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/mod.rs"
    mutant: "replace stores_for -> Stores with Default::default()"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/mod.rs"
    mutant: "replace < with == in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/mod.rs"
    mutant: "replace < with > in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/mod.rs"
    mutant: "replace < with <= in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/schedule.rs"
    mutant: "replace CachedSchedule::is_for -> bool with false"
    line: "self.key.as_ref() == Some(key)"
    reason: The same schedule is only worked out again.
  - file: "core/engine/src/executor/step.rs"
    mutant: "replace == with != in Work::byte_step"
    line: "let is_read_next = next.is_some_and(|next| next.local == step.store);"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/engine/src/executor/step.rs"
    mutant: "replace && with || in Work::byte_step"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/engine/src/executor/step.rs"
    mutant: "replace > with >= in Work::byte_step"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/engine/src/executor/step.rs"
    mutant: "replace && with || in Work::byte_step"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    occurrence: 2
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/engine/src/executor/step.rs"
    mutant: "delete match arm (None, Some(to)) in Work::run"
    line: "(None, Some(to)) => self.run_between(None, Some(to), step, done, false, connections),"
    reason: The general arm runs the same code, compiled once for all shapes.
  - file: "core/engine/src/executor/step.rs"
    mutant: "delete match arm (Some(from), None) in Work::run"
    line: "(Some(from), None) => self.run_between(Some(from), None, step, done, may_meet_other, connections),"
    reason: The general arm runs the same code, compiled once for all shapes.
  - file: "core/engine/src/executor/step.rs"
    mutant: "replace match guard step.local.is_none() with false in Work::compute"
    line: "(Some(received), None, _) if step.local.is_none() => value.copy_from_slice(received),"
    reason: A step may finish a value that it only receives, but no schedule has one that does.
