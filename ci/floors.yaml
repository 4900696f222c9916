# The least that each core unit's own microtests must reach, in percent: of its lines, and of its viable mutants.
version: 1
default: {lines: 95, mutants: 95}
units:
  amdsmi: {lines: 99, mutants: 99}
  coll_net: {lines: 99, mutants: 99}
  net: {lines: 99, mutants: 99}
  rma: {lines: 99, mutants: 95}
  rocmwrap: {lines: 99, mutants: 99}
  roctx: {lines: 99, mutants: 99}
