#!/usr/bin/env bash
# Checks the types of sdks/typescript, and runs its tests against the program that EVERTURN_BIN names, or else against
# the `everturn` on the PATH. One test needs Chromium, which `scripts/test.sh --setup` installs.
#
#   scripts/test_typescript.sh            checks and tests
#   scripts/test_typescript.sh --update   writes sdks/typescript/types again, from the source's JSDoc comments
#   scripts/test_typescript.sh --setup    only installs, and prints the folder that holds `node`
#
# It puts TypeScript and Node's types in the user's cache, and Node too if this machine's is older than the package
# allows. They come from conda-forge and Debian where micromamba is installed on Debian, and otherwise through npm.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ ! $* =~ ^(--update|--setup|)$ ]]; then
    echo "usage: scripts/test_typescript.sh [--update | --setup]" >&2
    exit 2
fi

has_node() {
    node -e 'process.exit(!process.getBuiltinModule + 0)' 2>/dev/null
}

if command -v micromamba >/dev/null && [[ -e /etc/apt/sources.list.d/debian.sources ]]; then
    has_node || PATH=$(scripts/cluster/install.sh node):$PATH
    tools=$(dirname "$(scripts/cluster/install.sh typescript)")
    compiler=$tools/lib/node_modules/typescript type_roots=$tools/debian/usr/share/nodejs/@types
else
    tools=${XDG_CACHE_HOME:-$HOME/.cache}/everturn/typescript
    compiler=$tools/node_modules/typescript type_roots=$tools/node_modules/@types
    [[ -d $compiler ]] || npm install --prefix "$tools" node@20 typescript@5.9 @types/node@20 >&2
    has_node || PATH=$tools/node_modules/.bin:$PATH
fi
if [[ $* == --setup ]]; then
    dirname "$(command -v node)"
    exit
fi

tsc() {
    node "$compiler/bin/tsc" --typeRoots "$type_roots" "$@"
}

cd sdks/typescript
types=$(mktemp -d)
trap 'rm -rf "$types"' EXIT
tsc --project . --outDir "$types"
if [[ $* == --update ]]; then
    rm -rf types
    cp -r "$types" types
    chmod 755 types
    exit
fi
if ! diff -ru types "$types"; then
    echo "sdks/typescript/types is stale: run scripts/test_typescript.sh --update" >&2
    exit 1
fi
tsc --project test
PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/everturn/chrome/chrome-linux64 node --test --test-force-exit test/*.test.js
