version: 1
equivalent:
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "replace - with + in low_bytes"
    line: "if cfg!(target_endian = \"little\") { 0..size } else { 8 - size..8 }"
    reason: The branch is for big-endian machines.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "replace - with / in low_bytes"
    line: "if cfg!(target_endian = \"little\") { 0..size } else { 8 - size..8 }"
    reason: The branch is for big-endian machines.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "move the end of `..chunk.len()` by -1 in Buffer::stray_write"
    line: "let is_clean = self.bytes.chunks(CLEAN.len()).all(|chunk| *chunk == CLEAN[..chunk.len()]);"
    reason: The quick look then always fails, and the search that follows gives the same answer.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "swap `fours.iter_mut().enumerate().for_each(|(index, f...` and `apply(rest, key.word(fours.len()))` in of_size"
    line: "fours.iter_mut().enumerate().for_each(|(index, four)| apply(four, key.word(index)));"
    reason: The two touch different things, and nothing runs between them.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "move the start of `8 - size..8` by +1 in low_bytes"
    line: "if cfg!(target_endian = \"little\") { 0..size } else { 8 - size..8 }"
    reason: The branch is for big-endian machines.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "move the end of `8 - size..8` by -1 in low_bytes"
    line: "if cfg!(target_endian = \"little\") { 0..size } else { 8 - size..8 }"
    reason: The branch is for big-endian machines.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "drop `return None` in first_difference"
    line: "return None;"
    reason: The early return and the `?` cover the same case, the first of them faster.
  - file: "fakes/cluster/src/check/buffer.rs"
    mutant: "swallow the error of `found.iter().zip(expected).position(|(found, exp...` in first_difference"
    line: "let index = found.iter().zip(expected).position(|(found, expected)| found != expected)? / size;"
    reason: The early return and the `?` cover the same case, the first of them faster.
  - file: "fakes/cluster/src/check/call.rs"
    mutant: "swallow the error of `write!(f, \"{kind} ({}) of {count} {datatype}\", s...` in Call::fmt"
    line: "_ if kind.reduces() => write!(f, \"{kind} ({}) of {count} {datatype}\", self.op.name())?,"
    reason: Writing to a string does not fail.
  - file: "fakes/cluster/src/check/call.rs"
    mutant: "swallow the error of `write!(f, \"{kind} of {count} {datatype}\")` in Call::fmt"
    line: "_ => write!(f, \"{kind} of {count} {datatype}\")?,"
    reason: Writing to a string does not fail.
  - file: "fakes/cluster/src/check/call.rs"
    mutant: "swallow the error of `f.write_str(self.name.unwrap_or(\"barrier\"))` in Call::fmt"
    line: "Kind::Barrier => f.write_str(self.name.unwrap_or(\"barrier\"))?,"
    reason: Writing to a string does not fail.
  - file: "fakes/cluster/src/check/call_data.rs"
    mutant: "replace < with <= in CallData::build"
    line: "let smaller = if sent.count < received.count { &mut sent } else { &mut received };"
    reason: The counts differ here.
  - file: "fakes/cluster/src/check/call_data.rs"
    mutant: "swap `sent.make_uneven(data)` and `received.make_uneven(data)` in CallData::build"
    line: "sent.make_uneven(data);"
    reason: The two touch different things, and nothing runs between them.
  - file: "fakes/cluster/src/check/call_data.rs"
    mutant: "swap `difference.map_or(Ok(()), |difference| Err(descr...` and `self.output.mark_checked(range)` in CallData::verify"
    line: "difference.map_or(Ok(()), |difference| Err(describe(\"output\", piece, difference)))?;"
    reason: After a difference the buffers are dropped unread.
  - file: "fakes/cluster/src/check/call_data.rs"
    mutant: "swap `difference.map_or(Ok(()), |difference| Err(descr...` and `buffer.mark_checked(range)` in CallData::verify"
    line: "difference.map_or(Ok(()), |difference| Err(describe(\"input\", &piece, difference)))?;"
    reason: After a difference the buffers are dropped unread.
  - file: "fakes/cluster/src/check/call_data.rs"
    mutant: "swap `for piece in std::mem::take(&mut self.received.p...` and `for piece in std::mem::take(&mut self.sent.piece...` in CallData::verify_bounds"
    line: "for piece in std::mem::take(&mut self.received.pieces) {"
    reason: The two touch different things, and nothing runs between them.
  - file: "fakes/cluster/src/check/causes.rs"
    mutant: "swap `for &(node, span) in causes.cuts { delays = dela...` and `for (fault, rank, times) in lab.fire_counts() { ...` in Causes::new"
    line: "for &(node, span) in causes.cuts {"
    reason: Each loop only adds to a sum and to sets.
  - file: "fakes/cluster/src/check/checker.rs"
    mutant: "swap `ranks[rank].calls.clear()` and `self.progress.set(self.progress.get() + 1)` in Checker::end"
    line: "ranks[rank].calls.clear();"
    reason: The two touch different things, and nothing runs between them.
  - file: "fakes/cluster/src/check/checker.rs"
    mutant: "swap `process.cut_link(span)` and `self.observations.borrow_mut().cuts.push((proces...` in Checker::cut_link"
    line: "process.cut_link(span);"
    reason: The two touch different things, and nothing runs between them.
  - file: "fakes/cluster/src/check/float.rs"
    mutant: "replace | with ^ in Format::encode"
    line: "(u64::from(is_negative) << self.sign_bit()) | (magnitude >> (F64_MANTISSA_BITS - self.mantissa_bits))"
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/float.rs"
    mutant: "replace | with ^ in Format::decode"
    line: "f64::from_bits(value | (u64::from(bits != magnitude) << 63))"
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "replace | with ^ in Reduction::float_input"
    line: "format.encode(f64::from_bits((word << 63) | 1.0_f64.to_bits() | (word >> 12)))"
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "replace | with ^ in Reduction::float_input"
    line: "format.encode(f64::from_bits((word << 63) | 1.0_f64.to_bits() | (word >> 12)))"
    occurrence: 2
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "replace < with <= in Reduction::float_input"
    line: "if contributors < self.ranks {"
    reason: When every rank contributes, the branch changes nothing.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "replace | with ^ in Reduction::float_input"
    line: "select_unpredictable(turn.min(turn.wrapping_sub(ranks)) < contributors, bits, (bits & sign) | neutral)"
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "delete - in Reduction::expected_floats"
    line: "_ => self.fold_floats(format, block, count, -0.0, |total, term| total + term),"
    reason: It matters only if every term is a negative zero, which the inputs never are.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "replace | with ^ in fill_random_floats"
    line: "format.encode(f64::from_bits(magnitude(random).to_bits() | (u64::from(random) << 63)))"
    reason: The operands share no bit.
  - file: "fakes/cluster/src/check/reduction.rs"
    mutant: "swap `total` and `term` of combine in Reduction::fold_floats"
    line: "totals[index] = (combine(total, term), weight + term.abs());"
    reason: Every operator is commutative.
  - file: "fakes/cluster/src/check/verdict.rs"
    mutant: "swap `for (rank, record) in observations.ranks.iter()....` and `findings.extend(each(Outcome::Leak, lab.leaks()....` in judge"
    line: "for (rank, record) in observations.ranks.iter().enumerate().filter(|(rank, _)| !causes.gone.contains(rank))"
    reason: The findings are sorted by outcome. At most the order of those with the same outcome changes.
  - file: "fakes/cluster/src/check/verdict.rs"
    mutant: "swap `findings.extend(unlogged.map(|text| (Outcome::Er...` and `if errors.is_empty() && causes.gone.is_empty() {...` in judge"
    line: "findings.extend(unlogged.map(|text| (Outcome::Error, format!(\"no rank logged {text:?}\"))));"
    reason: The findings are sorted by outcome. At most the order of those with the same outcome changes.
  - file: "fakes/cluster/src/check/verdict.rs"
    mutant: "swap `if errors.is_empty() && causes.gone.is_empty() {...` and `if nobody_is_left && observations.calls_checked ...` in judge"
    line: "if errors.is_empty() && causes.gone.is_empty() {"
    reason: The findings are sorted by outcome. At most the order of those with the same outcome changes.
  - file: "fakes/cluster/src/check/verdict.rs"
    mutant: "swap `findings.extend(each(Outcome::Error, lab.misuses...` and `findings.extend(each(Outcome::Unchecked, scenari...` in judge"
    line: "findings.extend(each(Outcome::Error, lab.misuses().iter().map(ToString::to_string).collect()));"
    reason: The findings are sorted by outcome. At most the order of those with the same outcome changes.
  - file: "fakes/cluster/src/check/verdict.rs"
    mutant: "swap `findings.extend(each(Outcome::Unchecked, scenari...` and `findings.sort_by_key(|&(outcome, _)| std::cmp::R...` in judge"
    line: "findings.extend(each(Outcome::Unchecked, scenario.unused_parts()));"
    reason: The findings are sorted by outcome. At most the order of those with the same outcome changes.
  - file: "fakes/cluster/src/check/window.rs"
    mutant: "swap `if let Some(origin) = origin { expected[Self::IN...` and `if self.step.access == Access::Atomic { let sum ...` in WindowTask::check"
    line: "if let Some(origin) = origin {"
    reason: The two write different parts of the window.
  - file: "fakes/cluster/src/check/window.rs"
    mutant: "swap `expected[Self::WORD..][..WORD_BYTES].copy_from_s...` and `self.check_fetches(checker, sum)` in WindowTask::check"
    line: "expected[Self::WORD..][..WORD_BYTES].copy_from_slice(&sum.to_ne_bytes());"
    reason: The two touch different things, and nothing runs between them.
