"""Calls the tools as plain functions, for the cases that only a crash or a race brings about."""

import everturn
import pytest

import shop
import worker

CUSTOMER = everturn.Principal(user="customer-1", tenant="acme")


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    shop.create()


def call(key):
    return everturn.Context(principal=CUSTOMER, idempotency_key=key)


def test_a_refund_that_is_repeated_after_a_crash_pays_once():
    for _ in range(2):
        assert not worker.needs_approval("A-17", 4000, call("first"))
        assert worker.refund("A-17", 4000, call("first")).refunded_cents == 4000


def test_two_refunds_at_once_cannot_pass_the_limit_without_approval():
    assert not worker.needs_approval("A-17", 4000, call("second"))
    worker.refund("A-17", 4000, call("first"))
    with pytest.raises(shop.Refused, match="needs approval"):
        worker.refund("A-17", 4000, call("second"))


def test_a_conversation_with_no_customer_sees_no_orders():
    with pytest.raises(shop.Refused, match="Nobody is signed in"):
        worker.list_orders(everturn.Context())
