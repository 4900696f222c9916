//! The documented variables of NCCL and RCCL that change nothing here.

/// A reason, and the names that it holds for. A `*` stands for any ending.
const GROUPS: &[(&str, &str)] = &[
    (
        "ringlab has no verbs transport of its own; a net plugin may read it",
        "NCCL_IB_* RCCL_IB_* NCCL_IBVERBS_LIB NCCL_LIBIBVERBS_SO RCCL_CTS_OFFLOAD_ENABLED RCCL_FORCE_ENABLE_GDRDMA \
         NCCL_GDR_FLUSH_DISABLE NCCL_SHARP_* NCCL_UCX_* NCCL_GPUDIRECTTCPX_* NCCL_FASTRAK_*",
    ),
    (
        "ringlab has no channels",
        "NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_MIN_NRINGS NCCL_MAX_NRINGS NCCL_MIN_CTAS NCCL_MAX_CTAS \
         NCCL_CTA_POLICY NCCL_NCHANNELS_PER_NET_PEER NCCL_MIN_P2P_NCHANNELS NCCL_MAX_P2P_NCHANNELS \
         NCCL_P2P_MAX_PEERS RCCL_SATURATE_P2P_NCHANNELS RCCL_CHANNEL_TUNING_ENABLE",
    ),
    (
        "ringlab has no communication kernels",
        "NCCL_NTHREADS NCCL_CGA_CLUSTER_SIZE NCCL_MEM_SYNC_DOMAIN NCCL_SET_STACK_SIZE NCCL_LAUNCH_MODE \
         NCCL_LAUNCH_RACE_FATAL NCCL_LAUNCH_ORDER_IMPLICIT NCCL_ALLOC_P2P_NET_LL_BUFFERS NCCL_SYM_* NCCL_GIN_* \
         NCCL_THREAD_THRESHOLDS RCCL_THREADS_PER_BLOCK RCCL_UNROLL_FACTOR RCCL_PIPELINE_ALL_DATA_TYPES \
         RCCL_DISABLE_REDUCE_COPY_PIPELINING RCCL_GFX9_CHEAP_FENCE_OFF RCCL_SYM_MODEL RCCL_LL128_FORCE_ENABLE \
         RCCL_INJECT_FAULTS RCCL_ENABLE_CONTEXT_TRACKING RCCL_WARP_SPEED_*",
    ),
    ("a peer never touches a user's buffer", "NCCL_P2P_DIRECT_DISABLE NCCL_LEGACY_CUDA_REGISTER"),
    ("ringlab refuses graph capture", "NCCL_GRAPH_MIXING_SUPPORT NCCL_GRAPH_STREAM_ORDERING"),
    ("ringlab uses no NVLS, C2C or GPU link between hosts", "NCCL_NVLS_* NCCL_MNNVL_* NCCL_NET_GDR_C2C NCCL_PXN_C2C"),
    (
        "ringlab lacks that algorithm",
        "NCCL_ALLGATHERV_ENABLE NCCL_BOOTSTRAP_BIDIR_* RCCL_HIERARCHICAL_ALLGATHER RCCL_DDA_* RCCL_CE_* \
         RCCL_FORCE_CE_ALLREDUCE RCCL_IGNORE_ARCH_TABLE RCCL_ROCSHMEM_* RCCL_MSCCL_* RCCL_MSCCLPP_*",
    ),
    (
        "rings and trees follow the ranks' order and hosts, with no search",
        "NCCL_RINGS NCCL_RINGS_REMAP NCCL_GRAPH_FILE NCCL_GRAPH_DUMP_FILE RCCL_TREES RCCL_OUTPUT_TREES RCCL_MODEL_* \
         RCCL_DISABLE_RAIL_TREES RCCL_DUMP_ROME_MODEL_FILE RCCL_DISABLE_NET_OVERRIDE RCCL_ENABLE_INTRANET \
         RCCL_P2P_NET_DISABLE RCCL_P2P_NET_THRESHOLD",
    ),
    (
        "a rank uses one NIC, and fuses none",
        "NCCL_NETDEVS_POLICY NCCL_NET_MERGE_* NCCL_NET_FORCE_MERGE NCCL_IGNORE_NET_MISMATCH \
         NCCL_IGNORE_COLLNET_MISMATCH",
    ),
    (
        "a connection is one socket, which the caller's thread serves",
        "NCCL_SOCKET_NTHREADS NCCL_NSOCKS_PERTHREAD NCCL_SOCKET_POLL_TIMEOUT_MSEC RCCL_SOCKET_REUSEADDR \
         RCCL_SOCKET_LINGER",
    ),
    (
        "ranks meet at one root, over TCP, and prove a secret",
        "NCCL_OOB_NET_* NCCL_UID_STAGGER_* NCCL_SOCKET_MAGIC NCCL_IPC_USE_ABSTRACT_SOCKET",
    ),
    ("ringlab always names its threads, and never pins them", "NCCL_SET_THREAD_NAME NCCL_IGNORE_CPU_AFFINITY"),
    ("ringlab always checks where a buffer lies, and that ranks agree", "NCCL_CHECK_POINTERS NCCL_CHECK_MODE"),
    ("a connection is always made when a call first needs it", "NCCL_RUNTIME_CONNECT"),
    ("LL carries only what fits one cache line", "NCCL_P2P_LL_THRESHOLD"),
    ("ringlab has no RAS, diagnostics or memory manager", "NCCL_RAS_* NCCL_RUN_DIAGNOSTICS NCCL_DISABLE_MEM_MANAGER"),
    (
        "ringlab loads no tuner, profiler or environment plugin, and records nothing",
        "NCCL_TUNER_PLUGIN NCCL_PROFILER_PLUGIN NCCL_ENV_PLUGIN NCCL_ENV_JSON_FILE NCCL_INSPECTOR_* \
         RCCL_LATENCY_PROFILER RCCL_REPLAY_FILE RCCL_LOG_LEVEL",
    ),
    ("PyTorch read it, and NCCL never did", "NCCL_ASYNC_ERROR_HANDLING NCCL_BLOCKING_WAIT NCCL_DESYNC_DEBUG"),
    (
        "NCCL no longer reads it either",
        "NCCL_CHECKS_DISABLE NCCL_SINGLE_RING_THRESHOLD NCCL_LL_THRESHOLD NCCL_TREE_THRESHOLD",
    ),
    (
        "it says how NCCL was installed",
        "NCCL_VERSION NCCL_HOME NCCL_ROOT NCCL_INCLUDE_DIR NCCL_LIB_DIR RCCL_HOME RCCL_ROOT",
    ),
];

/// Why a real variable has no effect. Ask it only of a name that is no parameter's.
pub fn why_no_effect(name: &str) -> Option<&'static str> {
    let is_it = |known: &str| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start));
    GROUPS.iter().find(|(_, names)| names.split(' ').any(is_it)).map(|(reason, _)| *reason)
}

/// Whether a name starts as those of NCCL, RCCL and ringlab do.
pub fn has_library_prefix(name: &str) -> bool {
    ["NCCL_", "RCCL_", "RINGLAB_"].iter().any(|prefix| name.starts_with(prefix))
}
