test_categories:
  quick:
    description: Host-only microtests of the machine description, fault plan and ledger.
    test_patterns: ["*"]
    labels: [quick, standard, microtest]
