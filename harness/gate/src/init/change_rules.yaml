# Whether a change needs a run on a GPU. The first rule that matches a path decides it, and a path that none matches
# needs one. `*` also crosses `/`. Each rule must decide its examples and none of its look-alikes.
version: 1
rules:
  - name: documentation
    needs_gpu: false
    reason: Nothing runs it.
    patterns: ["*.md", "docs/*", "LICENSE*"]
    examples: [README.md, docs/guide.html, LICENSE]
    look_alikes: [src/md.rs, src/docs/mod.rs]

  # For a project with no code for GPUs, take the `#` from these lines.
  # - name: host code
  #   needs_gpu: false
  #   reason: The host tests run all of it.
  #   patterns: ["*"]
  #   examples: [src/lib.rs]
  #   look_alikes: [README.md]
