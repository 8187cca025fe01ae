#!/usr/bin/env bash
# Backs up to a real S3 server, SeaweedFS, and restores from it. The server listens on 127.0.0.1 only.
#
# It needs micromamba, which fetches the server, and what `scripts/test.sh --setup` installs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

programs=$(scripts/cluster/install.sh seaweedfs)
export EVERTURN_TEST_WEED=$programs/weed
output=$(mktemp)
trap 'rm -f "$output"' EXIT

cargo test --workspace --locked --test integration -- \
    --ignored --exact data::backups::a_chain_in_s3_is_restored_and_then_pruned | tee "$output"
# A test that has been renamed would otherwise pass by not being run.
grep -q 'ok. 1 passed' "$output"
