#!/usr/bin/env bash
# Packs programs as images, with no registry and no container engine.
#
#   deploy/images/archive.sh TAG PROGRAM... | docker load
#
# Each image is named after its program. `ctr images import` and `kind load image-archive` read the archive too.
# A folder in place of a program is packed as the image's whole root.
# The images take this machine's libraries (glibc 2.34 or newer) and CA roots.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[A-Za-z0-9_][A-Za-z0-9_.-]*$ || -t 1 ]]; then
    echo "usage: $0 TAG PROGRAM... >images.tar" >&2
    exit 2
fi
tag=$1
shift
case $(uname -m) in
    x86_64) architecture=amd64 ;;
    aarch64) architecture=arm64 ;;
    *) architecture=$(uname -m) ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/archive"

entries=()
for program in "$@"; do
    name=$(basename "$program")
    root=$work/roots/$name
    layer=$work/archive/$name.tar
    if [[ -d $program ]]; then
        root=$program
    else
        "$(dirname "$0")/root.sh" "$program" "$root"
    fi
    if [[ -f $program && $name != everturn* ]]; then
        # A broker or a Prometheus keeps data, and a new Docker volume takes its mount point's mode.
        mkdir -m 1777 "$root/data" "$root/$name"
    fi
    tar -C "$root" --owner=0 --group=0 --numeric-owner -cf "$layer" .
    cat >"$work/archive/$name.json" <<EOF
{"architecture": "$architecture", "os": "linux", "created": "$(date -u +%FT%TZ)",
 "config": {"Env": ["PATH=/usr/local/bin"], "User": "65532:65532", "Entrypoint": ["/everturn"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$layer" | cut -d' ' -f1)"]}}
EOF
    entries+=("{\"Config\": \"$name.json\", \"RepoTags\": [\"$name:$tag\"], \"Layers\": [\"$name.tar\"]}")
done
(IFS=, && echo "[${entries[*]}]") >"$work/archive/manifest.json"
(cd "$work/archive" && tar -c -- *)
