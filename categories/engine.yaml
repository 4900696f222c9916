test_categories:
  quick:
    description: Host-only microtests of engine.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
