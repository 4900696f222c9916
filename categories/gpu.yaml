test_categories:
  quick:
    description: Host-only microtests of gpu.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
