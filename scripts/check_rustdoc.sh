#!/usr/bin/env bash
# Builds the documentation of the crates that users depend on, and fails on a warning such as a broken link.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

RUSTDOCFLAGS="-D warnings" cargo doc --no-deps --locked --package=everturn-{sdk,descriptor,channel,processor,base,http}
