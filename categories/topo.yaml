test_categories:
  quick:
    description: Host-only microtests of topo.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
