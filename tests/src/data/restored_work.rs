//! Tests that a user's worker repeats nothing dangerous that it may have done in the time that a restore lost.

use everturn_base::{Author, Event, StreamId};
use everturn_broker::MemoryBroker;
use everturn_contracts::{approval::Decided, calls::ToolCall, tool::Tool, work::RunBegun};
use everturn_journal::{Append, Journal, NewEvent};
use everturn_testkit::with_virtual_time;
use everturn_workers_contract::{Holder, grant};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::archive::{back_up, id, open, restore};

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

async fn append<E: Event>(journal: &Journal, stream: &StreamId, payload: Value) {
    let event = NewEvent::new(Author::Service("test".to_owned()), &parse::<E>(&payload)).unwrap();
    let _committed = journal.stream(stream).append(Append::of([event])).await.unwrap();
}

async fn begin(journal: &Journal, lease: &str, step: &Value) -> Value {
    let holder = Holder::open(journal, "default", lease).await.unwrap();
    json!(holder.steps(parse(&json!({"begin": [step]})), None).await.unwrap())[0].take()
}

async fn lease(journal: &Journal, stream: &StreamId) -> String {
    grant(&journal.stream(stream), 1, "worker", "build").await.unwrap().unwrap().id
}

#[test]
fn an_open_call_is_uncertain_and_a_new_dangerous_step_needs_approval() {
    with_virtual_time(async {
        let (old, new) = (MemoryBroker::default(), MemoryBroker::default());
        let (journal, turn, call) = (open(&old).await, id("conversations/turn"), id("conversations/call"));
        let approve = |call: u64| json!({"call": call, "verdict": "approve", "by": {"token": "admin"}});
        append::<Tool>(&journal, &id("tools/pay"), json!({"kind": "worker"})).await;
        let request = json!({
            "turns": [1], "origin": {"model": {"request": 1, "index": 0}}, "tool": "pay", "arguments": {},
            "target": {"function": {"domain": "workers", "tool": {"name": "pay", "revision": 1}}},
            "timeout_seconds": 60,
        });
        append::<ToolCall>(&journal, &call, request).await;
        append::<RunBegun>(&journal, &turn, json!({"turns": [1], "agent": "coded", "revision": 1})).await;
        let approved = json!({"key": "a", "kind": "step", "name": "a", "approval": true});
        let held = lease(&journal, &turn).await;
        assert_eq!(begin(&journal, &held, &approved).await["status"], "wait");
        append::<Decided>(&journal, &turn, approve(4)).await;

        restore(new.clone(), &back_up(&journal).await).await.unwrap();
        let journal = open(&new).await;
        let only_step = json!({"key": "call", "kind": "tool"});
        let answers = [
            begin(&journal, &lease(&journal, &call).await, &only_step).await,
            begin(&journal, &held, &approved).await,
        ];
        for answer in answers {
            assert_eq!((&answer["uncertain"], &answer["error"]["code"]), (&json!(true), &json!("restored")));
        }
        let next = json!({"key": "b", "kind": "step", "name": "b"});
        assert_eq!(begin(&journal, &held, &next).await["status"], "wait");
        append::<Decided>(&journal, &turn, approve(8)).await;
        assert_eq!(begin(&journal, &held, &next).await["status"], "run");
        let harmless = json!({"key": "c", "kind": "step", "name": "c", "repeatable": true});
        assert_eq!(begin(&journal, &held, &harmless).await["status"], "run");
    });
}
