test_categories:
  quick:
    description: Host-only microtests of fifo.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
