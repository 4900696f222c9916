#!/bin/sh
# Usage: rank.sh COMMAND...
# Runs one rank in the job's folder: on its own GPU, under a time limit, and with a log that starts with its command.
export RANK="${OMPI_COMM_WORLD_RANK:-$RANK}"
own="RANK=$RANK"
if [ -n "${RINGLAB_GPU_PIN:-}" ]; then
    export CUDA_VISIBLE_DEVICES=$((RANK % RINGLAB_GPU_PIN)) HIP_VISIBLE_DEVICES=$((RANK % RINGLAB_GPU_PIN))
    own="$own CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES=$HIP_VISIBLE_DEVICES"
fi
if [ -n "${RINGLAB_GPU_RANKS_PER_HOST:-}" ]; then
    export NCCL_HOSTID="host$((RANK / RINGLAB_GPU_RANKS_PER_HOST))"
    own="$own NCCL_HOSTID=$NCCL_HOSTID"
fi
# Another library's calls of its own functions must not reach ringlab's.
if [ -n "${RINGLAB_GPU_LIBRARY:-}" ]; then unset LD_PRELOAD; fi
printf '%s %s\n' "$own" "$RINGLAB_GPU_COMMAND" >"rank-$RANK.log"
exec timeout --kill-after=5 "$RINGLAB_GPU_SECONDS" "$@" >>"rank-$RANK.log" 2>&1
