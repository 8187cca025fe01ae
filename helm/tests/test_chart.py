"""What the chart renders."""

import base64
import json
import re
import tempfile
import tomllib
import unittest
from itertools import takewhile

from rendering import CHART, ROOT, Release, parse, run

DEFAULT = Release()
EVERYTHING = Release(values="everything.yaml")
EXTERNAL = Release(values="external.yaml")
RELEASES = [DEFAULT, EVERYTHING, EXTERNAL]
SERVICES = {main.parents[1].name for main in ROOT.glob("services/*/src/main.rs")} - {"cli"}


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
            self.assertEqual(DEFAULT.container(name)["image"], f"registry.example/everturn-{name}:{version}")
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

    def test_links_for_browsers_never_name_the_service(self) -> None:
        self.assertEqual(DEFAULT.env("tools")["EVERTURN_BROWSER_URL"], "http://127.0.0.1:7420")
        for release in [EVERYTHING, Release("ingress.enabled=true,ingress.host=a.example")]:
            self.assertNotIn("EVERTURN_BROWSER_URL", release.env("tools"))

    def test_sandboxes_are_off_until_the_manuals_values_loosen_that_one_pod(self) -> None:
        self.assertEqual(DEFAULT.env("workspace")["EVERTURN_SANDBOX"], "off")
        self.assertIn((ROOT / "helm/tests/sandbox.yaml").read_text(), (ROOT / "docs/guides/sandboxes.md").read_text())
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
        self.assertEqual((scaled["minReplicaCount"], scaled["maxReplicaCount"]), (2, 32))
        series = '{job="everturn",namespace="agents",domain="agent"}'
        query = f"sum(everturn_attempts_running{series}) + sum(everturn_attempts_queued{series})"
        self.assertEqual(scaled["triggers"][0]["metadata"]["query"], query)

    def test_the_default_drain_outlasts_a_tools_default_time_out_wherever_tools_run(self) -> None:
        for name in ["tools", "workspace", "github", "refunds"]:
            self.assertGreater(int(EVERYTHING.env(name)["EVERTURN_DRAIN_SECONDS"]), 600)

    def test_an_hpa_aims_at_a_real_load_unless_it_is_given_a_share_of_the_request(self) -> None:
        by_share = Release("gateway.autoscaling.cpuPercent=70", values="everything.yaml")
        metrics = [each.spec("HorizontalPodAutoscaler", "gateway")["metrics"][0] for each in [EVERYTHING, by_share]]
        self.assertEqual(
            [metric["containerResource"]["target"] for metric in metrics],
            [{"type": "AverageValue", "averageValue": "500m"}, {"type": "Utilization", "averageUtilization": 70}],
        )

    def test_a_users_resource_attributes_are_added_to_the_pods(self) -> None:
        name, pod = "OTEL_RESOURCE_ATTRIBUTES", "k8s.namespace.name=agents,k8s.pod.name=$(POD_NAME)"
        release = Release(f"agent.env.{name}=team=shop", f"tools.env.{name}.valueFrom.configMapKeyRef.name=otel")
        attributes = [release.env(domain)[name] for domain in ["gateway", "agent", "tools"]]
        self.assertEqual(attributes, [pod, f"{pod},team=shop", f"{pod},$(EXTRA_RESOURCE_ATTRIBUTES)"])
        self.assertLessEqual({"POD_NAME", "EXTRA_RESOURCE_ATTRIBUTES"}, set(takewhile(name.__ne__, release.env("tools"))))

    def test_sidecars_outlast_the_drain_and_may_loosen_their_own_security(self) -> None:
        sidecar = "userWorkers.billing.sidecars[0]"
        worker = Release(
            f"{sidecar}.name=proxy,{sidecar}.image=proxy,{sidecar}.securityContext.readOnlyRootFilesystem=false",
            values="user-workers.yaml",
        ).pods()["user-billing"]
        pods = [EVERYTHING.pods()["refunds"], EVERYTHING.pods()["nats"], worker]
        sidecars = [each for pod in pods for each in pod["spec"]["initContainers"]]
        found = [(each["name"], each["restartPolicy"], each["securityContext"]["readOnlyRootFilesystem"]) for each in sidecars]
        self.assertEqual(found, [("proxy", "Always", True), ("logs", "Always", True), ("proxy", "Always", False)])

    def test_the_model_table_reaches_the_agent_and_a_change_restarts_it(self) -> None:
        self.assertEqual(DEFAULT.readers("EVERTURN_MODEL_TABLE"), set())
        self.assertEqual(EVERYTHING.readers("EVERTURN_MODEL_TABLE"), {"agent"})
        folder, _, file = EVERYTHING.env("agent")["EVERTURN_MODEL_TABLE"].rpartition("/")
        [mount] = [each for each in EVERYTHING.container("agent")["volumeMounts"] if each["mountPath"] == folder]
        pod = EVERYTHING.pods()["agent"]
        self.assertIn({"name": mount["name"], "configMap": {"name": "everturn-agent"}}, pod["spec"]["volumes"])
        self.assertEqual(EVERYTHING.all("ConfigMap")["agent"]["data"][file], '["llama-*"]\ncontext_window = 128000\n')
        other = Release("agent.modelTable=# empty", values="everything.yaml").pods()["agent"]
        checksum = "checksum/model-table"
        self.assertNotEqual(pod["metadata"]["annotations"][checksum], other["metadata"]["annotations"][checksum])

    def test_long_release_names_give_valid_and_distinct_names(self) -> None:
        one, other = [{each["metadata"]["name"] for each in Release(name="a" * 52 + end).objects} for end in "bc"]
        self.assertEqual(one & other, set())
        self.assertLessEqual(max(map(len, one)), 63)


