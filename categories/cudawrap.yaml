test_categories:
  quick:
    description: Host-only microtests of cudawrap.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
