test_categories:
  quick:
    test_patterns: ["*"]
    labels: [quick]
