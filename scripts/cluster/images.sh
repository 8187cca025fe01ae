#!/usr/bin/env bash
# Prints an archive of images under a tag: Everturn's programs from a folder, stripped, and any others.
#
#   scripts/cluster/images.sh TAG FOLDER [PROGRAM...]
set -euo pipefail

images=$(dirname "$0")/../../deploy/images
tag=$1
programs=$("$images/programs.sh" "$2")
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

while read -r program; do
    strip -o "$work/$(basename "$program")" "$program"
done <<<"$programs"
"$images/archive.sh" "$tag" "$work"/* "$@"
