#!/usr/bin/env bash
# Fetches sets of programs into the user's cache, once, and prints the folders to put on the PATH.
#
#   scripts/cluster/install.sh SET...     where SET is helm, linters, prometheus, nats, compose, kubernetes,
#                                         seaweedfs, opensearch, node or typescript
#
# It needs micromamba and Debian's apt. Debian's packages are unpacked, never installed.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/everturn/deploy

conda() {
    micromamba create --quiet --yes --prefix "$set_folder" --channel conda-forge "$@"
}

# Unpacks a suite's packages with an apt state of its own, from the machine's mirror.
debian() {
    local suite=$1 state=$set_folder/apt mirror package
    shift
    mirror=$(awk '/^URIs:/ {print $2; exit}' /etc/apt/sources.list.d/debian.sources)
    mkdir -p "$state"/{lists/partial,cache/archives/partial} "$set_folder/bin"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $suite main" \
        >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd "$state" && "${apt[@]}" download "${@/%//$suite}")
    for package in "$state"/*.deb; do
        dpkg-deb -x "$package" "$set_folder/debian"
    done
    rm -r "$state"
}

expose() {
    local path
    for path in "$@"; do
        ln -s "../debian/$path" "$set_folder/bin/"
    done
}

fetch_kubernetes() {
    local name libraries
    # A pod with a user namespace of its own needs containerd 2 and runc 1.2.
    conda kubernetes-{server,node,client}=1.34 coredns runc=1.4
    debian testing containerd
    debian trixie etcd-server
    debian bookworm containernetworking-plugins iptables libxtables12 libnftnl11 libmnl0 \
        libnetfilter-conntrack3 libnfnetlink0
    expose usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcd}
    libraries=$set_folder/debian/usr/lib/$(uname -m)-linux-gnu
    for name in ip{,6}tables{,-save,-restore}; do
        cat >"$set_folder/bin/$name" <<EOF
#!/bin/sh
export LD_LIBRARY_PATH="$libraries" XTABLES_LIBDIR="$libraries/xtables"
exec "$set_folder/debian/usr/sbin/xtables-nft-multi" $name "\$@"
EOF
        chmod +x "$set_folder/bin/$name"
    done
}

fetch_helm() { conda kubernetes-helm=4 go-yq=4; }
fetch_linters() { conda actionlint=1.7 biome=2.4 cargo-deny=0.19 shellcheck; }
fetch_compose() { conda docker-compose=5; }
fetch_seaweedfs() { conda seaweedfs=4.18; }
fetch_node() { conda nodejs=20; }
fetch_opensearch() { conda opensearch=3.5; }

fetch_typescript() {
    conda --no-deps typescript=5.9
    # Only its folder of Node's types is used.
    debian bookworm nodejs
}

fetch_prometheus() {
    debian trixie prometheus promtool
    expose usr/bin/{prometheus,promtool}
}

fetch_nats() {
    debian testing nats-server
    expose usr/sbin/nats-server
}

mkdir -p "$cache"
folders=()
for set in "$@"; do
    if ! declare -F "fetch_$set" >/dev/null; then
        echo "there is no set of programs named $set" >&2
        exit 2
    fi
    # The folder is named after its recipe, so a change to one set leaves the others alone, and checkouts that
    # differ never remove each other's programs.
    version=$(declare -f "fetch_$set" conda debian expose | sha256sum)
    set_folder=$cache/$set-${version:0:12}
    exec 9>"$set_folder.lock"
    flock 9
    if [[ ! -e $set_folder/installed ]]; then
        rm -rf "$set_folder"
        "fetch_$set" >&2
        touch "$set_folder/installed"
    fi
    folders+=("$set_folder/bin")
done
(IFS=: && echo "${folders[*]}")
