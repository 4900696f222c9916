test_categories:
  quick:
    description: Host-only microtests of comm.
    test_patterns: ["*"]
    exclude: ["*loopback.*"]
    labels: [quick, standard, microtest]
  loopback:
    description: The thread driver on the real operating system, on loopback.
    test_patterns: ["*loopback.*"]
    # They mostly wait.
    env_variables: [RUST_TEST_THREADS=6]
    labels: [standard, loopback]
