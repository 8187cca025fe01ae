//! Tests that each judge can fail: one defect is planted in sound evidence, and exactly the right violations must be
//! reported.

use everturn_contracts::turns::Status;
use everturn_fakes::Payment;
use everturn_journal::Flaw;
use serde_json::{Value, json};

use super::judge;
use crate::campaign::evidence::{
    DECIDED, Event, Evidence, MESSAGE, RELEASED, REQUESTED, RUN_ENDED, SETTLED, STARTED, Thread, Turn,
};
use crate::campaign::load::{Ack, Reading};
use crate::campaign::searches::Search;
use crate::campaign::vendors::ModelCall;

const NOTES: &str = "app/notes/0";
const ORDER: &str = "app/orders/0";
const CODE: &str = "conversations/code";
const CHAT: &str = "conversations/0";
const USER: &str = "user-0";

fn store(evidence: &mut Evidence, stream: &str, author: &str, kind: &str, payload: Value) -> u64 {
    let events = evidence.streams.entry(stream.to_owned()).or_default();
    let offset = events.len() as u64 + 1;
    let (key, author) = (Some(format!("key-{offset}")), json!({"kind": author}));
    events.push(Event { offset, kind: kind.to_owned(), payload, key, author });
    evidence.verification.events += 1;
    offset
}

fn send(evidence: &mut Evidence, stream: &str, kind: &str, payload: Value) -> u64 {
    let offset = store(evidence, stream, "client", kind, payload.clone());
    evidence.told.acks.push(Ack { stream: stream.to_owned(), offset, key: format!("key-{offset}"), payload });
    offset
}

fn request_refund(evidence: &mut Evidence, cents: u32) -> u64 {
    ask_for_refund(evidence, cents);
    call(evidence, cents)
}

fn ask_for_refund(evidence: &mut Evidence, cents: u32) {
    send(evidence, ORDER, MESSAGE, json!({"text": format!("refund {cents}")}));
}

fn call(evidence: &mut Evidence, cents: u32) -> u64 {
    store(
        evidence,
        ORDER,
        "processor",
        REQUESTED,
        json!({"arguments": {"cents": cents}, "approval": {"reason": "tool"}}),
    )
}

fn refund(evidence: &mut Evidence, cents: u32, outcome: Value) {
    let request = request_refund(evidence, cents);
    store(evidence, ORDER, "processor", SETTLED, json!({"request": request, "outcome": outcome}));
}

fn pay(evidence: &mut Evidence, cents: u32) {
    evidence.payments.push(Payment { cents, receipt: format!("receipt-{cents}") });
}

fn fault(kind: &str) -> Value {
    json!({kind: {"code": "some_code", "message": "some message"}})
}

fn sound() -> Evidence {
    let mut evidence = Evidence::default();
    for number in 0..10 {
        send(&mut evidence, NOTES, "note", json!({"number": number}));
        refund(&mut evidence, number, json!({"succeeded": {"text": format!("receipt-{number}")}}));
        pay(&mut evidence, number);

        let (prompt, text) = (format!("message {number}"), format!("reply {number}"));
        let id = send(&mut evidence, CHAT, "message", json!({"text": prompt})).to_string();
        evidence.model_calls.push(ModelCall { prompt, reply: text.clone() });
        let turn = Turn { id: id.clone(), status: Status::Succeeded, text: text.clone() };
        evidence.threads.push(Thread { turns: vec![turn.clone()], posts: vec![text.clone()] });
        evidence.turns.entry(CHAT.to_owned()).or_default().push(turn);
        evidence.told.readings.push(Reading {
            stream: CHAT.to_owned(),
            turn: id,
            text,
            resumptions: 1,
            resets: 0,
        });
    }
    store(&mut evidence, CODE, "service", RELEASED, json!({"reason": "lapsed"}));
    store(&mut evidence, CODE, "service", RUN_ENDED, json!({}));
    evidence.told.retries = 1;
    evidence.told.conversations.insert(USER.to_owned(), [CHAT.to_owned()].into());
    evidence.searches.lists.insert(USER.to_owned(), vec![CHAT.to_owned()]);
    let message = evidence.told.acks.last().unwrap().clone();
    let found = [(CHAT.to_owned(), message.offset.to_string())].into();
    evidence.searches.messages.push(Search { message, found });
    evidence
}

fn charges<T>(plant: impl FnOnce(&mut Evidence) -> T) -> Vec<&'static str> {
    let mut evidence = sound();
    plant(&mut evidence);
    judge(&evidence, 1).into_iter().filter(|(_, cases)| !cases.is_empty()).map(|(charge, _)| charge).collect()
}

fn notes(evidence: &mut Evidence) -> &mut Vec<Event> {
    evidence.streams.get_mut(NOTES).unwrap()
}

fn turns(evidence: &mut Evidence) -> &mut Vec<Turn> {
    evidence.turns.get_mut(CHAT).unwrap()
}

