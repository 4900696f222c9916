test_categories:
  quick:
    description: Host-only microtests of reduce.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
