test_categories:
  quick:
    description: Host-only microtests of rma.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
