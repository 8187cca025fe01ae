"""What the chart renders."""

import base64
import json
import re
import tomllib
import unittest

from rendering import CHART, ROOT, Release, parse, run

DEFAULT = Release()
EVERYTHING = Release(values="everything.yaml")
EXTERNAL = Release(values="external.yaml")
RELEASES = [DEFAULT, EVERYTHING, EXTERNAL]
SERVICES = {crate.name for crate in (ROOT / "services").iterdir()} - {"cli"}


class Domains(unittest.TestCase):
    def test_every_service_has_a_deployment_and_a_switch(self) -> None:
        self.assertEqual(set(Release(*(f"{name}.enabled=true" for name in SERVICES)).all("Deployment")), SERVICES)
        for name in SERVICES:
            without = Release(f"{name}.enabled=false")
            self.assertEqual(set(without.all("Deployment")), set(DEFAULT.all("Deployment")) - {name})
            self.assertNotIn(f"everturn-{name}", [each["metadata"]["name"] for each in without.objects])

    def test_the_default_images_are_of_this_version(self) -> None:
        version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
        for name in DEFAULT.all("Deployment"):
            self.assertEqual(DEFAULT.container(name)["image"], f"everturn-{name}:{version}")
        self.assertEqual(EVERYTHING.container("agent")["image"], "registry.example/team/everturn-agent:9.9.9")

    def test_a_users_domain_takes_only_values(self) -> None:
        self.assertEqual(EVERYTHING.container("refunds")["image"], "registry.example/shop/refunds:1.2")
        self.assertEqual(EVERYTHING.env("refunds")["EVERTURN_NATS_URL"], EVERYTHING.env("agent")["EVERTURN_NATS_URL"])
        for kind in ["PodDisruptionBudget", "NetworkPolicy"]:
            self.assertIn("refunds", EVERYTHING.all(kind))

    def test_changing_one_domain_changes_no_other_pod(self) -> None:
        changed = Release("agent.replicas=3", "agent.env.RUST_LOG=debug", "credentials.values.OPENAI_API_KEY=new")
        differing = {name for name, pod in changed.pods().items() if pod != DEFAULT.pods()[name]}
        self.assertEqual(differing, {"agent"})
        self.assertEqual(changed.spec("Deployment", "agent")["replicas"], 3)
        self.assertEqual(changed.spec("Deployment", "tools")["replicas"], 2)

    def test_zero_false_and_empty_override_the_defaults(self) -> None:
        self.assertEqual(EVERYTHING.spec("Deployment", "projects")["replicas"], 0)
        self.assertNotIn("projects", EVERYTHING.all("PodDisruptionBudget"))
        self.assertNotIn("topologySpreadConstraints", EVERYTHING.pods()["projects"]["spec"])

    def test_variables_reach_every_domain_as_text(self) -> None:
        self.assertEqual(EVERYTHING.readers("OTEL_EXPORTER_OTLP_ENDPOINT"), set(EVERYTHING.all("Deployment")))
        env = EVERYTHING.env("agent")
        self.assertEqual(env["OTEL_EXPORTER_OTLP_HEADERS"], {"secretKeyRef": {"name": "otlp", "key": "headers"}})
        numbers = [env[name] for name in ["OTEL_TRACES_SAMPLER_ARG", "EVERTURN_MAX_STREAMS", "EVERTURN_STORAGE_MIB"]]
        self.assertEqual(numbers, ["0.25", "1000000", "1048576"])

    def test_tools_learn_the_gateways_public_address(self) -> None:
        behind_ingress = Release("ingress.enabled=true,ingress.host=a.example,ingress.tlsSecretName=tls")
        urls = [release.env("tools")["EVERTURN_URL"] for release in [DEFAULT, behind_ingress, EVERYTHING]]
        self.assertEqual(urls, ["http://everturn-gateway.agents.svc:7420", "https://a.example", "https://agents.example"])

    def test_sandboxes_are_off_until_the_manuals_values_loosen_that_one_pod(self) -> None:
        self.assertEqual(DEFAULT.env("workspace")["EVERTURN_SANDBOX"], "off")
        self.assertIn((ROOT / "helm/tests/sandbox.yaml").read_text(), (ROOT / "docs/sandboxes.md").read_text())
        loosened = Release(values="sandbox.yaml")
        differing = {name for name, pod in loosened.pods().items() if pod != DEFAULT.pods()[name]}
        self.assertEqual(differing, {"workspace"})
        self.assertIs(loosened.pods()["workspace"]["spec"]["hostUsers"], False)
        context = loosened.container("workspace")["securityContext"]
        self.assertEqual((context["procMount"], context["capabilities"]), ("Unmasked", {"drop": ["ALL"]}))

    def test_only_readiness_depends_on_the_broker(self) -> None:
        for name in DEFAULT.all("Deployment"):
            container = DEFAULT.container(name)
            probes = [container[f"{kind}Probe"]["httpGet"] for kind in ["startup", "liveness", "readiness"]]
            self.assertEqual([probe["path"] for probe in probes], ["/healthz", "/healthz", "/readyz"])
            ports = {port["name"]: port["containerPort"] for port in container["ports"]}
            addresses = {f"0.0.0.0:{ports[probe['port']]}" for probe in probes}
            self.assertEqual(addresses, {DEFAULT.env(name)["EVERTURN_OPS_LISTEN"]})

    def test_the_grace_period_outlasts_the_drain(self) -> None:
        self.assertEqual(EVERYTHING.env("agent")["EVERTURN_DRAIN_SECONDS"], "600")
        for name in EVERYTHING.all("Deployment"):
            linger = EVERYTHING.container(name).get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
            drain = int(EVERYTHING.env(name)["EVERTURN_DRAIN_SECONDS"])
            self.assertEqual(EVERYTHING.pods()[name]["spec"]["terminationGracePeriodSeconds"], linger + drain + 10)

    def test_an_autoscaler_owns_the_replicas_up_to_the_partition_count(self) -> None:
        for name in ["gateway", "agent"]:
            self.assertNotIn("replicas", EVERYTHING.spec("Deployment", name))
        self.assertEqual(EVERYTHING.spec("HorizontalPodAutoscaler", "gateway")["maxReplicas"], 100)
        scaled = EVERYTHING.spec("ScaledObject", "agent")
        self.assertEqual((scaled["minReplicaCount"], scaled["maxReplicaCount"]), (1, 32))
        series = '{job="everturn",namespace="agents",domain="agent"}'
        query = f"sum(everturn_attempts_running{series}) + sum(everturn_attempts_queued{series})"
        self.assertEqual(scaled["triggers"][0]["metadata"]["query"], query)

    def test_long_release_names_give_valid_and_distinct_names(self) -> None:
        one, other = [{each["metadata"]["name"] for each in Release(name="a" * 52 + end).objects} for end in "bc"]
        self.assertEqual(one & other, set())
        self.assertLessEqual(max(map(len, one)), 63)