class Search(unittest.TestCase):
    def volume_of(self, release: Release, variable: str) -> object:
        path, mounts = release.env("search")[variable], release.container("search")["volumeMounts"]
        [name] = [each["name"] for each in mounts if path.startswith(f"{each['mountPath']}/")]
        [volume] = [each for each in release.pods()["search"]["spec"]["volumes"] if each["name"] == name]
        return volume.get("emptyDir") or volume["secret"]["secretName"]

    def test_each_pod_has_a_bounded_folder_and_time_to_build_its_index(self) -> None:
        self.assertEqual(DEFAULT.readers("EVERTURN_SEARCH_DIR"), {"search"})
        self.assertEqual(self.volume_of(DEFAULT, "EVERTURN_SEARCH_DIR"), {"sizeLimit": "10Gi"})
        self.assertEqual(DEFAULT.readers("EVERTURN_OPENSEARCH_URL") | DEFAULT.readers("SSL_CERT_FILE"), set())
        self.assertGreater(DEFAULT.spec("Deployment", "search")["progressDeadlineSeconds"], 3600)

    def test_its_values_and_credentials_reach_it_alone(self) -> None:
        values = {
            "opensearch.url": "https://os:9200",
            "opensearch.index": "mine",
            "embeddings.url": "https://models/v1",
            "embeddings.model": "small",
            "language": "german",
        }
        release = Release(*(f"search.{key}={value}" for key, value in values.items()), "search.opensearch.caSecret=os-tls")
        names = ["OPENSEARCH_URL", "OPENSEARCH_INDEX", "EMBEDDINGS_URL", "EMBEDDINGS_MODEL", "SEARCH_LANGUAGE"]
        self.assertEqual([release.env("search")[f"EVERTURN_{name}"] for name in names], list(values.values()))
        self.assertEqual(self.volume_of(release, "SSL_CERT_FILE"), "os-tls")
        self.assertEqual({name for name, pod in release.pods().items() if pod != DEFAULT.pods()[name]}, {"search"})
        for name in ["EVERTURN_OPENSEARCH_URL", "EVERTURN_EMBEDDINGS_API_KEY"]:
            release = Release(f"credentials.from.{name}.name=mine")
            self.assertEqual(release.readers(name), {"search"})
            self.assertEqual(release.env("search")[name], {"secretKeyRef": {"name": "mine", "key": name}})


