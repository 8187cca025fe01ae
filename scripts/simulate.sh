#!/usr/bin/env bash
# Runs the deterministic simulation in a release build.
#
#   scripts/simulate.sh [FIRST..END]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

EVERTURN_SIM_SEEDS=${1:-0..100000} cargo test --release --package everturn-simulation -- \
  --exact the_promises_hold_for_every_seed --nocapture
