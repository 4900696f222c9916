test_categories:
  quick:
    description: Host-only microtests of schedule.
    test_patterns: ["*"]
    exclude: &thorough ["correctness.is_right_on_1_to_17_ranks*"]
    labels: [quick, standard, microtest]
  thorough:
    description: Every layout of up to 17 ranks.
    test_patterns: *thorough
    labels: [standard, microtest]
