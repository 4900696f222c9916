test_categories:
  quick:
    description: Host-only microtests of control.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
