version: 1
equivalent:
  - file: "core/rocmwrap/src/kernel.rs"
    mutant: "swallow the error of `rest.split(|c: char| !c.is_ascii_digit()).next()` in version"
    line: "let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;"
    reason: A split always has a first piece.
  - file: "core/rocmwrap/src/kernel.rs"
    mutant: "swallow the error of `line.strip_prefix(\"# \")` in is_set"
    line: "None => (line.strip_prefix(\"# \")?.strip_suffix(\" is not set\")? == name).then_some(false),"
    reason: An empty text is no option's name.
  - file: "core/rocmwrap/src/kernel.rs"
    mutant: "swallow the error of `line.strip_prefix(\"# \")?.strip_suffix(\" is not s...` in is_set"
    line: "None => (line.strip_prefix(\"# \")?.strip_suffix(\" is not set\")? == name).then_some(false),"
    reason: An empty text is no option's name.
  - file: "core/rocmwrap/src/cumem.rs"
    mutant: "replace >= with > in Gates::use_mapping"
    line: "if runtime >= LEGACY_IPC_QUERY_MIN {"
    reason: A runtime of exactly that version has no cuMem, and is not probed.
