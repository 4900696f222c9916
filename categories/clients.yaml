test_categories:
  clients:
    description: Real third-party clients on ringlab's libraries. scripts/install-clients installs them.
    test_patterns: ["*"]
    exclude: ["torch.*"]
    labels: [clients, light-clients, comprehensive]
  torch:
    description: PyTorch, which is a download of some gigabytes.
    test_patterns: ["torch.*"]
    labels: [clients, torch, comprehensive]
execution_settings:
  category_timeouts:
    clients: 600
    torch: 600
