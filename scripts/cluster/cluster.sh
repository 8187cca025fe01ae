#!/usr/bin/env bash
# Runs a command beside a real one-node Kubernetes that lives only as long as the command.
#
#   scripts/cluster/cluster.sh COMMAND...
#
# The cluster has its own network, PID, mount and cgroup namespaces, with no route out and no registry.
# COMMAND gets kubectl, helm and ctr, resolves Services' names, and is reached by pods at $NODE_IP.
# It needs root and cgroup v1. The logs stay in $STATE/log. On a busy machine, the cluster gets as much of the
# processors as CPU_WEIGHT processes do (30 by default).
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
export STATE=${STATE:-${XDG_CACHE_HOME:-$HOME/.cache}/everturn/cluster}
name=everturn-cluster-$$

refuse() {
    echo "$1" >&2
    exit 2
}

# One for each controller, under the caller's own, so that the caller's limits hold.
cgroups() {
    local controller path
    while IFS=: read -r _ controller path; do
        [[ -z $controller ]] || echo "/sys/fs/cgroup/${controller#name=}${path%/}/$name"
    done </proc/self/cgroup
}

tear_down() {
    local cgroup
    jobs -rp | xargs -r kill -KILL
    wait 2>/dev/null
    for cgroup in $CGROUPS; do
        for _ in {1..40}; do
            [[ -d $cgroup ]] || break
            find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.25
        done
    done
}

CGROUPS=$(cgroups)
CONTROLLERS=$(cut -d: -f2 /proc/self/cgroup | xargs)
export CGROUPS CONTROLLERS
[[ $# -gt 0 ]] || refuse "usage: $0 COMMAND..."
[[ $EUID -eq 0 && -n $CONTROLLERS ]] || refuse "this needs root and cgroup v1"
[[ ! -e $STATE || -e $STATE/.everturn-cluster ]] || refuse "$STATE holds something else; set STATE to a new folder"
PATH=$("$here/install.sh" kubernetes helm):$PATH

mkdir -p "$STATE"
exec 9>"$STATE/.everturn-cluster"
flock --nonblock 9 || refuse "a cluster is running in $STATE; set STATE to a new folder"
rm -rf "${STATE:?}"/*

trap tear_down EXIT
trap 'exit 143' INT TERM
for cgroup in $CGROUPS; do
    mkdir "$cgroup"
    if [[ -e $cgroup/cpuset.cpus ]]; then
        cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup"
    elif [[ -e $cgroup/cpu.shares ]]; then
        # A cgroup weighs as much as one process, and this one holds some thirty.
        echo $((${CPU_WEIGHT:-30} * 1024)) >"$cgroup/cpu.shares"
    fi
done
(
    for cgroup in $CGROUPS; do
        echo "$BASHPID" >"$cgroup/cgroup.procs"
    done
    exec unshare --pid --fork --kill-child --net --mount --uts --ipc --cgroup "$here/node.sh" "$@"
) &
wait $!
