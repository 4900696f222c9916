test_categories:
  quick:
    description: Known-bug pins, prerequisites and skips.
    test_patterns: ["*"]
    labels: [quick, standard]
