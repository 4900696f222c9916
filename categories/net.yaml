test_categories:
  quick:
    description: Host-only microtests of net.
    test_patterns: ["*"]
    exclude: ["loopback.*"]
    labels: [quick, standard, microtest]
  loopback:
    description: The socket provider on real sockets, on loopback.
    test_patterns: ["loopback.*"]
    labels: [standard, loopback]
