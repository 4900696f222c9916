test_categories:
  properties:
    description: Seeded property tests of the parsers, on damaged samples.
    test_patterns: ["*"]
    labels: [standard]
