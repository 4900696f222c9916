test_categories:
  quick:
    description: Category files and GoogleTest binaries.
    test_patterns: ["categories.*", "google_test.*", "gtest_output.*", "lcov.*"]
    labels: [quick, standard]
  workspaces:
    description: The gate on small workspaces, each of which has to be compiled.
    test_patterns: ["rust_tests.*", "coverage.*", "mutants.*", "native_mutants.*", "ordinary.*", "precheckin.*", "weakened_tests.*"]
    labels: [standard]
