test_categories:
  quick:
    description: Host-only microtests of rocmwrap.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
