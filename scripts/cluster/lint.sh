#!/usr/bin/env bash
# Checks the chart, the alerts, the Compose file and the workflows, with no cluster.
set -euo pipefail
cd "$(dirname "$0")/../.."

PATH=$(scripts/cluster/install.sh helm linters prometheus compose nats):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

lint() { helm lint --quiet --strict helm/everturn --values helm/tests/registry.yaml "$@"; }
lint
for values in helm/tests/{everything,external,user-workers}.yaml scripts/cluster/values.yaml; do
    lint --values "$values"
done
python3 -B -m unittest discover --start-directory helm/tests

promtool check rules helm/everturn/files/alerts.yaml
promtool test rules helm/tests/alerts.test.yaml
promtool check config --syntax-only deploy/compose/prometheus.yaml

deploy/compose/new-env.sh "$work/env"
docker-compose --file deploy/compose.yaml --env-file "$work/env" config --quiet
actionlint .github/workflows/*.yaml
