#!/usr/bin/env bash
# Tests the SDKs against a real `everturn dev`. That is the program in EVERTURN_BIN, or else cargo's debug build.
#
#   scripts/test_sdks.sh               runs the tests of both SDKs, their shared scenarios and the support example
#   scripts/test_sdks.sh --lint        checks the types of the Python code
#   scripts/test_sdks.sh ARGUMENT...   runs only pytest, such as with `sdks/python -k checkpointer`
#
# It installs Python packages in the user's cache, and upgrades them each week.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=${XDG_CACHE_HOME:-$HOME/.cache}/everturn/sdks-python
requirements=(sdks/python/requirements-test.txt sdks/scenarios/requirements.txt examples/support/requirements.txt)

wanted=$(cat <(pwd; python3 --version; date +%G-%V) sdks/python/pyproject.toml "${requirements[@]}" | cksum)
if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --upgrade \
        --editable 'sdks/python[signatures]' "${requirements[@]/#/--requirement=}"
    echo "$wanted" >"$venv/installed"
fi

if [[ $* == --lint ]]; then
    exec "$venv/bin/mypy" --strict --cache-dir "$venv/mypy" sdks/python/src sdks/scenarios/workers examples/support/*.py
fi

if [[ -z ${EVERTURN_BIN:-} ]]; then
    EVERTURN_BIN=$(cargo metadata --no-deps --format-version 1 |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/debug/everturn
fi
if [[ ! -x $EVERTURN_BIN ]]; then
    echo "There is no program at $EVERTURN_BIN. Run \`cargo build --workspace\`, or set EVERTURN_BIN." >&2
    exit 1
fi
export EVERTURN_BIN PATH=$venv/bin:$PATH

if (($#)); then
    exec pytest "$@"
fi
status=0
pytest --quiet sdks/python || status=1
pytest --quiet examples/support || status=1
PATH=$(scripts/test_typescript.sh --setup):$PATH
pytest --quiet sdks/scenarios || status=1
scripts/test_typescript.sh || status=1
exit "$status"
