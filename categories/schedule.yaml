test_categories:
  quick:
    description: Host-only microtests of schedule.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
