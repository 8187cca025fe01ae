#!/usr/bin/env bash
# Prints an archive of two images that a user would build on python:slim: the workspace domain with a system for
# sandboxes, and a worker with the SDK. The cluster has no registry, so this machine's Python stands in for that image.
#
#   scripts/cluster/python-images.sh FOLDER_OF_PROGRAMS
set -euo pipefail
umask 022

repository=$(dirname "$0")/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

add_python() {
    local root=$1 programs=(/usr/bin/{sh,cat,chmod,env,find,head,setsid,tar,python3}) modules library
    modules=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    mkdir -p "$root"/usr/{bin,lib,lib64}
    ln -s usr/{bin,lib,lib64} "$root"
    install "${programs[@]}" "$root/usr/bin"
    cp -r "$modules" "$root$modules"
    for library in $(ldd "${programs[@]}" "$modules"/lib-dynload/*.so "${@:2}" | grep -oP '\s\K/\S+(?= \()' | sort -u); do
        install -D "$library" "$root$library"
    done
}

strip -o "$work/everturn-workspace" "$1/everturn-workspace"
"$repository/deploy/images/root.sh" "$work/everturn-workspace" "$work/workspace-with-python"
add_python "$work/workspace-with-python/sandbox"

worker=$work/python-with-sdk
python3 -m pip --quiet --disable-pip-version-check --python /usr/bin/python3 install --root-user-action ignore \
    --target "$worker/packages" "$repository/sdks/python" >&2
mapfile -t extensions < <(find "$worker/packages" -name '*.so')
add_python "$worker" "${extensions[@]}"

"$repository/deploy/images/archive.sh" 1 "$work/workspace-with-python" "$worker"
