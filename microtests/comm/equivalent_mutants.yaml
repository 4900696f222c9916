version: 1
equivalent:
  - file: "core/comm/src/coll_net/setup.rs"
    mutant: "replace + with *"
    line: "const NEWS_BYTES: usize = HANDLE_BYTES + 32;"
    reason: The news only gets more room than it needs, on every rank alike.
  - file: "core/comm/src/connections/inlet.rs"
    mutant: "replace Inlet::prefetch with ()"
    line: "if let (Protocol::Simple, Stage::InMemory(consumer)) = (protocols.for_bytes(bytes), &self.stage) {"
    reason: It only prefetches.
  - file: "core/comm/src/connections/inlet.rs"
    mutant: "replace Inlet::is_busy -> bool with true"
    line: "self.is_fetching || !self.is_idle()"
    reason: A poll of an inlet that expects nothing does nothing.
  - file: "core/comm/src/connections/mod.rs"
    mutant: "replace == with != in key"
    line: "peer * 2 + usize::from(channel == Channel::PointToPoint)"
    reason: The two channels of a peer swap their places in the table.
  - file: "core/comm/src/connections/mod.rs"
    mutant: "replace Connections::are_all_in_memory -> bool with false"
    line: "self.polled_outlets.is_empty() && self.polled_inlets.is_empty()"
    reason: The lists that are then walked are empty, and a connection in shared memory ignores what it is told to expect.
  - file: "core/comm/src/connections/mod.rs"
    mutant: "replace |= with &= in Connections::poll"
    line: "has_settled |= outlet.is_in_memory();"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/comm/src/connections/mod.rs"
    mutant: "replace |= with &= in Connections::poll"
    line: "has_settled |= inlet.is_in_memory();"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/comm/src/connections/outlet.rs"
    mutant: "replace Outlet::is_in_memory -> bool with false"
    line: "matches!(self.stage, Stage::InMemory(..))"
    reason: A finished connection in shared memory only stays on the list of those to poll, where a poll does nothing.
  - file: "core/comm/src/control/hub.rs"
    mutant: "replace < with <= in Hub::evict_strangers"
    line: "if clock.now() < time {"
    reason: A stranger is dropped one tick of the clock later.
  - file: "core/comm/src/control/liveness.rs"
    mutant: "replace < with <= in Control::extend_trail"
    line: "if trail.first().is_none_or(|first| !started || first.rank < rank) {"
    reason: The first rank of the trail is not this one, or it would have been found in the trail.
  - file: "core/comm/src/control/liveness.rs"
    mutant: "replace < with > in Control::extend_trail"
    line: "if trail.first().is_none_or(|first| !started || first.rank < rank) {"
    reason: The highest rank's trail goes round in place of the lowest's, and the circle is shown from its lowest rank either way.
  - file: "core/comm/src/device/front.rs"
    mutant: "replace <impl Drop for Front>::drop with ()"
    line: "self.feeder.keep(Box::new(self.parts.take().map(|(desk, dialler)| (desk, dialler.into_remains()))));"
    reason: The GPU memory among these parts also puts off its own freeing while a stream runs, through `Gpu::deferring_to`.
  - file: "core/comm/src/device/plan.rs"
    mutant: "replace == with != in Planner::task"
    line: "true => self.transfers.entry((spec.root, job.direction == Some(Direction::Send))).or_default(),"
    reason: The two counters of a peer swap their keys.
  - file: "core/comm/src/device/signals.rs"
    mutant: "replace |= with &= in Member::carry_signals"
    line: "moved |= self.exchange_signals(board, peer, told);"
    reason: It only decides whether the real thread rests before its next look. No other driver carries signals.
  - file: "core/comm/src/device/signals.rs"
    mutant: "replace |= with &= in Member::carry_signals"
    line: "moved |= self.supervise(&mut stalled_since, Some(NAME));"
    reason: It only decides whether the real thread rests before its next look. No other driver carries signals.
  - file: "core/comm/src/driver/dash.rs"
    mutant: "replace match guard member.end_if_done() with false in dash"
    line: "Ok(_) if member.end_if_done() => {"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
  - file: "core/comm/src/driver/dash.rs"
    mutant: "delete ! in dash"
    line: "busy_passes.next().is_some() && !member.abort.is_raised()"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
  - file: "core/comm/src/driver/dash.rs"
    mutant: "delete ! in dash"
    line: "if !goes_on {"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
  - file: "core/comm/src/driver/device.rs"
    mutant: "replace Shared::check_device -> Result<()> with Ok(())"
    line: "self.desk().map_or(Ok(()), |desk| desk.relay.check())"
    reason: The communicator's thread stores the same error a few instructions after it releases the stream, with no seam call between at which a test could hold it.
  - file: "core/comm/src/driver/wait.rs"
    mutant: "delete match arm Rest::Yield in carry_on"
    line: "Rest::Yield => std::thread::yield_now(),"
    reason: The thread keeps its core between polls for 2 ms, which changes only the speed.
  - file: "core/comm/src/executor/agreement.rs"
    mutant: "replace Agreement::holds_up -> bool with false"
    line: "self.tell.is_some() && step.send == self.tell"
    reason: A step to the next rank has no room while the token has none, unless another thread frees a slot within the pass, which no test can time.
  - file: "core/comm/src/executor/agreement.rs"
    mutant: "replace == with != in Agreement::holds_up"
    line: "self.tell.is_some() && step.send == self.tell"
    reason: Steps to other ranks wait for the token too. One to the next rank has no room while the token has none, unless another thread frees a slot within the pass.
  - file: "core/comm/src/executor/coll_net.rs"
    mutant: "replace < with <= in Passage::advance"
    line: "let mut moved = self.done < self.count_max && self.turn(coll_net, connections, waits)?;"
    reason: One more round is started, in which every step has nothing left to do.
  - file: "core/comm/src/executor/collective.rs"
    mutant: "replace + with * in Lanes::prepare"
    line: "self.moves.extend(steps.iter().enumerate().map(|(index, step)| work.make_move(step, steps.get(index + 1))));"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/collective.rs"
    mutant: "replace |= with &= in Lanes::advance"
    line: "has_looked |= hears;"
    reason: The connection is only looked at a second time in the pass, and the wait is noted twice.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace << with >>"
    line: "const STREAMED_BYTES_MIN: usize = 8 << 20;"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace * with + in Executor::prepare"
    line: "let scratch_bytes = self.recipe.schedule.scratch_chunks() * settings.slot_bytes;"
    reason: No schedule has more than one scratch chunk, so the sum is never less than the product.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace < with <= in Executor::prepare"
    line: "if self.scratch.len() < scratch_bytes {"
    reason: Scratch memory is only made again at the same size, and it holds nothing between calls.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace stores_for -> Stores with Default::default()"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace < with == in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace < with > in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/mod.rs"
    mutant: "replace < with <= in stores_for"
    line: "if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/recipe.rs"
    mutant: "replace Recipe::is_for -> bool with false"
    line: "self.order.as_ref() == Some(order)"
    reason: The same schedule is only worked out again.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace * with / in Work::make_move"
    line: "Place::Scratch(index) => (Role::Scratch, index * self.chunk_bytes, bytes.min(self.chunk_bytes)),"
    reason: No schedule has more than one scratch chunk, so the index is 0.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace == with != in Work::make_move"
    line: "let is_read_next = next.is_some_and(|next| next.local == step.store);"
    reason: It only chooses between cached and streaming stores, which write the same bytes.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace && with || in Work::make_move"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace > with >= in Work::make_move"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace && with || in Work::make_move"
    line: "computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),"
    occurrence: 2
    reason: A value that needs no arithmetic then goes through `compute`, which copies it or has no bytes to work on.
  - file: "core/comm/src/executor/step.rs"
    mutant: "delete match arm (None, Some(to)) in Work::run"
    line: "(None, Some(to)) => self.run_between(None, Some(to), step, done, false, connections),"
    reason: The general arm runs the same code, compiled once for all shapes.
  - file: "core/comm/src/executor/step.rs"
    mutant: "delete match arm (Some(from), None) in Work::run"
    line: "(Some(from), None) => self.run_between(Some(from), None, step, done, may_meet_other, connections),"
    reason: The general arm runs the same code, compiled once for all shapes.
  - file: "core/comm/src/executor/step.rs"
    mutant: "replace match guard step.local.is_none() with false in Work::compute"
    line: "(Some(received), None, _) if step.local.is_none() => value.copy_from_slice(received),"
    reason: A step may finish a value that it only receives, but no schedule has one that does.
  - file: "core/comm/src/job.rs"
    mutant: "delete field in_place from struct Self expression in Job::of"
    line: "return Ok(Self { in_place: true, ..Self::new(Kind::Barrier, bytes(Collective::AllReduce, 1)) });"
    reason: A step treats an operand that is its own destination alike either way, and nobody reads the byte of a barrier.
  - file: "core/comm/src/member.rs"
    mutant: "replace Member::needs_only_passes -> bool with false"
    line: "!self.control.is_in_call() && self.device.is_none() && !self.platform.ranges().is_on()"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
  - file: "core/comm/src/member.rs"
    mutant: "delete ! in Member::needs_only_passes"
    line: "!self.control.is_in_call() && self.device.is_none() && !self.platform.ranges().is_on()"
    reason: The call only leaves the fast path sooner, and the general one makes the same passes.
