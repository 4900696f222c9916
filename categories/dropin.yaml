test_categories:
  machine:
    description: The drop-in libraries and a fake machine's files, under real processes.
    test_patterns: ["*"]
    labels: [standard, loopback]
execution_settings:
  category_timeouts:
    machine: 300
