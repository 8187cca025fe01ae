"""A real S3 server beside the cluster, for backups."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from checks import succeeds, wait_for

PORT = 8333
BUCKET = "backups"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "fake-key-id", "AWS_SECRET_ACCESS_KEY": "fake-secret-key"}


class Store:
    """SeaweedFS, with one bucket. It ends with the cluster's PID namespace."""

    def __init__(self) -> None:
        address, state = os.environ["NODE_IP"], Path(os.environ["STATE"])
        self.endpoint = f"http://{address}:{PORT}"
        self.settings = {"AWS_ENDPOINT": self.endpoint, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
        folder = state / "s3"
        folder.mkdir()
        key_id, secret = CREDENTIALS.values()
        identity = {
            "name": "backups",
            "credentials": [{"accessKey": key_id, "secretKey": secret}],
            "actions": ["Admin"],
        }
        (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": folder,
            "ip": address,
            "master.volumeSizeLimitMB": 64,
            "volume.port": 8334,
            "filer.localSocket": folder / "filer.sock",
            "s3.localSocket": folder / "s3.sock",
            "s3.port": PORT,
            "s3.port.iceberg": 0,
            "s3.config": folder / "identities.json",
        }
        with (state / "log/weed.log").open("w") as log:
            command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        wait_for("the S3 server to make a bucket", lambda: succeeds(lambda: self.request("PUT", "")))

    def request(self, method: str, path: str) -> bytes:
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(CREDENTIALS.values())]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"{self.endpoint}/{BUCKET}{path}"
        return subprocess.check_output(["curl", "--silent", "--fail", *signed, "--request", method, url])

    def objects(self) -> dict[str, bytes]:
        keys = ElementTree.fromstring(self.request("GET", "")).iterfind("{*}Contents/{*}Key")
        return {str(key.text): self.request("GET", f"/{key.text}") for key in keys}
