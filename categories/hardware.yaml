test_categories:
  gpu:
    description: The suites for real GPUs. Each test skips, with its reason, where something that it needs is missing.
    test_patterns: ["*"]
    exclude: ["virtual_gpus.pytorchs_own_suite*"]
    labels: [gpu]
    # Processes take turns on a GPU, so more tests at once would gain nothing.
    env_variables: [RUST_TEST_THREADS=2]
  long:
    description: PyTorch's own distributed tests, on two virtual devices.
    test_patterns: ["virtual_gpus.pytorchs_own_suite*"]
    labels: [gpu-long]
    env_variables: [RINGLAB_GPU_SECONDS=3000]
  fake:
    description: Those that need no vendor's software, as stream programs on the fake HIP, less the largest.
    test_patterns: ["contract.*", "collectives.*", "faults.*", "features.*", "graphs.*", "one_sided.*", "order.*", "rocm.*"]
    exclude: ["*.buffers_of_several_slots*", "*.ranks_4_8.*", "*.ranks_3_4.mode_2_*", "one_sided.*_tensors_lie_on_the_gpu_*"]
    labels: [gpu-fake]
    env_variables: [RINGLAB_GPU_MACHINE=mi300x-8, RINGLAB_GPU_MODE=stream]
  fake_staged:
    description: Some of them staged through the host, which is HIP's default.
    test_patterns: ["collectives.*.ranks_2_2.*", "faults.*_killed_*", "faults.*_disagree_*", "features.*", "graphs.launches_*"]
    labels: [gpu-fake]
    env_variables: [RINGLAB_GPU_MACHINE=mi300x-8]
execution_settings:
  category_timeouts:
    gpu: 1800
    long: 3600
    fake: 900
    fake_staged: 600