class Credentials(unittest.TestCase):
    def test_each_goes_only_where_it_is_needed(self) -> None:
        for release in RELEASES:
            self.assertEqual(release.readers("EVERTURN_TOKEN") - set(release.all("Pod")), {"gateway"})
            for key in ["EVERTURN_SECRET_KEY", "EVERTURN_SECRET_KEY_PREVIOUS"]:
                self.assertEqual(
                    release.readers(key),
                    {"gateway", "tools", "projects", "devices", "email", "github", "slack", "telegram"},
                )
            for provider in ["OPENAI", "ANTHROPIC", "GEMINI"]:
                self.assertEqual(release.readers(f"{provider}_API_KEY"), {"agent"})
        self.assertEqual(EVERYTHING.readers("BANK_KEY"), {"refunds"})
        self.assertEqual(DEFAULT.readers("NATS_ROUTE_PASSWORD"), {"nats"})

    def test_generated_ones_are_fresh_and_outlive_the_release(self) -> None:
        secret, other = [release.all("Secret")["credentials"] for release in [DEFAULT, Release()]]
        self.assertEqual(len({*secret["data"].values(), *other["data"].values()}), 8)
        self.assertEqual(len(base64.b64decode(base64.b64decode(secret["data"]["EVERTURN_SECRET_KEY"]))), 32)
        self.assertEqual(secret["metadata"]["annotations"], {"helm.sh/resource-policy": "keep"})

    def test_given_ones_are_kept_exactly_and_only_in_the_secret(self) -> None:
        data = EVERYTHING.all("Secret")["credentials"]["data"]
        self.assertEqual(base64.b64decode(data["ANTHROPIC_API_KEY"]), b'a "key": {{ with }} marks')
        self.assertNotIn("{{ with }}", json.dumps(EVERYTHING.objects))

    def test_existing_secrets_are_used_in_place(self) -> None:
        self.assertEqual(EVERYTHING.env("agent")["OPENAI_API_KEY"]["secretKeyRef"], {"name": "models", "key": "openai"})
        self.assertNotIn("EVERTURN_TOKEN", EVERYTHING.all("Secret")["credentials"]["data"])
        self.assertEqual(EXTERNAL.all("Secret"), {})
        token = EXTERNAL.env("gateway")["EVERTURN_TOKEN"]["secretKeyRef"]
        self.assertEqual(token, {"name": "mine", "key": "EVERTURN_TOKEN", "optional": False})