class UserWorkers(unittest.TestCase):
    release = Release("networkPolicy.apiFrom[0].ipBlock.cidr=192.0.2.0/24", "defaults.env.A=b", values="user-workers.yaml")

    def test_the_manuals_values_run_the_image_with_its_own_token_and_nothing_of_the_installations(self) -> None:
        self.assertIn((ROOT / "helm/tests/user-workers.yaml").read_text(), (ROOT / "docs/operations/deploying.md").read_text())
        container = self.release.container("user-billing")
        self.assertEqual((container["image"], container["command"]), ("registry.example/billing:1.2", ["python", "billing.py"]))
        expected = {
            "EVERTURN_URL": "http://everturn-gateway.agents.svc:7420",
            "EVERTURN_PROJECT": "shop",
            "EVERTURN_TOKEN": {"secretKeyRef": {"name": "billing-token", "key": "EVERTURN_TOKEN"}},
            "OPENAI_API_KEY": {"secretKeyRef": {"name": "models", "key": "openai"}},
        }
        self.assertEqual(self.release.env("user-billing"), expected)
        self.assertEqual(container["securityContext"], DEFAULT.container("agent")["securityContext"])
        self.assertEqual(self.release.pods()["user-billing"]["spec"]["terminationGracePeriodSeconds"], 620)

    def test_a_worker_reaches_the_api_but_not_the_broker_and_nothing_reaches_it(self) -> None:
        def admitted(policy: str, port: int) -> set[str]:
            [rule] = [each for each in self.release.spec("NetworkPolicy", policy)["ingress"] if each["ports"] == [{"port": port}]]
            selectors = [peer["podSelector"]["matchLabels"] for peer in rule["from"] if "podSelector" in peer]
            return {name for labels in selectors for name in self.release.selected(labels)}

        self.assertIn("user-billing", admitted("gateway", 7420))
        self.assertEqual(admitted("nats", 4222), set(DEFAULT.pods()))
        closed = self.release.spec("NetworkPolicy", "user-workers")
        self.assertEqual(self.release.selected(closed["podSelector"]["matchLabels"]), {"user-billing"})
        self.assertEqual((closed["policyTypes"], closed.get("ingress")), (["Ingress"], None))

    def test_keda_counts_the_waiting_and_the_running_work_of_its_names(self) -> None:
        self.assertNotIn("replicas", self.release.spec("Deployment", "user-billing"))
        scaled = self.release.spec("ScaledObject", "user-billing")
        self.assertEqual((scaled["scaleTargetRef"]["name"], scaled["maxReplicaCount"]), ("everturn-user-billing", 20))

        def case(work: dict[tuple[str, str], tuple[int, int]], expected: list[int]) -> dict[str, object]:
            labels = 'job="everturn",namespace="agents",project="{}",name="{}"'
            series = [
                {"series": f"everturn_{state}_work{{{labels.format(*key)}}}", "values": str(count)}
                for key, counts in work.items()
                for state, count in zip(["unclaimed", "leased"], counts, strict=True)
            ]
            samples = [{"labels": "{}", "value": value} for value in expected]
            query = {"expr": scaled["triggers"][0]["metadata"]["query"], "eval_time": "0m", "exp_samples": samples}
            return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}

        busy = {("shop", "billing"): (3, 8), ("shop", "refund"): (1, 0), ("shop", "other"): (50, 0), ("a", "billing"): (50, 0)}
        with tempfile.NamedTemporaryFile("w") as tests:
            json.dump({"tests": [case(busy, [12]), case({("", ""): (0, 0)}, [0]), case({}, [])]}, tests)
            tests.flush()
            run("promtool", "test", "rules", tests.name)


