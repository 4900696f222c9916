test_categories:
  quick:
    description: Host-only microtests of the simulator.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
