#!/usr/bin/env bash
# Fetches sets of programs into the user's cache, once, and prints the folders to put on the PATH.
#
#   scripts/cluster/install.sh SET...     where SET is helm, linters, prometheus, nats, compose or kubernetes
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

kubernetes() {
    local name libraries
    conda kubernetes-{server,node,client}=1.34 coredns
    debian trixie containerd etcd-server
    debian bookworm runc containernetworking-plugins iptables libxtables12 libnftnl11 libmnl0 \
        libnetfilter-conntrack3 libnfnetlink0
    expose usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcd} usr/sbin/runc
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

fetch() {
    case $1 in
        helm) conda kubernetes-helm=4 go-yq=4 ;;
        linters) conda actionlint=1.7 biome=2.4 shellcheck ;;
        compose) conda docker-compose=5 ;;
        kubernetes) kubernetes ;;
        prometheus)
            debian trixie prometheus promtool
            expose usr/bin/{prometheus,promtool}
            ;;
        nats)
            debian testing nats-server
            expose usr/sbin/nats-server
            ;;
    esac
}

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
version=$(sha256sum <"$0")
folders=()
for set in "$@"; do
    if [[ ! $set =~ ^(helm|linters|prometheus|nats|compose|kubernetes)$ ]]; then
        echo "there is no set of programs named $set" >&2
        exit 2
    fi
    set_folder=$cache/$set
    if [[ $(cat "$set_folder/installed" 2>/dev/null) != "$version" ]]; then
        rm -rf "$set_folder"
        fetch "$set" >&2
        echo "$version" >"$set_folder/installed"
    fi
    folders+=("$set_folder/bin")
done
(IFS=: && echo "${folders[*]}")
