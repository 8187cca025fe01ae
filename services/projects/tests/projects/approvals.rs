use everturn_contracts::{
    account,
    approval::{self, Asked, Decided, Decider, Needed, Reason, Verdict},
    calls::{APPROVAL_EXPIRED, Origin, REJECTED, Resolved, Target, ToolCall, ToolResult},
    conversation::{CancelRequested, Created, Message},
};
use everturn_journal::{Append, NewEvent};
use everturn_projects_contract::inbox::{Inbox, InboxEvent, OpenItems};
use everturn_sdk::{
    Author, Event, Fault, Outcome, Payload, Settled, StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};
use everturn_tools_contract::limits;

use crate::{MINUTE, deploy};

const TURN: u64 = 2;

async fn conversation(sim: &Sim) -> StreamId {
    deploy(sim).await;
    sim.stream("conversations/c")
}

fn gated(sim: &Sim) -> ToolCall {
    ToolCall {
        turns: vec![TURN],
        origin: Origin::Model { request: 3, index: 0 },
        tool: "refund".to_owned(),
        arguments: Payload::default(),
        target: Target::ReadResult,
        principal: None,
        repeatable: false,
        doubted: Vec::new(),
        timeout_seconds: 60,
        approval: Some(Needed {
            reason: Reason::Tool,
            expires_at: sim.now() + 5 * MINUTE,
            user_may_approve: false,
            note: None,
        }),
        handling: Default::default(),
    }
}

fn operator() -> Decider {
    Decider { token: "admin".to_owned(), user: None }
}

fn verdict(call: u64, verdict: Verdict) -> Decided {
    Decided { call, verdict, by: operator(), comment: Some("too much".to_owned()), arguments: None }
}

fn settled(request: u64, outcome: Outcome<ToolResult>) -> Settled<ToolCall> {
    Settled { request, attempt: 0, outcome }
}

fn inbox(inbox: Inbox) -> StreamId {
    inbox.stream("default").unwrap()
}

async fn listed(sim: &Sim, which: Inbox) -> Vec<u64> {
    sim.state::<OpenItems>(&inbox(which)).await.0.values().map(|item| item.call).collect()
}

async fn outcomes(sim: &Sim, stream: &StreamId) -> Vec<(u64, Outcome<ToolResult>)> {
    let settled = sim.events::<Settled<ToolCall>>(stream).await;
    settled.into_iter().map(|it| (it.event.request, it.event.outcome)).collect()
}

#[test]
fn through_any_crash_each_call_is_asked_once_and_ends_as_its_verdict_or_its_timer_says() {
    crash_at_every_step(async |sim| {
        let stream = conversation(sim).await;
        let mut calls = Vec::new();
        for _ in 0..3 {
            calls.push(sim.append(&stream, gated(sim)).await);
        }
        assert_eq!(listed(sim, Inbox::Approvals).await, calls);
        sim.append(&stream, verdict(calls[0], Verdict::Approve)).await;
        sim.append(&stream, verdict(calls[1], Verdict::Reject)).await;
        sim.append(&stream, verdict(calls[0], Verdict::Reject)).await;
        assert_eq!(listed(sim, Inbox::Approvals).await, [calls[2]]);
        sim.advance(6 * MINUTE).await;

        match &outcomes(sim, &stream).await[..] {
            [(second, Outcome::Failed(rejected)), (third, Outcome::Failed(expired))] => {
                assert_eq!((*second, &*rejected.code), (calls[1], REJECTED));
                assert!(rejected.message.ends_with("too much"));
                assert_eq!((*third, &*expired.code), (calls[2], APPROVAL_EXPIRED));
            }
            other => panic!("{other:?}"),
        }
        let asked: Vec<_> =
            sim.events::<Asked>(&stream).await.into_iter().map(|asked| asked.event.id).collect();
        assert_eq!(asked, calls.iter().map(|call| approval::id(&stream, *call)).collect::<Vec<_>>());
        assert_eq!(sim.events::<InboxEvent>(&inbox(Inbox::Approvals)).await.len(), 6);
        assert!(listed(sim, Inbox::Approvals).await.is_empty() && sim.owed().await.is_empty());
    });
}

#[test]
fn a_call_is_listed_before_a_person_is_asked_even_if_the_listing_fails_at_first() {
    simulate(async |sim| {
        let stream = conversation(sim).await;
        sim.refuse_next::<everturn_projects_contract::inbox::Opened>();
        sim.append(&stream, gated(sim)).await;
        sim.advance(MINUTE).await;
        let story = sim.story();
        let last_listing = story.iter().rposition(|line| line.contains("inbox/opened")).unwrap();
        assert!(last_listing < story.iter().position(|line| line.contains(Asked::TYPE)).unwrap());
    });
}

#[test]
fn a_cancel_or_a_settlement_closes_the_approval() {
    crash_at_every_step(async |sim| {
        let stream = conversation(sim).await;
        let cancelled = sim.append(&stream, gated(sim)).await;
        let other_turns = sim.append(&stream, ToolCall { turns: vec![TURN + 1], ..gated(sim) }).await;
        sim.append(&stream, CancelRequested { turn: TURN }).await;
        assert_eq!(listed(sim, Inbox::Approvals).await, [other_turns]);
        assert_eq!(outcomes(sim, &stream).await, [(cancelled, Outcome::Cancelled { output: String::new() })]);
        sim.append(&stream, settled(other_turns, Outcome::Expired { last_error: None })).await;
        assert!(listed(sim, Inbox::Approvals).await.is_empty());
    });
}

