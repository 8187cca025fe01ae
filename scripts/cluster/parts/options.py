"""Shows the API server the objects that no other part makes."""

from checks import report, run
from installation import CHART, ROOT, Installation


def check(_: Installation) -> None:
    manifests = run("helm", "template", "other", str(CHART), "--values", str(ROOT / "helm/tests/everything.yaml"))
    built_in = run("yq", 'select(.apiVersion | test("keda.sh|coreos.com") | not)', stdin=manifests)
    run("kubectl", "create", "--dry-run=server", "--warnings-as-errors", "--filename", "-", stdin=built_in)
    report("the API server accepts the chart with every option")