class Isolation(unittest.TestCase):
    def test_every_pod_is_restricted_and_read_only(self) -> None:
        locked = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
        for release in RELEASES:
            for name, pod in release.pods().items():
                self.assertEqual(release.container(name)["securityContext"], locked)
                self.assertIs(pod["spec"]["securityContext"]["runAsNonRoot"], True)
                self.assertEqual(pod["spec"]["securityContext"]["seccompProfile"], {"type": "RuntimeDefault"})
                self.assertIs(pod["spec"]["automountServiceAccountToken"], False)

    def test_each_selector_picks_its_own_pods(self) -> None:
        for name, policy in EVERYTHING.all("NetworkPolicy").items():
            self.assertEqual(EVERYTHING.selected(policy["spec"]["podSelector"]["matchLabels"]), {name})
        for name, budget in EVERYTHING.all("PodDisruptionBudget").items():
            self.assertEqual(EVERYTHING.selected(budget["spec"]["selector"]["matchLabels"]), {name})
        self.assertEqual(EVERYTHING.selected(EVERYTHING.spec("Service", "gateway")["selector"]), {"gateway"})
        scraped = EVERYTHING.selected(EVERYTHING.spec("Service", "metrics")["selector"])
        self.assertEqual(scraped, set(EVERYTHING.all("Deployment")))

    def test_only_the_release_reaches_the_broker_and_only_brokers_its_routes(self) -> None:
        admitted = {
            port["port"]: DEFAULT.selected(peer["podSelector"]["matchLabels"])
            for rule in DEFAULT.spec("NetworkPolicy", "nats")["ingress"]
            for port in rule["ports"]
            for peer in rule["from"]
        }
        self.assertEqual(admitted, {4222: set(DEFAULT.pods()), 6222: {"nats"}})


