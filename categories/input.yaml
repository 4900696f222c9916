test_categories:
  quick:
    description: Input as people write it, and its limits.
    test_patterns: ["*"]
    labels: [quick, standard]
