# The least that each core unit's own microtests must reach, in percent: of its lines, and of its viable mutants.
version: 1
default: {lines: 95, mutants: 95}
units:
  amdsmi: {lines: 99, mutants: 99}
  coll_net: {lines: 99, mutants: 98}
  net: {lines: 99, mutants: 98}
  rma: {lines: 99, mutants: 97}
  rocmwrap: {lines: 99, mutants: 98}
  roctx: {lines: 99, mutants: 99}
  # Only samples of these have been tested. Each floor is the least score that its sample makes likely.
  base: {mutants: 83}
  comm: {mutants: 38}
  control: {mutants: 39}
  cudawrap: {mutants: 75}
  engine: {mutants: 41}
  fifo: {mutants: 84}
  gpu: {mutants: 74}
  reduce: {mutants: 85}
  topo: {mutants: 77}
# Folders outside the core on which every verdict rests. They are mutated as units are, with the tests that `filter` selects.
parts:
  checkers:
    source: fakes/cluster/src/check
    filter: "buffers.*:causes.*:checkers.*:cuts.*:scenarios.*:verdicts.*-*.a_sweep_*:*.a_run_that_spins_*"
  gtest_reader:
    source: harness/gate/src/binary/gtest
    filter: "gtest_output.*"
