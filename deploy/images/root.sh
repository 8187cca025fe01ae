#!/usr/bin/env bash
# Fills a folder with all that an image holds: one program, its libraries, and the CA roots.
set -euo pipefail
umask 022

program=${1:?usage: root.sh PROGRAM FOLDER}
root=${2:?usage: root.sh PROGRAM FOLDER}
name=$(basename "$program")

mkdir -p "$root"/{etc,tmp}
chmod 1777 "$root/tmp"
# The time is kept because a worker tells a new build by it.
install -D --preserve-timestamps "$program" "$root/usr/local/bin/$name"
# ENTRYPOINT takes no build argument, so every image has its program under one name.
ln -s "usr/local/bin/$name" "$root/everturn"

programs=("$program")
if [[ $name == everturn-agent ]]; then
    # `everturn doctor` tries the model with the agent's own settings, and from behind its network policy.
    command=$(dirname "$program")/everturn
    [[ -x $command ]] || { echo "the image of $name needs $command; build it" >&2 && exit 1; }
    install "$command" "$root/usr/local/bin/everturn"
    programs+=("$command")
fi
if [[ $name == nats-server || $name == prometheus ]]; then
    # Compose's health checks use the wget that the makers' images of NATS and Prometheus have.
    wget=$(command -v wget) || { echo "the image of $name needs wget; install it" >&2 && exit 1; }
    install "$wget" "$root/usr/local/bin/wget"
    programs+=("$wget")
fi
if [[ $name == everturn-search ]]; then
    # The index is kept here, and a new Docker volume takes its mount point's mode.
    mkdir -m 1777 "$root/data"
fi
if [[ $name == everturn-workspace ]]; then
    bwrap=$(command -v bwrap) || { echo "the image of $name needs bubblewrap; install it" >&2 && exit 1; }
    install "$bwrap" "$root/usr/local/bin/bwrap"
    programs+=("$bwrap")
fi
if [[ $name == everturn-github ]]; then
    helpers=$(git --exec-path) || { echo "the image of $name needs git; install it" >&2 && exit 1; }
    install "$helpers/git" "$root/usr/local/bin/git"
    install -D "$helpers/git-remote-http" "$root$helpers/git-remote-http"
    ln -s git-remote-http "$root$helpers/git-remote-https"
    programs+=("$helpers/git" "$helpers/git-remote-http")
fi
for each in "${programs[@]}"; do
    # ldd fails on a static program, which needs nothing.
    for library in $(ldd "$each" 2>/dev/null | grep -o '/[^ ]*' || true); do
        install -D "$library" "$root$library"
    done
done
install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
echo "everturn:x:65532:65532::/tmp:/sbin/nologin" >"$root/etc/passwd"
echo "everturn:x:65532:" >"$root/etc/group"
echo "hosts: files dns" >"$root/etc/nsswitch.conf"
