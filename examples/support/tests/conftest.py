"""Starts the example by its one command, and plays its customers and its staff."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import everturn
import httpx
import pytest

RUN = Path(__file__).parent.parent / "run"
WAIT_SECONDS = 60


def until(find):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, "The wait ran out."
        time.sleep(0.05)
    return found


@contextmanager
def running(folder):
    # With a data home of its own, it does not become the `dev` that your commands find.
    env = os.environ | {"EVERTURN_MODEL": "demo", "XDG_DATA_HOME": str(folder)}
    command = [RUN, "--port", "0", "--data", folder]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = {}
            for line in process.stdout:
                if "Ctrl-C" in line:
                    break
                name, _, value = line.partition(":")
                printed[name] = value.strip()
            assert "The shop" in printed, "The example did not start."
            gateway = printed["The console"].partition("/console")[0]
            with everturn.Client(gateway, (folder / "everturn/token").read_text(), "default") as staff:
                yield SimpleNamespace(site=printed["The shop"], gateway=gateway, staff=staff)
        finally:
            process.send_signal(signal.SIGINT)
        # The output ends only when the worker and the site, which share it, have ended too.
        process.communicate(timeout=WAIT_SECONDS)
    assert process.returncode == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(gateway)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    with running(tmp_path_factory.mktemp("support")) as example:
        yield example


class Customer:
    """Does what a browser does: signs in, fetches a token, and talks to the gateway with it."""

    def __init__(self, example, browser, tenant, user):
        self.browser = browser
        self.page = browser.post("/sign-in", data={"tenant": tenant, "user": user}).raise_for_status().text
        self.chat = everturn.Client(example.gateway, browser.get("/chat-token").json()["token"], "default")
        self.conversation = str(uuid.uuid4())

    def send(self, text):
        return self.chat.send(self.conversation, text)

    def wait(self, turn):
        return self.chat.wait(self.conversation, turn["id"], timeout=WAIT_SECONDS)

    def say(self, text):
        return self.chat.ask(self.conversation, text, timeout=WAIT_SECONDS)["text"]


@pytest.fixture
def sign_in(example):
    with ExitStack() as stack:

        def sign_in(tenant, user="customer-1"):
            browser = stack.enter_context(httpx.Client(base_url=example.site, follow_redirects=True))
            customer = Customer(example, browser, tenant, user)
            stack.enter_context(customer.chat)
            return customer

        yield sign_in