#[test]
fn sound_evidence_passes_with_uncertain_refunds_whether_paid_or_not() {
    let found = charges(|evidence| {
        refund(evidence, 98, fault("uncertain"));
        refund(evidence, 99, fault("uncertain"));
        pay(evidence, 99);
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn an_event_that_is_missing_changed_or_elsewhere_is_lost() {
    let lost = ["acknowledged events lost"];
    assert_eq!(charges(|evidence| notes(evidence).pop()), lost);
    assert_eq!(charges(|evidence| notes(evidence)[0].payload = json!({"number": 77})), lost);
    assert_eq!(charges(|evidence| evidence.told.acks[0].offset = 2), lost);
}

#[test]
fn an_event_that_is_stored_again_under_any_key_is_doubled() {
    assert_eq!(
        charges(|evidence| store(evidence, NOTES, "client", "note", json!({"number": 3}))),
        ["events doubled"]
    );
}

#[test]
fn a_skipped_offset_is_a_gap() {
    let found = charges(|evidence| {
        store(evidence, NOTES, "processor", "note", json!({}));
        notes(evidence)[10].offset += 1;
    });
    assert_eq!(found, ["gaps in offsets"]);
}

#[test]
fn a_verification_fails_by_a_flaw_an_open_obligation_or_events_left_unchecked() {
    let flaw = Flaw { stream: NOTES.to_owned(), offset: 1, problem: "the epoch falls".to_owned() };
    let flawed = ["flaws found by verify"];
    assert_eq!(charges(|evidence| evidence.verification.flaws.push(flaw)), flawed);
    assert_eq!(charges(|evidence| evidence.verification.open_obligations = 1), flawed);
    assert_eq!(charges(|evidence| evidence.verification.events -= 1), flawed);
}

#[test]
fn a_second_payment_or_request_is_caught_even_behind_an_uncertain_outcome() {
    let twice = ["dangerous effects twice"];
    let found = charges(|evidence| {
        refund(evidence, 99, fault("uncertain"));
        pay(evidence, 99);
        pay(evidence, 99);
    });
    assert_eq!(found, twice);
    assert_eq!(charges(|evidence| call(evidence, 3)), twice);
}

#[test]
fn a_call_may_start_only_if_its_first_verdict_approves() {
    for (verdicts, charged) in [(&["approve", "reject"][..], 0), (&["reject", "approve"], 1), (&[], 1)] {
        let found = charges(|evidence| {
            for verdict in verdicts {
                store(evidence, ORDER, "service", DECIDED, json!({"call": 2, "verdict": verdict}));
            }
            store(evidence, ORDER, "processor", STARTED, json!({"request": 2}));
        });
        assert_eq!(found, ["calls made without approval"][..charged]);
    }
}

#[test]
fn an_outcome_must_agree_with_what_the_bank_did() {
    let contradicted = ["refunds that the bank contradicts"];
    assert_eq!(charges(|evidence| evidence.payments.pop()), contradicted);
    assert_eq!(charges(|evidence| evidence.payments[0].receipt.push('x')), contradicted);
    assert_eq!(charges(|evidence| pay(evidence, 99)), contradicted);
    let found = charges(|evidence| {
        refund(evidence, 99, fault("failed"));
        pay(evidence, 99);
    });
    assert_eq!(found, contradicted);
}

#[test]
fn a_refund_that_was_never_requested_or_never_settled_is_open() {
    assert_eq!(charges(|evidence| ask_for_refund(evidence, 99)), ["refunds left open"]);
    assert_eq!(charges(|evidence| request_refund(evidence, 99)), ["refunds left open"]);
}

#[test]
fn a_running_turn_or_a_message_with_no_turn_is_open() {
    assert_eq!(charges(|evidence| turns(evidence)[0].status = Status::Running), ["turns left open"]);
    assert_eq!(
        charges(|evidence| send(evidence, CHAT, "message", json!({"text": "hello?"}))),
        ["turns left open"]
    );
}

#[test]
fn a_reply_must_be_one_that_the_model_gave_to_that_message() {
    let invented = ["replies that the model never gave"];
    assert_eq!(charges(|evidence| evidence.model_calls[0].reply.push('x')), invented);
    assert_eq!(charges(|evidence| evidence.model_calls[0].prompt.push('x')), invented);
}

#[test]
fn a_mention_needs_one_turn_and_the_whole_of_its_reply() {
    let unanswered = ["mentions without exactly one turn and its reply"];
    assert_eq!(charges(|evidence| evidence.threads[0].posts[0].pop()), unanswered);
    assert_eq!(charges(|evidence| evidence.threads[0].turns.extend_from_within(..)), unanswered);
}

#[test]
fn a_reader_that_missed_text_is_caught() {
    assert_eq!(charges(|evidence| evidence.told.readings[0].text.pop()), ["readers with the wrong text"]);
}

#[test]
fn a_message_that_is_not_found_and_a_list_with_too_few_or_too_many_are_charged() {
    let missed = charges(|evidence| evidence.searches.messages[0].message.offset -= 1);
    assert_eq!(missed, ["messages that a search misses"]);
    for listed in [&[][..], &[CHAT, CHAT], &[CHAT, CODE]] {
        let listed = listed.iter().map(ToString::to_string).collect();
        let wrong = charges(|evidence| evidence.searches.lists.insert(USER.to_owned(), listed));
        assert_eq!(wrong, ["users with a wrong list"]);
    }
}

#[test]
fn a_wrong_answer_to_a_client_is_charged() {
    assert_eq!(
        charges(|evidence| evidence.told.wrong_answers.push("404".to_owned())),
        ["wrong answers to clients"]
    );
}

#[test]
fn a_load_that_did_little_or_mostly_failed_proves_nothing() {
    let short = ["shortfalls of the load"];
    assert_eq!(charges(|evidence| *evidence = Evidence::default()), short);
    assert_eq!(charges(|evidence| evidence.told.retries = 0), short);
    assert_eq!(charges(|evidence| evidence.streams.remove(CODE)), short);
    assert_eq!(
        charges(|evidence| turns(evidence)[..2].iter_mut().for_each(|turn| turn.status = Status::Failed)),
        short
    );
    assert_eq!(
        charges(|evidence| (20..40).for_each(|cents| refund(evidence, cents, fault("uncertain")))),
        short
    );
}
