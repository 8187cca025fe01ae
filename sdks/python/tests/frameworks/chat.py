"""One conversation with an agent, as a test drives it."""

import secrets

from everturn.testing import wait_until

WAIT_SECONDS = 60


class Chat:
    def __init__(self, project, agent):
        self.project, self.client, self.agent = project, project.client, agent
        self.id = secrets.token_hex(6)
        self._earlier_effects = len(project.effects)

    @property
    def effects(self):
        return self.project.effects[self._earlier_effects :]

    @property
    def calls(self):
        return [(call["tool"], call["status"]) for call in self.client.calls(self.id)]

    def send(self, text, **fields):
        self.turn = self.client.send(self.id, text, **{"agent": self.agent, **fields})["id"]

    def wait(self):
        return self.client.wait(self.id, self.turn, timeout=WAIT_SECONDS)

    def reply(self):
        turn = self.wait()
        assert turn["status"] == "succeeded", turn
        return turn["text"]

    def ask(self, text, **fields):
        self.send(text, **fields)
        return self.reply()

    def approval(self, *, parked=True):
        """Returns the approval that the turn waits for, once no worker holds the turn, so that a replay must follow."""

        def pending():
            turn = self.client.turn(self.id, self.turn)
            assert turn["status"] not in ("succeeded", "failed"), turn
            approvals = (call.get("approval") or {} for call in self.client.calls(self.id))
            return next((each.get("id") for each in approvals if each.get("status") == "pending"), None)

        approval = wait_until(pending)
        if parked:
            wait_until(self.is_parked)
        return approval

    def is_parked(self):
        return not any(worker["running"] for worker in self.client.request("GET", "workers")["workers"])
