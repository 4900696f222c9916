# Whether a change needs a run on a GPU. The first rule that matches a path decides it, and a path that none matches
# needs one. `*` also crosses `/`. Every time this file is read, each rule must decide its examples and none of its
# look-alikes.
version: 1
rules:
  - name: documentation
    needs_gpu: false
    reason: Nothing runs it.
    patterns: ["*.md", "docs/*", "LICENSE-*"]
    examples: [README.md, core/gpu/README.md, docs/ring.svg, LICENSE-MIT]
    look_alikes: [core/gpu/src/md.rs, core/gpu/src/kernels.md.rs, core/docs/src/lib.rs, docs.rs]

  - name: GPU suites
    needs_gpu: true
    reason: These tests skip without a GPU.
    patterns: ["gpu-tests/*", "support/contracts/*"]
    examples: [gpu-tests/Cargo.toml, support/contracts/src/lib.rs]
    look_alikes: [microtests/gpu/Cargo.toml, support/contracts-old/Cargo.toml]

  - name: production code
    needs_gpu: true
    reason: It runs on GPUs, and the host tests see only fakes of them.
    patterns: ["core/*", "bindings/*", "support/text/*"]
    examples: [support/text/src/lib.rs, core/net/src/lib.rs, core/gpu/microtests/a.rs, bindings/c/Cargo.toml]
    look_alikes: [core.rs, fakes/core/a.rs, core/net/README.md]

  - name: dependencies
    needs_gpu: true
    reason: They are compiled into the production code.
    patterns: [Cargo.toml, Cargo.lock]
    examples: [Cargo.toml, Cargo.lock]
    look_alikes: [microtests/net/Cargo.toml, fakes/net/Cargo.toml]

  - name: host-only tests
    needs_gpu: false
    reason: The host tests run all of it.
    patterns: ["microtests/*", "fakes/*", "categories/*"]
    examples: [microtests/net/tests/net/main.rs, fakes/gpu/src/lib.rs, categories/gpu.yaml]
    look_alikes: [microtests, microtests-gpu/a.rs, core/net/fakes/a.rs, fakes.rs]

  - name: the gate
    needs_gpu: false
    reason: The gate's own tests run all of it.
    patterns: ["harness/gate/*", "support/input/*", "harness/testkit/*", "support/process/*", "ci/*", ".ci/*", "scripts/*", rustfmt.toml, .gitignore]
    examples:
      - harness/gate/src/lib.rs
      - support/input/Cargo.toml
      - harness/testkit/src/lib.rs
      - support/process/src/lib.rs
      - ci/floors.yaml
      - .ci/run
      - scripts/new-unit
      - rustfmt.toml
      - .gitignore
    look_alikes: [harness/gate_x/a.rs, harness/cli/src/main.rs, core/gpu/scripts/build-kernels]
