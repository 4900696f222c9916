test_categories:
  quick:
    description: The launcher's variables and its count of GPUs.
    test_patterns: ["*"]
    exclude: ["loopback.*"]
    labels: [quick, standard]
  loopback:
    description: Jobs of real processes.
    test_patterns: ["loopback.*"]
    labels: [standard, loopback]
