version: 1
equivalent:
  - file: "core/control/src/socket/mod.rs"
    mutant: "replace < with <= in SocketSet::evict_unproved"
    line: "if clock.now() < time {"
    reason: An unproved connection is dropped one tick of the clock later.
  - file: "core/control/src/plane/liveness.rs"
    mutant: "replace < with <= in Control::extend_chain"
    line: "if chain.first().is_none_or(|first| !started || first.rank < rank) {"
    reason: The first rank of the chain is not this one, or it would have been found in the chain.
  - file: "core/control/src/plane/liveness.rs"
    mutant: "replace < with > in Control::extend_chain"
    line: "if chain.first().is_none_or(|first| !started || first.rank < rank) {"
    reason: The highest rank's chain goes round in place of the lowest's, and the circle is shown from its lowest rank either way.
