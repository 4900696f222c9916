test_categories:
  quick:
    description: Host-only microtests of reduce.
    test_patterns: ["*"]
    exclude: &thorough ["kernels.every_pair_of_8_bit*", "kernels.every_16_bit*"]
    labels: [quick, standard, microtest]
  thorough:
    description: Every value of the narrow types.
    test_patterns: *thorough
    labels: [standard, microtest]