class Credentials(unittest.TestCase):
    def test_each_goes_only_where_it_is_needed(self) -> None:
        sealing = {"gateway", "agent", "tools", "projects", "devices", "email", "github", "slack", "telegram"}
        for release in RELEASES:
            self.assertEqual(release.readers("EVERTURN_TOKEN") - set(release.all("Pod")), {"gateway"})
            self.assertEqual(release.readers("EVERTURN_SECRET_KEY"), sealing)
        self.assertEqual(EXTERNAL.readers("EVERTURN_TOKEN_PREVIOUS"), {"gateway"})
        self.assertEqual(EXTERNAL.readers("EVERTURN_SECRET_KEY_PREVIOUS"), sealing)
        for provider in ["OPENAI", "ANTHROPIC", "GEMINI"]:
            self.assertEqual(EXTERNAL.readers(f"{provider}_API_KEY"), {"agent"})
        self.assertEqual(EVERYTHING.readers("BANK_KEY"), {"refunds"})
        for password in ["NATS_ROUTE_PASSWORD", "NATS_SYSTEM_PASSWORD"]:
            self.assertEqual(EVERYTHING.readers(password), {"nats"})

    def test_the_evals_domain_gets_only_the_brokers(self) -> None:
        secrets = {name for name, value in DEFAULT.env("evals").items() if isinstance(value, dict) and "secretKeyRef" in value}
        self.assertEqual(secrets, {"EVERTURN_NATS_TOKEN", "EVERTURN_JOURNAL_EXISTS_IN"})

    def test_one_that_is_no_longer_given_is_not_read_from_an_older_charts_secret(self) -> None:
        for name in ["OPENAI_API_KEY", "EVERTURN_TOKEN_PREVIOUS", "EVERTURN_SECRET_KEY_PREVIOUS"]:
            self.assertEqual(DEFAULT.readers(name), set())

    def test_given_ones_are_kept_exactly_and_only_in_the_secret(self) -> None:
        data = EVERYTHING.all("Secret")["given-credentials"]["data"]
        self.assertEqual(base64.b64decode(data["ANTHROPIC_API_KEY"]), b'a "key": {{ with }} marks')
        self.assertNotIn("{{ with }}", json.dumps(EVERYTHING.objects))

    def test_existing_secrets_are_used_in_place(self) -> None:
        self.assertEqual(EVERYTHING.env("agent")["OPENAI_API_KEY"]["secretKeyRef"], {"name": "models", "key": "openai"})
        self.assertNotIn("EVERTURN_TOKEN", EVERYTHING.all("Secret")["given-credentials"]["data"])
        self.assertEqual(EXTERNAL.all("Secret"), {})
        token = EXTERNAL.env("gateway")["EVERTURN_TOKEN"]["secretKeyRef"]
        self.assertEqual(token, {"name": "mine", "key": "EVERTURN_TOKEN", "optional": False})


