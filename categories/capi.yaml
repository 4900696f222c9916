test_categories:
  loopback:
    description: The C library, called by C programs in real processes.
    test_patterns: ["loopback.*"]
    exclude: ["loopback.namespaces.*"]
    labels: [standard, loopback]
  namespaces:
    description: The C library across network and mount namespaces.
    test_patterns: ["loopback.namespaces.*"]
    labels: [standard, loopback, namespaces]
