version: 1
equivalent:
  - file: "core/reduce/src/narrow.rs"
    mutant: "replace + with - in Format::signed"
    line: "if self.is_fnuz && magnitude == 0 { 0 } else { magnitude + sign }"
    reason: The sign is the top bit that is kept, and taking it away wraps round to the same bits as adding it.
  - file: "core/reduce/src/narrow.rs"
    mutant: "replace + with - in Format::widen"
    line: "f32::from_bits(unsigned + ((bits & self.sign()) << (32 - self.bits)))"
    reason: The sign is the top bit that is kept, and taking it away wraps round to the same bits as adding it.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace detect -> [Option<InstructionSet>; 1] with [None; 1]"
    line: "[Some(InstructionSet { name: \"neon\", kernels: &NEON })]"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace detect -> [Option<InstructionSet>; 1] with [Some(Default::default()); 1]"
    line: "[Some(InstructionSet { name: \"neon\", kernels: &NEON })]"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace widen_eight -> [f32; 8] with [0.0; 8]"
    line: "unsafe {"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace widen_eight -> [f32; 8] with [1.0; 8]"
    line: "unsafe {"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace widen_eight -> [f32; 8] with [-1.0; 8]"
    line: "unsafe {"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace narrow_eight -> [u16; 8] with [0; 8]"
    line: "unsafe {"
    only_on: x86_64
    reason: NEON code is not compiled there.
  - file: "core/reduce/src/isa/arm.rs"
    mutant: "replace narrow_eight -> [u16; 8] with [1; 8]"
    line: "unsafe {"
    only_on: x86_64
    reason: NEON code is not compiled there.