class Isolation(unittest.TestCase):
    def test_every_pod_is_restricted_and_read_only(self) -> None:
        locked = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
        for release in RELEASES:
            for pod in (release.pods() | release.job_pods()).values():
                for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
                    self.assertEqual(container["securityContext"], locked)
                self.assertIs(pod["spec"]["securityContext"]["runAsNonRoot"], True)
                self.assertEqual(pod["spec"]["securityContext"]["seccompProfile"], {"type": "RuntimeDefault"})

    def test_each_selector_picks_its_own_pods(self) -> None:
        jobs = set(EVERYTHING.job_pods())
        for name, policy in EVERYTHING.all("NetworkPolicy").items():
            self.assertEqual(EVERYTHING.selected(policy["spec"]["podSelector"]["matchLabels"]), {name} - jobs)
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

    def test_brokers_share_no_node_unless_that_is_allowed(self) -> None:
        field = "requiredDuringSchedulingIgnoredDuringExecution"
        by_zone = Release(f"nats.affinity.podAntiAffinity.{field}[0].topologyKey=zone")
        own, apart = by_zone.pods()["nats"]["spec"]["affinity"]["podAntiAffinity"][field]
        self.assertEqual((own["topologyKey"], apart["topologyKey"]), ("zone", "kubernetes.io/hostname"))
        self.assertEqual(DEFAULT.selected(apart["labelSelector"]["matchLabels"]), {"nats"})
        self.assertEqual(DEFAULT.pods()["nats"]["spec"]["affinity"], {"podAntiAffinity": {field: [apart]}})
        self.assertNotIn("affinity", Release("nats.shareNodes=true").pods()["nats"]["spec"])

    def test_go_leaves_room_under_the_memory_limit(self) -> None:
        self.assertEqual(DEFAULT.env("nats")["GOMEMLIMIT"], "1740MiB")
        for limit, expected in {"1.5G": "1215MiB", "1073741824": "870MiB", "null": None}.items():
            self.assertEqual(Release(f"nats.resources.limits.memory={limit}").env("nats").get("GOMEMLIMIT"), expected)

    def test_with_tls_clients_get_the_authority_but_not_the_key(self) -> None:
        env = EVERYTHING.env("agent")
        self.assertEqual({url.partition(":")[0] for url in env["EVERTURN_NATS_URL"].split(",")}, {"tls"})
        self.assertEqual(env["EVERTURN_NATS_CA"], "/etc/everturn/nats/ca.crt")
        files = {"secretName": "brokers-tls", "items": [{"key": "ca.crt", "path": "ca.crt"}]}
        self.assertIn({"name": "nats-files", "secret": files}, EVERYTHING.pods()["agent"]["spec"]["volumes"])
        config = EVERYTHING.all("ConfigMap")["nats"]["data"]["everturn-nats-0.conf"]
        self.assertIn("ca_file", config.partition("cluster {")[2])
        self.assertIs(EVERYTHING.pods()["nats"]["spec"]["shareProcessNamespace"], True)

    def test_its_exporter_is_scraped_as_a_job_of_its_own(self) -> None:
        [port] = EVERYTHING.pods()["nats"]["spec"]["containers"][-1]["ports"]
        service, monitor = EVERYTHING.all("Service")["nats-metrics"], EVERYTHING.spec("ServiceMonitor", "nats-metrics")
        self.assertEqual(service["spec"]["ports"], [{"name": monitor["endpoints"][0]["port"], "port": port["containerPort"]}])
        self.assertEqual(EVERYTHING.selected(service["spec"]["selector"]), {"nats"})
        self.assertLessEqual(monitor["selector"]["matchLabels"].items(), service["metadata"]["labels"].items())
        self.assertEqual(service["metadata"]["labels"][monitor["jobLabel"]], "everturn-nats")
        opened = [rule["ports"] for rule in EVERYTHING.spec("NetworkPolicy", "nats")["ingress"]]
        self.assertIn([{"port": port["containerPort"]}], opened)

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
            selectors = re.findall(r"\b(?:everturn_\w+|kube_\w+|up)\b(\{.*?\})?", rule["expr"])
            scopes = ('{job="everturn",namespace="agents"', '{cronjob="everturn-erasures",namespace="agents"')
            self.assertEqual({each.startswith(scopes) for each in selectors}, {True})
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

    def test_each_panel_has_an_id_of_its_own(self) -> None:
        ids = [panel["id"] for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]]
        self.assertCountEqual(ids, set(ids))


class Compose(unittest.TestCase):
    def test_it_has_every_service_with_the_charts_credentials(self) -> None:
        [compose] = parse(run("yq", "--yaml-fix-merge-anchor-to-spec", "explode(.)", ROOT / "deploy/compose.yaml"))
        [values] = parse((CHART / "values.yaml").read_text())
        credentials = {each for name in SERVICES for each in values[name].get("credentials", [])}
        for name in SERVICES:
            given = credentials & set(compose["services"][name]["environment"])
            self.assertEqual(given, set(values[name].get("credentials", [])), name)

    def test_every_container_is_limited_and_every_service_is_checked_and_may_drain(self) -> None:
        [compose] = parse(run("yq", "--yaml-fix-merge-anchor-to-spec", "explode(.)", ROOT / "deploy/compose.yaml"))
        for name, service in compose["services"].items():
            self.assertIn("mem_limit", service, name)
        for name in SERVICES:
            service = compose["services"][name]
            self.assertEqual(service["healthcheck"]["test"], ["CMD", "/everturn", "--probe"])
            drain = int(service["environment"]["EVERTURN_DRAIN_SECONDS"])
            self.assertGreaterEqual(drain, int(DEFAULT.env(name)["EVERTURN_DRAIN_SECONDS"]))
            self.assertEqual(service["stop_grace_period"], f"{drain + 10}s")
