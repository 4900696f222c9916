test_categories:
  unpack:
    description: Unpacking the shared libraries.
    test_patterns: ["*"]
    labels: [standard]
