test_categories:
  commands:
    description: The commands, run as real processes as a user runs them.
    test_patterns: ["*"]
    labels: [standard, loopback]
