test_categories:
  quick:
    description: Host-only microtests of roctx.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
