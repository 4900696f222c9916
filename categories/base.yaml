test_categories:
  quick:
    description: Host-only microtests of base, and of the fake operating system.
    test_patterns: ["*"]
    exclude: ["loopback.*"]
    labels: [quick, standard, microtest]
  loopback:
    description: The real bindings, on loopback.
    test_patterns: ["loopback.*"]
    labels: [standard, loopback]
