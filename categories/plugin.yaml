test_categories:
  loopback:
    description: ringlab's net plugin, loaded by real processes on loopback.
    test_patterns: ["loopback.*"]
    labels: [standard, loopback]
