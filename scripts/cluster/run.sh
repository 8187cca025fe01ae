#!/usr/bin/env bash
# Installs the chart on real pods, then scales, upgrades and breaks it under load. It takes some minutes.
#
#   cargo build --workspace --bins && scripts/cluster/run.sh target/debug
#
# It needs what cluster.sh needs. The steps are in scenario.py.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
if [[ $# -ne 1 ]]; then
    echo "usage: $0 FOLDER_OF_BINARIES" >&2
    exit 2
fi
nats=$("$here/install.sh" nats)/nats-server
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$here/images.sh" before "$1" "$nats" >"$work/images.tar"
"$here/cluster.sh" python3 -B -u "$here/scenario.py" "$work/images.tar"
