#!/bin/bash
# Usage: sbatch --nodes=N scripts/slurm.sbatch RUN_DIR CONFIG [LEARNER OPTIONS...]
#
# The first node runs Redis, the replay, the learner and the evaluator, and every node runs actors.
# It needs apex-zmq and redis-server on the PATH, and a working directory that all nodes share. A job
# that is submitted again, or requeued, resumes. ACTORS sets the actor processes on each node.
#SBATCH --job-name=apex-zmq
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
set -euo pipefail
run_dir=${1:?RUN_DIR} && shift

secrets=$(mktemp -d .apex-zmq-XXXXXX)
learner=
# Slurm signals the whole job when it is cancelled, preempted or out of time, and kills what is left
# once this script has ended. So the script outlasts the learner's checkpoint and the snapshot.
finish() {
    local status=$?
    trap '' TERM INT HUP
    if [ -n "$learner" ]; then
        kill "$learner" 2>/dev/null || true
        wait "$learner" && status=0 || status=$?
    fi
    kill $(jobs -p) 2>/dev/null || true
    wait
    rm -r "$secrets"
    exit $status
}
trap finish EXIT
trap exit TERM INT HUP
password=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
port=$((20000 + SLURM_JOB_ID % 10000))
printf 'port %s\nrequirepass %s\nsave ""\n' $port "$password" >"$secrets/redis.conf"
export APEX_REDIS=redis://:$password@$SLURMD_NODENAME:$port APEX_KEY_FILE=$PWD/$secrets/key
apex-zmq keygen "$APEX_KEY_FILE"

redis-server "$secrets/redis.conf" >/dev/null &
apex-zmq replay --bind 0.0.0.0 --advertise "$SLURMD_NODENAME" --run-dir "$run_dir" &
replay=$!
imports=${ALLOW_IMPORT:+--allow-import=$ALLOW_IMPORT}
apex-zmq evaluator $imports &
srun apex-zmq actor --processes "${ACTORS:-$SLURM_CPUS_ON_NODE}" $imports &
actors=$!
[ ! -e "$run_dir/config.yaml" ] || set -- "$@" --resume
apex-zmq learner --run-dir "$run_dir" "$@" &
learner=$!
wait $learner
learner=
wait $replay $actors
