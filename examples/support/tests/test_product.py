"""Drives the running example through the site's and Everturn's HTTP APIs, with the demo model."""

import re

import everturn
import httpx
import pytest
from conftest import WAIT_SECONDS, until


def at_billing(customer):
    customer.say("call transfer_to_billing {}")
    return customer


def refund(order, cents):
    return f'call refund {{"order": "{order}", "cents": {cents}}}'


def test_only_a_signed_in_customer_gets_a_token_and_the_widget(example, sign_in):
    assert httpx.get(f"{example.site}/chat-token").status_code == 401
    assert httpx.post(f"{example.site}/sign-in", data={"tenant": "x", "user": "y"}).status_code == 400
    customer = sign_in("acme")
    script = re.search(r'<script src="(.*?)"', customer.page)[1]
    assert "everturn-chat" in httpx.get(script).raise_for_status().text
    preflight = {"Origin": example.site, "Access-Control-Request-Method": "GET"}
    allowed = httpx.options(f"{example.gateway}/v1/projects/default/conversations", headers=preflight)
    assert allowed.headers["Access-Control-Allow-Origin"] == example.site
    customer.browser.post("/sign-out")
    assert customer.browser.get("/chat-token").status_code == 401


def test_tenants_with_the_same_ids_keep_their_orders_and_chats_apart(sign_in):
    acme, globex = sign_in("acme"), sign_in("globex")
    at_acme, at_globex = acme.say("call list_orders {}"), globex.say("call list_orders {}")
    assert "Cordless drill" in at_acme and "Watering can" not in at_acme and "Claw hammer" not in at_acme
    assert "Watering can" in at_globex and "Cordless drill" not in at_globex
    assert "has no order A-18" in at_billing(globex).say(refund("A-18", 100))
    until(lambda: acme.conversation in [each["id"] for each in acme.chat.conversations()])
    with pytest.raises(everturn.NotFound):
        list(globex.chat.messages(acme.conversation))


def test_triage_searches_the_handbook(example, sign_in):
    until(lambda: list(example.staff.search("postage", folder="handbook")))
    assert "within 30 days" in sign_in("acme").say('call search {"query": "postage"}')


def test_memory_lasts_into_the_next_conversation_and_is_one_customers(example, sign_in):
    sign_in("acme").say('call remember {"text": "Leave parcels at the back door."}')
    assert "back door" in sign_in("acme").say("call read_memory {}")
    assert example.staff.memory("customer-1", tenant="globex")["files"] == []


def test_a_question_waits_for_the_customers_choice(sign_in):
    customer = sign_in("acme")
    turn = customer.wait(customer.send('call ask_user {"question": "Which order?", "choices": ["A-17", "A-18"]}'))
    assert turn["waiting_for"][0]["choices"] == ["A-17", "A-18"]
    assert re.search("ask_user answered.*A-18", customer.say("A-18"))


def test_billing_pays_a_small_refund_and_staff_decide_on_more(example, sign_in):
    customer = at_billing(sign_in("acme"))
    assert re.search(r'"refunded_cents": ?4000', customer.say(refund("A-17", 4000)))
    assert "Only 8900 cents" in customer.say(refund("A-17", 9000))

    def ask_for_more():
        turn = customer.send(refund("A-17", 2000))
        return turn, until(lambda: list(example.staff.approvals(conversation=customer.conversation)))[0]["id"]

    turn, approval = ask_for_more()
    with pytest.raises(everturn.ApiError):
        customer.chat.approve(approval)
    example.staff.reject(approval, comment="Send it back first.")
    assert "Send it back first." in customer.wait(turn)["text"]
    until(lambda: not list(example.staff.approvals(conversation=customer.conversation)))

    turn, approval = ask_for_more()
    example.staff.approve(approval, arguments={"order": "A-17", "cents": 1500})
    assert customer.wait(turn)["agent"] == "billing"
    assert "$55.00" in customer.browser.get("/").text
    assert "$55.00" not in sign_in("globex").page


def test_an_export_reports_progress_and_only_its_owner_gets_the_file(sign_in):
    customer = at_billing(sign_in("acme"))
    position = customer.chat.latest_messages(customer.conversation)["position"]
    turn, reports = customer.send("call export_orders {}"), []
    for event in customer.chat.follow(customer.conversation, after=position, timeout=WAIT_SECONDS):
        if event.type == "call" and "progress" in event.data:
            reports.append(event.data["progress"]["message"])
        if event.type == "message" and "call" in event.data:
            link = event.data["call"]["result"]
            break
    assert reports and all(report.startswith("Exporting order A-") for report in reports)
    assert "/exports/" not in customer.wait(turn)["text"]
    rows = customer.browser.get(link).text.splitlines()
    assert [row.split(",")[0] for row in rows] == ["id", "A-17", "A-18", "A-19"]
    assert sign_in("globex").browser.get(link).status_code == 404
    assert httpx.get(link).status_code == 401


def test_neither_agent_sees_a_card_number(sign_in):
    for customer in sign_in("acme"), at_billing(sign_in("acme")):
        turn = customer.wait(customer.send('call ask_user {"question": "Is 4242 4242 4242 4242 yours?"}'))
        assert turn["waiting_for"][0]["question"] == "Is [card number] yours?"


def test_a_person_takes_over_and_hands_back(example, sign_in):
    customer = sign_in("acme")
    customer.say("call read_memory {}")
    example.staff.pause(customer.conversation)
    turn = customer.send("Is anybody there?")
    example.staff.reply(customer.conversation, "Yes, I am here.", name="Customer care")
    assert customer.wait(turn)["text"] == "Yes, I am here."
    example.staff.resume(customer.conversation)
    assert "Cordless drill" in customer.say("call list_orders {}")


def test_a_tenant_with_no_budget_left_is_refused_and_the_other_is_not(example, sign_in):
    assert example.staff.get("tenants", "globex")["monthly_budget_usd"] == 5
    example.staff.put("tenants", "globex", {"monthly_budget_usd": 0})
    try:
        with pytest.raises(everturn.ApiError) as refusal:
            sign_in("globex").send("Hello")
        assert refusal.value.code == "budget_exceeded"
        assert "Cordless drill" in sign_in("acme").say("call list_orders {}")
    finally:
        example.staff.put("tenants", "globex", {"monthly_budget_usd": 5})
