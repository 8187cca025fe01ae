#!/usr/bin/env bash
# Runs a long fault campaign and prints its summary. Every process's log is left in target/tmp/.
#
#   scripts/campaign.sh [FAULTS] [SEED]
#
# FAULTS is the least number of faults (default 200). The same SEED gives the same faults (default: random).
set -euo pipefail

faults=${1:-200}
seed=${2:-$RANDOM}
if [[ $# -gt 2 || ! $faults =~ ^[0-9]+$ || ! $seed =~ ^[0-9]+$ ]]; then
    echo "usage: $0 [FAULTS] [SEED]" >&2
    exit 2
fi

cd "$(dirname "$0")/.."
cargo build --workspace
echo "at least $faults faults, seed $seed"
EVERTURN_CAMPAIGN_FAULTS=$faults EVERTURN_CAMPAIGN_SEED=$seed \
    exec cargo test --workspace --test integration -- \
    --ignored --nocapture --exact campaign::the_promises_hold_through_a_long_campaign
