#!/usr/bin/env bash
# Prints the path of each of Everturn's programs in a folder: one for each crate under services/.
set -euo pipefail

folder=${1:?usage: programs.sh FOLDER}
for crate in "$(dirname "$0")"/../../services/*/; do
    [[ -f $crate/src/main.rs ]] || continue
    name=everturn-$(basename "$crate")
    program=$folder/${name%-cli}
    if [[ ! -x $program ]]; then
        echo "$program is missing; build it with: cargo build --workspace --bins" >&2
        exit 1
    fi
    echo "$program"
done
