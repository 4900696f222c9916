test_categories:
  quick:
    description: Host-only microtests of the simulator.
    test_patterns: ["*"]
    exclude: &thorough ["campaign.random_seeds_find_nothing*", "*.a_sweep_passes*", "*.a_sweep_*finds_nothing*"]
    labels: [quick, standard, microtest]
  thorough:
    description: Campaigns of many runs.
    test_patterns: *thorough
    labels: [standard, microtest]
