test_categories:
  quick:
    description: Host-only microtests of the CollNet transport and its fake.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