#[test]
fn an_uncertain_call_is_listed_until_it_is_resolved_and_other_calls_never_are() {
    crash_at_every_step(async |sim| {
        let stream = conversation(sim).await;
        let plain = ToolCall { approval: None, ..gated(sim) };
        let (failed, call) = (sim.append(&stream, plain.clone()).await, sim.append(&stream, plain).await);
        sim.append(&stream, settled(failed, Outcome::Failed(Fault::new("refused", "")))).await;
        sim.append(&stream, settled(call, Outcome::Uncertain(Fault::new("timeout", "")))).await;
        assert_eq!(listed(sim, Inbox::UncertainCalls).await, [call]);
        sim.append(&stream, Resolved { call, happened: true, result: None, by: operator() }).await;
        assert!(listed(sim, Inbox::UncertainCalls).await.is_empty());
        assert!(sim.events::<InboxEvent>(&inbox(Inbox::Approvals)).await.is_empty());
    });
}

#[test]
fn waiting_costs_nothing_and_a_request_that_expires_during_an_outage_ends_after_it() {
    simulate(async |sim| {
        let stream = conversation(sim).await;
        sim.append(&stream, gated(sim)).await;
        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        sim.advance(2 * MINUTE).await;
        assert_eq!((sim.requests(), outcomes(sim, &stream).await.len()), (requests, 0));
        sim.crash_for(10 * MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await.len(), 1);
        sim.replay(&[&stream, &inbox(Inbox::Approvals)]).await;
    });
}

#[test]
fn a_call_from_before_the_domain_was_first_deployed_is_asked_about() {
    simulate(async |sim| {
        let call = sim.append_undelivered(&sim.stream("conversations/c"), gated(sim)).await;
        deploy(sim).await;
        assert_eq!(listed(sim, Inbox::Approvals).await, [call]);
    });
}

#[test]
fn a_turn_without_tools_does_not_wake_it() {
    simulate(async |sim| {
        let stream = conversation(sim).await;
        let requests = sim.requests();
        sim.append(&stream, Created {}).await;
        sim.append(&stream, Message::new("hi")).await;
        assert_eq!(sim.requests(), requests);
    });
}

#[test]
fn the_approvals_of_a_dozen_full_scripts_are_all_asked_and_all_expire() {
    simulate(async |sim| {
        let stream = conversation(sim).await;
        let request = NewEvent::new(Author::Processor("scripts".to_owned()), &gated(sim)).unwrap();
        for _ in 0..12 {
            let calls = Append::of(vec![request.clone(); limits::SCRIPT_CALLS]);
            let _committed = sim.journal().stream(&stream).append(calls).await.unwrap();
        }
        sim.settle().await;
        assert_eq!(sim.events::<Asked>(&stream).await.len(), 12 * limits::SCRIPT_CALLS);
        sim.advance(6 * MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await.len(), 12 * limits::SCRIPT_CALLS);
        assert!(listed(sim, Inbox::Approvals).await.is_empty() && sim.owed().await.is_empty());
    });
}

#[test]
fn through_any_crash_a_call_whose_account_is_not_connected_in_time_fails() {
    crash_at_every_step(async |sim| {
        let stream = conversation(sim).await;
        let mut calls = Vec::new();
        for _ in 0..2 {
            let call = sim.append(&stream, ToolCall { approval: None, ..gated(sim) }).await;
            let (id, expires_at) = (approval::id(&stream, call), sim.now() + 2 * MINUTE);
            let request = account::Request {
                id,
                integration: "notes".to_owned(),
                url: None,
                shared: false,
                expires_at,
            };
            sim.append(&stream, account::Needed { call, request }).await;
            calls.push(call);
        }
        sim.append(&stream, account::Connected { call: calls[0] }).await;
        sim.advance(3 * MINUTE).await;

        match &outcomes(sim, &stream).await[..] {
            [(call, Outcome::Failed(fault))] => {
                assert_eq!((*call, &*fault.code), (calls[1], account::NOT_CONNECTED))
            }
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_call_that_its_worker_finds_to_need_approval_is_listed_and_can_be_rejected_or_expire() {
    simulate(async |sim| {
        let (stream, mut calls) = (conversation(sim).await, Vec::new());
        for _ in 0..2 {
            let call = sim.append(&stream, ToolCall { approval: None, ..gated(sim) }).await;
            sim.append(&stream, approval::Required { call, needed: gated(sim).approval.unwrap() }).await;
            calls.push(call);
        }
        assert_eq!(listed(sim, Inbox::Approvals).await, calls);
        assert_eq!(sim.events::<Asked>(&stream).await.len(), 2);
        sim.append(&stream, verdict(calls[0], Verdict::Reject)).await;
        sim.advance(6 * MINUTE).await;
        let codes = outcomes(sim, &stream).await.into_iter().map(|(_, outcome)| match outcome {
            Outcome::Failed(fault) => fault.code,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(codes), [REJECTED, APPROVAL_EXPIRED]);
        assert!(listed(sim, Inbox::Approvals).await.is_empty());
    });
}
