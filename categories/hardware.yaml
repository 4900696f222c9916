test_categories:
  gpu:
    description: The suites for real GPUs. Each test skips, with its reason, where something that it needs is missing.
    test_patterns: ["*"]
    labels: [gpu]
    extra_args: --test-threads=2
execution_settings:
  category_timeouts:
    gpu: 1800