class Broker(unittest.TestCase):
    def test_every_broker_syncs_and_names_its_peers_by_their_own_services(self) -> None:
        configs = DEFAULT.all("ConfigMap")["nats"]["data"]
        self.assertEqual(len(configs), 3)
        for index in range(3):
            config = configs[f"everturn-nats-{index}.conf"]
            for line in ["sync_interval: always", "token: $QUOTED_TOKEN", "no_advertise: true", "ping_interval"]:
                self.assertIn(line, config)
            self.assertEqual(set(map(int, re.findall(r"\$ROUTE_(\d)", config))), {0, 1, 2} - {index})
            self.assertNotIn("clusterIP", DEFAULT.spec("Service", f"nats-{index}"))
            self.assertIn(f"nats://everturn-nats-{index}:4222", DEFAULT.env("agent")["EVERTURN_NATS_URL"].split(","))

    def test_one_broker_is_no_cluster(self) -> None:
        single = Release("nats.replicas=1")
        self.assertNotIn("cluster", single.all("ConfigMap")["nats"]["data"]["everturn-nats-0.conf"])
        self.assertEqual(single.env("agent")["EVERTURN_REPLICAS"], "1")

    def test_an_external_one_replaces_the_bundled_one(self) -> None:
        self.assertEqual([each for each in EXTERNAL.objects if "nats" in each["metadata"]["name"]], [])
        env = EXTERNAL.env("agent")
        self.assertEqual(env["EVERTURN_NATS_URL"], "tls://a.example:4222,tls://b.example:4222")
        self.assertEqual(env["EVERTURN_NATS_CREDS"], "/etc/everturn/nats/user.creds")
        self.assertIn({"name": "nats-files", "secret": {"secretName": "broker"}}, EXTERNAL.pods()["agent"]["spec"]["volumes"])
        with_password = Release("nats.enabled=false", "credentials.from.EVERTURN_NATS_URL.name=broker")
        self.assertEqual(with_password.env("agent")["EVERTURN_NATS_URL"]["secretKeyRef"]["name"], "broker")


class Monitoring(unittest.TestCase):
    def test_every_alert_is_scoped_to_the_release_says_what_to_do_and_is_tested(self) -> None:
        rules = EVERYTHING.spec("PrometheusRule", "alerts")
        run("promtool", "check", "rules", stdin=json.dumps(rules))
        tests = (ROOT / "helm/tests/alerts.test.yaml").read_text()
        for rule in rules["groups"][0]["rules"]:
            selectors = re.findall(r"\b(?:everturn_\w+|up)\b(\{.*?\})?", rule["expr"])
            self.assertEqual({each.startswith('{job="everturn",namespace="agents"') for each in selectors}, {True})
            self.assertTrue(rule["annotations"]["action"])
            self.assertIn(f'alertname="{rule["alert"]}"', tests)

    def test_the_scraped_job_is_the_one_that_queries_name(self) -> None:
        monitor, labels = EVERYTHING.spec("ServiceMonitor", "metrics"), EVERYTHING.all("Service")["metrics"]["metadata"]["labels"]
        self.assertLessEqual(monitor["selector"]["matchLabels"].items(), labels.items())
        self.assertEqual(labels[monitor["jobLabel"]], "everturn")

    def test_the_dashboard_ships_whole_and_its_queries_parse(self) -> None:
        shipped = EVERYTHING.all("ConfigMap")["dashboard"]["data"]["everturn.json"]
        self.assertEqual(shipped, (CHART / "files/dashboard.json").read_text())
        queries = [target["expr"] for panel in json.loads(shipped)["panels"] for target in panel.get("targets", [])]
        rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)]
        self.assertTrue(rules)
        run("promtool", "check", "rules", stdin=json.dumps({"groups": [{"name": "panels", "rules": rules}]}))


class Compose(unittest.TestCase):
    def test_it_has_every_service_with_the_charts_credentials(self) -> None:
        [compose] = parse(run("yq", "--yaml-fix-merge-anchor-to-spec", "explode(.)", ROOT / "deploy/compose.yaml"))
        [values] = parse((CHART / "values.yaml").read_text())
        credentials = {each for name in SERVICES for each in values[name].get("credentials", [])}
        for name in SERVICES:
            given = credentials & set(compose["services"][name]["environment"])
            self.assertEqual(given, set(values[name].get("credentials", [])), name)
