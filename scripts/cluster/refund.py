"""A refund that needs a person's approval and a sealed secret."""

from typing import Any

from checks import expect, wait_for
from installation import Installation
from vendors import BANK_KEY, RECEIPT, answer_to, request_for


def declare(site: Installation) -> None:
    tool = {
        "kind": "http",
        "url": f"{site.vendors.url}/refund",
        "headers": {"Authorization": "Bearer {{secret:bank}}"},
        "description": "Refunds an order.",
        "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
        "approval": True,
    }
    site.api.call("PUT", "/secrets/bank", {"value": BANK_KEY, "origins": [site.vendors.url]})
    site.api.call("PUT", "/tools/refund", tool)
    site.api.call("PUT", "/agents/support", {"tools": ["refund"]})


def ask(site: Installation, order: int) -> None:
    message = {"text": request_for("refund", order=order), "agent": "support"}
    site.api.call("POST", f"/conversations/order-{order}/messages", message)
    wait_for("an approval", lambda: site.api.list("/approvals?status=pending"))


def approve(site: Installation, order: int) -> None:
    def turn() -> Any:
        return site.api.list(f"/conversations/order-{order}/turns")[0]

    def payments() -> int:
        return site.vendors.refunds.count({"order": order})

    [approval] = site.api.list("/approvals?status=pending")
    expect((turn()["status"], payments()), ("waiting", 0), "before the approval")
    site.api.call("POST", f"/approvals/{approval['id']}", {"verdict": "approve"})
    wait_for("the turn to end", lambda: turn()["status"] not in ("waiting", "running"))
    expect((turn()["status"], turn()["text"]), ("succeeded", answer_to(RECEIPT)), "the refund's turn")
    expect(payments(), 1, "the payments")
