"""Follows the tutorial and the README with their own programs and commands, and a scripted model."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import scripted_model
from scripted_model import ScriptedModel, call, results, text_of

from everturn import Client
from everturn.testing import Dev, wait_until

ROOT = Path(__file__).parents[4]

# These words of the tutorial's output differ from run to run.
IDS = {"4711", "http://127.0.0.1:7420,", "3f9c2a71d0b4.", "9", "9.YW5u"}

# The model's responses to each message. It tries Bob's charge again, as a careless real one would.
RESPONSES = {
    "Charge Ann 10 dollars.": [
        {"calls": [call("charge", customer="Ann", dollars=10)]},
        {"say": "I have charged Ann 10 dollars."},
    ],
    "Charge Bob 20 dollars.": [
        {"calls": [call("charge", customer="Bob", dollars=20)]},
        {"calls": [call("charge", customer="Bob", dollars=20)]},
        {"say": "I could not confirm that the charge went through. Please check with the bank."},
    ],
    "Refund Ann 5 dollars.": [
        {"calls": [call("refund", customer="Ann", dollars=5)]},
        {"say": "I have refunded Ann 5 dollars."},
    ],
    "How many dollars did Ann get?": [{"say": "Ann got 5 dollars.", "hold": True}],
}


def find_responses(messages):
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    text = text_of(messages[last])
    position = sum(message["role"] == "assistant" for message in messages[last:])
    return {"id": text, "script": RESPONSES[text]}, position


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Returns each command of the page's `console` blocks, with the output that the page shows for it."""
    parts = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return [tuple(part.split("\n", 1)) for part in parts]


def edit(path, diff):
    lines = diff.splitlines()
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != other) for other in "+-")
    assert path.read_text().count(old) == 1, diff
    path.write_text(path.read_text().replace(old, new))


class Command:
    """A running command, and what the page says that it prints."""

    def __init__(self, line, shown, folder, env, log):
        self.shown, self.log = shown, log
        program, *arguments = shlex.split(line)
        everturn = os.path.abspath(shutil.which(os.environ.get("EVERTURN_BIN") or "everturn"))
        program = {"python": sys.executable, "everturn": everturn}.get(program, program)
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [program, *arguments],
                cwd=folder,
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

    def find(self, pattern):
        def search():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.log.read_text(), re.MULTILINE)
            assert found or not ended, f"It ended without printing {pattern!r}."
            return found

        return wait_until(search, timeout=120)

    def shows(self, text=None):
        """Waits for each line in any spacing, and with any word in place of an id."""
        for line in (self.shown if text is None else text).splitlines():
            words = [r"\S+" if word in IDS else re.escape(word) for word in line.split()]
            self.find(" +".join(words))
        return self

    def type(self, text):
        os.write(self.process.stdin.fileno(), text.encode())

    def ends(self):
        assert self.process.wait(120) == 0
        return self.log.read_text()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        self.ends()


class Reader:
    """Works in an empty folder, where programs find `everturn dev` by themselves."""

    def __init__(self, folder, model, dev):
        self.folder, self.model, self.dev = folder, model, dev
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("EVERTURN_")}
        self.env |= {"XDG_DATA_HOME": str(dev.folder), "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
        self.env |= {"PYTHONUNBUFFERED": "1"}
        self.started = []

    def run(self, line, shown=""):
        log = self.folder / f"{len(self.started)}.log"
        self.started.append(Command(line, shown, self.folder, self.env, log))
        return self.started[-1]

    def wait_for_inbox(self, items):
        """The inboxes are filled a moment after a chat has shown the call, and a command lists them only once."""
        with Client(self.dev.url, self.dev.token, "default") as client:
            wait_until(lambda: list(items(client)))

    def requests(self, text):
        return [request for id, _, request in self.model.seen if id == text]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.setattr(scripted_model, "find_script", find_responses)
    (folder := tmp_path / "billing").mkdir()
    with ScriptedModel() as model, Dev(tmp_path) as dev:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        yield (reader := Reader(folder, model, dev))
        for command in reader.started:
            command.process.kill()
            command.process.communicate()
            print(command.process.args, command.log.read_text(), sep="\n")
        model.shutdown()


def test_the_tutorial_does_what_it_says(reader):
    page = "docs/tutorial.md"
    program, client = blocks(page, "python")
    capability, serving, refund = blocks(page, "diff")
    after_the_kill, second_charge, after_the_approval = blocks(page, "text")
    remaining = commands(page)
    billing, ledger = reader.folder / "billing.py", reader.folder / "ledger.txt"

    def run_next(**ids):
        line, shown = remaining.pop(0)
        return reader.run(" ".join(ids.get(word, word) for word in line.split()), shown)

    billing.write_text(program)
    ordinary = run_next()
    ordinary.type("\n")
    ordinary.shows().ends()

    edit(billing, capability)
    edit(billing, serving)
    worker = run_next().shows()
    chat = run_next().shows()
    assert int(worker.find(r"kill -9 (\d+)\n")[1]) == worker.process.pid
    worker.process.kill()
    worker = reader.run("python billing.py")
    chat.shows(second_charge).type("n\n")
    chat.shows(after_the_kill).ends()
    printed = run_next()
    assert printed.ends() == printed.shown
    _, second, _ = reader.requests("Charge Bob 20 dollars.")
    assert "unknown" in results(second)[0]
    reader.wait_for_inbox(Client.uncertain_calls)
    uncertain = run_next().shows().find(r"^bob\D+(\d+)")[1]
    run_next(**{"9": uncertain}).shows().ends()

    edit(billing, refund)
    worker.interrupt()
    worker = reader.run("python billing.py")
    chat = run_next().shows()
    worker.interrupt()
    reader.dev._process.kill()
    reader.dev.stop()
    reader.dev.start()
    reader.wait_for_inbox(Client.approvals)
    approval = run_next().shows().find(r"^(\S+) +ann")[1]
    run_next(**{"9.YW5u": approval}).shows().ends()
    assert "refund" not in ledger.read_text()
    reader.run("python billing.py")
    chat.shows(after_the_approval).ends()
    assert ledger.read_text() == printed.shown + "refund Ann 5\n"

    (reader.folder / "ask.py").write_text(client)
    asking = run_next()
    # The model holds back the rest of its answer until the first letters have reached the reader.
    asking.find(r"^Ann\Z")
    reader.model.release.set()
    assert asking.ends() == asking.shown
    [request] = reader.requests("How many dollars did Ann get?")
    assert results(request) == ["Refunded Ann 5 dollars."]
    assert not remaining


def test_the_readmes_agent_waits_for_approval_and_charges_once_though_it_is_killed(reader):
    [program] = blocks("README.md", "python")
    (reader.folder / "billing.py").write_text(program)
    (reader.folder / "bank.py").write_text(
        "import os\n"
        "def charge(customer, dollars):\n"
        "    print('charged', customer, dollars, flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    first = reader.run("python billing.py").shows("Serving billing")
    chat = reader.run('everturn chat --agent billing "Charge Ann 10 dollars."').shows("Approve charge")
    assert "charged" not in first.log.read_text()
    chat.type("y\n")
    assert first.shows("charged Ann 10").process.wait(120) == -signal.SIGKILL
    second = reader.run("python billing.py")
    chat.shows("[charge: uncertain]").ends()
    assert "charged" not in second.log.read_text()
    _, after_the_kill = reader.requests("Charge Ann 10 dollars.")
    assert "unknown" in results(after_the_kill)[0]
