#!/usr/bin/env bash
# Installs whatever the tests need and this machine lacks, then runs the tests and checks the examples.
#
#   scripts/test.sh           sets up and tests
#   scripts/test.sh --setup   only sets up, so that `cargo test` works afterwards
#
# It installs packages on Debian and Ubuntu, as root or through sudo. Elsewhere it says what to install.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

chrome_folder=${XDG_CACHE_HOME:-$HOME/.cache}/everturn/chrome
missing=()
packages=()

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# need DESCRIPTION PACKAGES CHECK... records Debian's PACKAGES as missing if the command CHECK fails.
need() {
    local names
    if ! "${@:3}" >/dev/null 2>&1; then
        read -ra names <<<"$2"
        missing+=("$1")
        packages+=("${names[@]}")
    fi
}

is_like() {
    grep -qsE "^ID(_LIKE)?=.*$1" /etc/os-release
}

apt_as_root() {
    local prefix=()
    if ((EUID != 0)); then
        if ! has sudo || ! sudo true; then
            fail "Packages are missing, and sudo is not available. Run this as root, and try again:" \
                "  apt-get update && apt-get$(printf ' %q' "$@")"
        fi
        prefix=(sudo)
    fi
    "${prefix[@]}" apt-get update -qq
    "${prefix[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -y -qq --no-install-recommends "$@"
}

# A snap cannot start inside bubblewrap, where the console's tests run. Ubuntu's /usr/bin/chromedriver only calls one.
has_browser() {
    local driver
    driver=$(command -v chromedriver) && [[ $driver != /snap/* ]] && ! grep -qI /snap/ "$driver" && "$driver" --version
}

# Ubuntu packages Chromium only as a snap, so there the tests use Google's build for testing, from the user's cache.
fetch_chrome() {
    local version name
    [[ $(uname -m) == x86_64 ]] || fail "Install a Chromium that is not a snap, and put its chromedriver on the PATH."
    version=$(curl -fsSL https://googlechromelabs.github.io/chrome-for-testing/LATEST_RELEASE_STABLE)
    echo "Fetching Chrome for Testing $version into $chrome_folder"
    mkdir -p "$chrome_folder"
    for name in chrome chromedriver; do
        curl -fsSL -o "$chrome_folder/$name.zip" \
            "https://storage.googleapis.com/chrome-for-testing-public/$version/linux64/$name-linux64.zip"
        unzip -qo "$chrome_folder/$name.zip" -d "$chrome_folder"
        rm "$chrome_folder/$name.zip"
    done
    apt_as_root satisfy "$(grep -v '^#' "$chrome_folder/chrome-linux64/deb.deps" | paste -sd,)"
    # The driver looks for the browser in its own folder first. It is moved last, so an interrupted fetch starts again.
    mv "$chrome_folder/chromedriver-linux64/chromedriver" "$chrome_folder/chrome-linux64/"
}

install_programs() {
    need "a C compiler" build-essential has cc
    need "Python 3.10 or newer, with venv" "python3 python3-venv" \
        python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))'
    need git git has git
    need curl "curl ca-certificates" has curl
    need ps procps has ps
    if ! has micromamba || [[ ! -e /etc/apt/sources.list.d/debian.sources ]]; then
        need npm npm has npm
    fi
    need bubblewrap bubblewrap has bwrap
    if is_like ubuntu; then
        has_browser >/dev/null 2>&1 || need unzip unzip has unzip
    else
        need "Chromium, with chromedriver" "chromium chromium-driver fonts-dejavu-core" has_browser
    fi
    if ((${#missing[@]})); then
        is_like debian || fail "The tests need these programs. Install them, and try again:" "${missing[@]/#/  - }"
        echo "Installing ${packages[*]}"
        apt_as_root install "${packages[@]}"
    fi
    if is_like ubuntu && ! has_browser >/dev/null 2>&1; then
        fetch_chrome
    fi
}

install_rust_components() {
    local pair
    for pair in clippy:clippy fmt:rustfmt; do
        if ! cargo "${pair%:*}" --version >/dev/null 2>&1; then
            has rustup || fail "The check of the examples needs ${pair#*:}. Install it, and try again."
            rustup component add "${pair#*:}"
        fi
    done
}

# Whether users may create namespaces is the machine owner's decision, so this only explains how to allow it.
check_namespaces() {
    local error
    error=$(bwrap --dev-bind / / --proc /proc --unshare-user --unshare-net --unshare-pid true 2>&1) ||
        fail "The tests of sandboxes and of the console need bubblewrap, which cannot create namespaces here:" \
            "  $error" \
            "On Ubuntu 24.04 or newer, allow it until the next boot with:" \
            "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0" \
            "In a container, start the container with --privileged."
}

# check COMMAND... runs a command. If it fails, its output stays in a file in $failures, and the script goes on.
check() {
    local log
    log=$(mktemp -p "$failures")
    if "$@" 2>&1 | tee "$log"; then
        rm "$log"
    else
        echo "FAILED: $*" >>"$log"
    fi
}

# Prints the message of each Rust test that failed in a log, or else the end of the log.
summarise() {
    if ! grep -q '^error: .*test failed' "$1"; then
        tail -n 30 "$1" | cut -c 1-400
        return
    fi
    awk '
        /^---- .* stdout ----$/ { print "FAILED: " $2; panics = 2; lines = 0; next }
        /^(failures:|stack backtrace:|note: |--- |$)/ { lines = 0 }
        /^failures:/ { panics = 0 }
        /panicked at/ && panics { panics--; lines = 5; sub(/.*panicked at/, "at") }
        lines { lines--; print "    " substr($0, 1, 400); next }
        /^error: .*test failed|overflowed its stack|signal: [0-9]+,/ { print }
    ' "$1"
}

[[ $# == 0 || $* == --setup ]] || fail "usage: scripts/test.sh [--setup]"
[[ $(uname -s) == Linux ]] ||
    fail "The whole suite needs Linux, with bubblewrap, Chromium, chromedriver, git, ps and Python 3." \
        "Run it in a Linux virtual machine."
has cargo || fail "Install Rust 1.95 or newer, for example from https://rustup.rs, and try again."

PATH=$chrome_folder/chrome-linux64:$PATH
install_programs
install_rust_components
check_namespaces
if [[ $* == --setup ]]; then
    if [[ -x $chrome_folder/chrome-linux64/chromedriver ]]; then
        echo "To run cargo test yourself, put $chrome_folder/chrome-linux64 first on your PATH."
    fi
    exit
fi

cargo build --workspace --all-targets --locked
failures=$(mktemp -d)
output=$(mktemp)
trap 'rm -r "$failures" "$output"' EXIT

check_the_rest() {
    check python3 scripts/check_examples.py
    check scripts/test_sdks.sh
} >"$output"

# These run side by side, since each often leaves a core idle. The pipe carries nothing, but unlike `&` it lets Ctrl-C end both.
check_the_rest | check cargo test --workspace --locked --no-fail-fast
cat "$output"

# The messages come last, because a CI service may keep only the end of the output.
status=0
for log in "$failures"/*; do
    if [[ -e $log ]]; then
        printf '\n==== What failed ====\n'
        summarise "$log"
        status=1
    fi
done
exit "$status"
