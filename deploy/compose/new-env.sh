#!/usr/bin/env bash
# Writes fresh credentials for Compose to deploy/.env, or to the given file. It never replaces one.
set -euo pipefail
umask 077

file=${1:-$(dirname "$0")/../.env}
if [[ -e $file ]]; then
    echo "$file exists, and is left as it is: its key seals your secrets" >&2
    exit 0
fi

# Docker would make this folder for root, and then no backup could be written to it.
backups=$(readlink -f "$(dirname "$file")")/backups
mkdir -p "$backups"

random() { head -c 32 /dev/urandom | base64; }
word() { random | tr -d '+/='; }

cat >"$file" <<EOF
EVERTURN_TOKEN=$(word)
EVERTURN_SECRET_KEY=$(random)
EVERTURN_NATS_TOKEN=$(word)
GRAFANA_PASSWORD=$(word)
EVERTURN_BACKUP_KEY=$(random)
BACKUP_FOLDER='$backups'
BACKUP_USER=$(id -u):$(id -g)
# EVERTURN_MODEL=openai/gpt-6-luna
# OPENAI_API_KEY=
EOF
echo "Wrote $file. Keep a copy on another machine: no backup can be read without its keys." >&2
