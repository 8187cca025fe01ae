#!/usr/bin/env bash
# Installs the chart on real pods, then upgrades, scales, breaks and restores it under load.
#
#   scripts/cluster/run.sh FOLDER [RELEASED_FOLDER] [--only PART]... [--small]
#
# FOLDER holds the programs of this checkout, as target/release does. RELEASED_FOLDER holds those of the release that
# the part `upgrade` starts from. Without it, they are built from the git revision RELEASED.
# scenario.py lists the parts. --small leaves out the domains that no part uses.
# It needs what cluster.sh needs.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
repository=$here/../..
revision=${RELEASED:-e0f61d6}
if [[ ! -d ${1:-} ]]; then
    echo "usage: $0 FOLDER [RELEASED_FOLDER] [--only PART]... [--small]" >&2
    exit 2
fi
programs=$1
released=
shift
if [[ $# -gt 0 && $1 != -* ]]; then
    released=$1
    shift
fi
parts=$(python3 -B "$here/scenario.py" "$@")
nats=$("$here/install.sh" nats)/nats-server
PATH=$("$here/install.sh" seaweedfs):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ $parts == *upgrade* ]]; then
    mkdir "$work/released"
    git -C "$repository" archive "$revision" | tar -x -C "$work/released"
    if [[ -z $released ]]; then
        # It needs a target folder of its own, since the two releases' crates have the same names.
        target=${CARGO_TARGET_DIR:-$repository/target}/cluster-$(git -C "$repository" rev-parse --short "$revision")
        cargo build --locked --workspace --bins --manifest-path "$work/released/Cargo.toml" --target-dir "$target"
        released=$target/debug
    fi
    "$work/released/scripts/cluster/images.sh" released "$released" >"$work/released.tar"
fi
if [[ $parts == *sandbox* || $parts == *worker* ]]; then
    "$here/python-images.sh" "$programs" >"$work/python.tar"
fi
"$here/images.sh" before "$programs" "$nats" >"$work/new.tar"
cp "$programs/everturn" "$work"
"$here/cluster.sh" python3 -B -u "$here/scenario.py" --work "$work" "$@"
