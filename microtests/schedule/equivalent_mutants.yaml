version: 1
equivalent:
  - file: "core/schedule/src/direct.rs"
    mutant: "replace - with + in radix_tree"
    line: "let digits = (ranks - 1).ilog(DIRECT_RADIX) + 1;"
    reason: It can only add a leading digit, whose unit is at least the number of ranks, so the root has no child there.
  - file: "core/schedule/src/direct.rs"
    mutant: "replace - with / in radix_tree"
    line: "let digits = (ranks - 1).ilog(DIRECT_RADIX) + 1;"
    reason: It can only add a leading digit, whose unit is at least the number of ranks, so the root has no child there.
