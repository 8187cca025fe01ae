#!/usr/bin/env bash
# Serves a small real model, SmolLM2-135M-Instruct, with llama.cpp on 127.0.0.1.
#
#   [SIZE=360M] scripts/llama/serve.sh [PORT]
#   OPENAI_BASE_URL=http://127.0.0.1:18080/v1 EVERTURN_MODEL=openai/smollm2 everturn dev
#
# The same server speaks the Responses format, and Anthropic's: ANTHROPIC_BASE_URL=http://127.0.0.1:18080.
# SIZE=360M serves the next larger model, which can choose a tool, and so can follow the tutorial.
# The first run installs into the user's cache. Later runs need no network.
set -euo pipefail

port=${1:-18080}
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/everturn/llama
size=${SIZE:-135M}
model=$cache/smollm2-${size/M/m}-instruct-q8.gguf

fail() {
  echo "serve.sh: $1" >&2
  exit 1
}

[[ $# -le 1 && $port =~ ^[0-9]+$ && $size =~ ^(135|360)M$ ]] || fail "usage: [SIZE=360M] serve.sh [PORT]"
mkdir -p "$cache"

# Each step leaves its mark last, so an interrupted run starts that step again.
if [[ ! -e $cache/env/.installed ]]; then
  command -v micromamba >/dev/null ||
    fail "micromamba is needed to install llama.cpp: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  rm -rf "$cache/env"
  # Only Linux has builds to choose between; the CPU one avoids gigabytes of CUDA.
  package=llama.cpp
  [[ $(uname) == Linux ]] && package='llama.cpp=*=cpu*'
  micromamba create --yes --quiet --prefix "$cache/env" --override-channels --channel conda-forge "$package"
  touch "$cache/env/.installed"
fi

if [[ ! -e $model ]]; then
  work=$cache/convert
  python3 -m venv --clear "$work/venv"
  "$work/venv/bin/pip" install --quiet gguf huggingface_hub numpy
  "$work/venv/bin/hf" download "HuggingFaceTB/SmolLM2-$size-Instruct" --local-dir "$work/source" \
    config.json model.safetensors tokenizer.json tokenizer_config.json
  "$work/venv/bin/python" "$here/to_gguf.py" "$work/source" "$work/f16.gguf"
  "$cache/env/bin/llama-quantize" "$work/f16.gguf" "$work/q8.gguf" Q8_0
  mv "$work/q8.gguf" "$model"
  rm -rf "$work"
fi

if [[ $size == 360M ]]; then
  set -- --temp 0 --chat-template-kwargs '{"examples": true}'
else
  set --
fi

# A small window and one slot keep it usable on two cores, and make overflow easy to reach.
exec "$cache/env/bin/llama-server" --model "$model" --alias smollm2 --host 127.0.0.1 --port "$port" \
  --ctx-size 2048 --parallel 1 --jinja --offline --chat-template-file "$here/tools.jinja" "$@"
