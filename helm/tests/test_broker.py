"""The bundled broker's configuration, as the real nats-server reads it."""

import contextlib
import json
import re
import socket
import ssl
import subprocess
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from rendering import Release, run

# A broker reads this as a number, unless it is quoted.
PASSWORD = "1e3"


def environment(release: Release, pod: str) -> dict[str, str]:
    """Resolves a pod's variables as a kubelet does, with one password for every Secret."""
    resolved: dict[str, str] = {}
    for name, value in release.env(pod).items():
        is_text = isinstance(value, str)
        resolved[name] = re.sub(r"\$\((\w+)\)", lambda found: resolved[found[1]], value) if is_text else PASSWORD
    return resolved | {"DISK_KEY": "a-key-for-the-disk"}


class Broker(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        certificate, key = self.folder / "tls.crt", self.folder / "tls.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
        names = "subjectAltName=DNS:everturn-nats-0"
        run("openssl", *request.split(), "-addext", names, "-out", certificate, "-keyout", key)
        (self.folder / "ca.crt").symlink_to(certificate)

    def command(self, release: Release, config: str) -> list[str]:
        """Returns the command for a configuration, with its folders and ports moved to ones of this test."""
        config = re.sub(r'"(/etc/nats-tls|/run/nats|/data)', f'"{self.folder}', config)
        file = self.folder / "nats.conf"
        file.write_text(re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:-1", config))
        variables = [f"{name}={value}" for name, value in environment(release, "nats").items()]
        return ["env", *variables, "nats-server", "--config", str(file)]

    @contextlib.contextmanager
    def running(self, release: Release) -> Iterator[int]:
        [config] = release.all("ConfigMap")["nats"]["data"].values()
        with subprocess.Popen(self.command(release, config), stderr=subprocess.PIPE, text=True) as broker:
            try:
                assert broker.stderr
                port = 0
                for line in broker.stderr:
                    if "Listening for client connections" in line:
                        port = int(line.rpartition(":")[2])
                    if "Server is ready" in line:
                        break
                self.assertTrue(port, "the broker did not start")
                yield port
            finally:
                broker.kill()

    def ask(self, port: int, credentials: dict[str, str], subject: str) -> str:
        """Makes one request over TLS, and returns the answer or the refusal."""
        trust = ssl.create_default_context(cafile=self.folder / "ca.crt")
        with socket.create_connection(("127.0.0.1", port), timeout=120) as plain:
            with plain.makefile() as greeting:
                self.assertIn('"tls_required":true', greeting.readline())
            with trust.wrap_socket(plain, server_hostname="everturn-nats-0") as tls, tls.makefile() as answers:
                options = json.dumps(credentials | {"verbose": False, "headers": True, "no_responders": True})
                tls.sendall(f"CONNECT {options}\r\nSUB answer 1\r\nPUB {subject} answer 0\r\n\r\n".encode())
                return next(line for line in answers if line.startswith(("-ERR", "{", "NATS/1.0 503")))

    def test_every_configuration_is_valid(self) -> None:
        for release in [Release(), Release("nats.replicas=1"), Release(values="everything.yaml")]:
            for config in release.all("ConfigMap")["nats"]["data"].values():
                run(*self.command(release, config), "-t")

    def test_with_a_system_account_services_keep_their_account_and_strangers_get_none(self) -> None:
        release = Release(
            "nats.replicas=1,nats.systemAccount.enabled=true,nats.tls.enabled=true,nats.tls.secretName=tls",
            "nats.storage.size=100Mi,journal.storageMiB=8",
        )
        url = urlsplit(environment(release, "agent")["EVERTURN_NATS_URL"])
        service = {"user": url.username or "", "pass": url.password or "", "auth_token": PASSWORD}
        system = {"user": "system", "pass": PASSWORD}
        with self.running(release) as port:
            self.assertEqual(json.loads(self.ask(port, service, "$JS.API.INFO"))["streams"], 0)
            self.assertEqual(json.loads(self.ask(port, service, "$SYS.REQ.USER.INFO"))["data"]["account"], "$G")
            varz = json.loads(self.ask(port, system, "$SYS.REQ.SERVER.PING.VARZ"))["data"]
            self.assertIs(varz["jetstream"]["config"]["sync_always"], True)
            # Under another name, a cluster that gains the account would forget its streams.
            self.assertEqual(varz["system_account"], "$SYS")
            self.assertIn("503", self.ask(port, service, "$SYS.REQ.SERVER.PING.VARZ"))
            for stranger in [{}, {"user": "everturn", "pass": "another"}]:
                self.assertIn("Authorization Violation", self.ask(port, stranger, "$JS.API.INFO"))
