test_categories:
  standard:
    description: The kernels' source on the host, and the suites' way of building the device library.
    test_patterns: ["*"]
    labels: [standard]
