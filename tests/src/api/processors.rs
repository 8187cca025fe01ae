//! A processor that the gateway has never heard of joins the fleet.

use std::sync::Arc;

use everturn_base::{Host, Nothing, Task};
use everturn_journal::{Config, Journal};
use everturn_processor::{
    Domain, Processor, Recorded, Reducer, Skip, Streams, Worker, WorkerSettings, event, events,
};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{api::Api, installation::Stack, until};

const STATE: &str = "state/tally/app/tallies/a%2Fb";
const STREAM: &str = "streams/app/tallies/a%2Fb";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Counted {
    count: u32,
    note: Option<String>,
}
event!(Counted = "tally/counted", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Audited {}
event!(Audited = "tally/audited");

events! {
    enum TallyEvent { Counted(Counted), Audited(Audited) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally {
    sum: u64,
    notes: String,
}

impl Reducer for Tally {
    type Consumes = TallyEvent;

    fn reduce(&mut self, recorded: &Recorded<TallyEvent>) -> Result<(), Skip> {
        if let TallyEvent::Counted(Counted { count, note }) = &recorded.event {
            assert_ne!(*count, 13, "unlucky");
            self.sum += u64::from(*count);
            self.notes.extend(note.as_deref());
        }
        Ok(())
    }
}

struct Tallies;

impl Processor for Tallies {
    const NAME: &'static str = "tally";
    const STREAMS: Streams = Streams::Under("app", "tallies");

    type State = Tally;
    type Emits = Nothing;
    type Performs = ();
}

/// Starts a worker of this domain, and returns once the gateway can query it.
async fn join(stack: &Stack, domain: &'static str) -> Task {
    let broker = stack.site.brokers.connect(&Host::system()).await;
    let journal =
        Journal::open_existing(Host::system(), Arc::new(broker), &Config::new("everturn")).await.unwrap();
    let worker = Arc::new(Worker::new(Domain::new(domain).with(Tallies), WorkerSettings::default()));
    let task = Host::system().spawn(async move { worker.run(journal).await.unwrap() });
    let path = format!("state/{domain}.tally/app/tallies/none");
    until("the worker", async || {
        (stack.api.call(Method::GET, &path, json!({})).await.0 == 200).then_some(())
    })
    .await;
    task
}

impl Api {
    async fn add(&self, path: &str, event_type: &str, payloads: Vec<Value>) -> (u16, Value) {
        let event = |payload| json!({"type": event_type, "payload": payload});
        self.call(Method::POST, path, json!({"events": Vec::from_iter(payloads.into_iter().map(event))}))
            .await
    }

    async fn count(&self, payloads: Vec<Value>) {
        assert_eq!(self.add(STREAM, "tally/counted", payloads).await.0, 200);
    }
}

#[tokio::test]
async fn a_processors_events_are_held_to_its_schemas_until_it_is_forgotten() {
    let stack = Stack::start().await;
    let (api, worker) = (&stack.api, join(&stack, "shop").await);
    let listed = api.get("processors?stream=app/tallies/x&cursor=s").await["items"][0].clone();
    assert_eq!((text(&listed["id"]), text(&listed["streams"])), ("shop.tally", "app/tallies/"));
    assert_eq!(listed["events"][1]["schema"]["required"], json!(["count"]));
    drop(worker);

    for count in [json!("5"), json!(-1), json!(5.0), json!(1_u64 << 32), json!(null)] {
        let (status, problem) =
            api.add(STREAM, "tally/counted", vec![json!({"count": 1}), json!({"count": count})]).await;
        assert_eq!((status, text(&problem["field"])), (400, "events[1].payload"), "{count}");
        assert!(text(&problem["detail"]).contains("/count"), "{problem}");
    }
    assert_eq!(api.add(STREAM, "tally/audited", vec![json!({})]).await.1["code"], "not_public");
    assert!(api.each(STREAM, "offset").await.is_empty());
    api.count(vec![json!({"count": u32::MAX})]).await;
    assert_eq!(api.add(STREAM, "anything/else", vec![json!(1)]).await.0, 200);
    assert_eq!(api.add("streams/app/other/a", "tally/counted", vec![json!(1)]).await.0, 200);

    api.done(Method::DELETE, "/v1/processors/shop.tally", json!({})).await;
    let is_taken = async || (api.add(STREAM, "tally/audited", vec![json!({})]).await.0 == 200).then_some(());
    until("the processor to be forgotten", is_taken).await;
}

#[tokio::test]
async fn a_state_is_read_at_any_offset_of_any_size_and_a_reducers_panic_is_reported() {
    let stack = Stack::start().await;
    let (api, _worker) = (&stack.api, join(&stack, "shop").await);
    api.count(vec![json!({"count": 1}); 600]).await;
    for offset in [600, 0, 100, 99, 170, 1, 600] {
        let found = api.get(&format!("{STATE}?offset={offset}")).await;
        assert_eq!((&found["offset"], &found["state"]["sum"]), (&json!(offset), &json!(offset)));
    }
    api.count(vec![json!({"count": 0, "note": "x".repeat(3 << 20)})]).await;
    assert_eq!(text(&api.get(STATE).await["state"]["notes"]).len(), 3 << 20);

    api.count(vec![json!({"count": 13})]).await;
    let refused = async |path: &str| api.refused(Method::GET, path, json!({})).await;
    assert_eq!(refused(STATE).await, "state_unreadable");
    assert_eq!(refused(&format!("{STATE}?offset=9999")).await, "invalid_request");
    assert_eq!(refused("state/tally/app/other/a").await, "processor_not_found");
    api.done(Method::DELETE, STREAM, json!({})).await;
    assert_eq!(refused(&format!("{STATE}?offset=600")).await, "not_found");
    assert_eq!(api.get(STATE).await["state"]["sum"], 0);

    let _namesake = join(&stack, "bar").await;
    assert!(
        text(&api.call(Method::GET, STATE, json!({})).await.1["detail"]).contains("bar.tally, shop.tally")
    );
}

#[tokio::test]
async fn a_follower_gets_each_new_state_and_waits_through_a_change_of_workers() {
    let stack = Stack::start().await;
    let (api, worker) = (&stack.api, join(&stack, "shop").await);
    let mut states = api.events(STATE, "").await;
    assert_eq!(states.next().await.unwrap().1["state"]["sum"], 0);
    api.add(STREAM, "anything/else", vec![json!(1)]).await;
    api.count(vec![json!({"count": 2})]).await;
    let (event, found) = states.next().await.unwrap();
    assert_eq!((event.event.as_str(), event.id.as_str(), &found["state"]["sum"]), ("state", "2", &json!(2)));

    drop(worker);
    let is_away = async || {
        (api.call(Method::GET, STATE, json!({})).await.1["code"] == "processor_unavailable").then_some(())
    };
    until("the worker to be missed", is_away).await;
    api.count(vec![json!({"count": 3})]).await;
    let _successor = join(&stack, "shop").await;
    assert_eq!(states.next().await.unwrap().1["state"]["sum"], 5);
}

#[tokio::test]
async fn a_built_in_state_is_for_those_who_may_read_its_stream() {
    let Stack { api, .. } = &Stack::start().await;
    api.ask("c", json!({"text": "remember me"})).await;
    let operator = holding(api, &api.done(Method::POST, "tokens", json!({"scope": "operate"})).await);
    let state =
        async |offset: &str| operator.get(&format!("state/agent/conversations/c{offset}")).await.to_string();
    assert!(state("").await.contains("echo: remember me") && !state("?offset=2").await.contains("echo"));
    assert_eq!(operator.refused(Method::GET, "state/purger/agents/default", json!({})).await, "forbidden");
    assert_eq!(api.get("state/purger/agents/default").await["processor"], "agent.purger");
}

#[tokio::test]
async fn a_stream_that_its_processor_fails_on_is_listed_and_can_be_tried_again() {
    let stack = Stack::start().await;
    let (api, _worker) = (&stack.api, join(&stack, "shop").await);
    let stopped = "stopped/app/tallies/a%2Fb";
    assert_eq!(api.refused(Method::POST, stopped, json!({})).await, "not_found");
    api.count(vec![json!({"count": 13})]).await;
    let listed = &api.awaited("stopped", 1).await[0];
    assert_eq!((text(&listed["path"]), text(&listed["waiting_for"])), ("app/tallies/a%2Fb", "failure"));
    assert!(text(&listed["reason"]).contains("unlucky"), "{listed}");
    api.done(Method::POST, stopped, json!({})).await;
    assert!(api.each("feed/app/tallies/a%2Fb", "type").await.contains(&json!("stream/resumed")));
}

#[tokio::test]
async fn a_project_that_a_processor_does_not_serve_neither_sees_it_nor_appends_its_events() {
    let stack = Stack::start().await;
    let (api, _worker) = (&stack.api, join(&stack, "shop").await);
    let acme = |path: &str| format!("/v1/projects/acme/{path}");
    api.put("/v1/projects/acme", json!({})).await;
    for event_type in ["tally/counted", "tally/audited"] {
        let (status, problem) = api.add(&acme(STREAM), event_type, vec![json!({"count": 1})]).await;
        assert_eq!((status, text(&problem["code"])), (403, "not_allowed"), "{problem}");
    }
    assert_eq!(api.add(&acme(STREAM), "anything/else", vec![json!(1)]).await.0, 200);
    assert_eq!(api.refused(Method::GET, &acme(STATE), json!({})).await, "processor_not_found");
    let domains = api.each(&acme("processors"), "domain").await;
    assert!(domains.contains(&json!("agent")) && !domains.contains(&json!("shop")), "{domains:?}");
}
