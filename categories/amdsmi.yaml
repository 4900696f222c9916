test_categories:
  quick:
    description: Host-only microtests of amdsmi.
    test_patterns: ["*"]
    exclude: ["loopback.*"]
    labels: [quick, standard, microtest]
  loopback:
    description: The real amd_smi library, where there is one.
    test_patterns: ["loopback.*"]
    labels: [standard, loopback]
