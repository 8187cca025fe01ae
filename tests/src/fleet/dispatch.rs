//! Users' workers, with real gateways and real replicas of the domain that offers them work.

use std::time::Duration;

use futures::StreamExt;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    observability::scrape::{scrape, value},
    support::{
        api::{Api, TOKEN},
        installation::Stack,
        program::{Program, command},
        until,
        worker::Worker,
    },
};

async fn start_domain(stack: &Stack, replicas: usize) -> Vec<Program> {
    let start =
        |_| Program::spawn(stack.site.command("everturn-workers").env("EVERTURN_OPS_LISTEN", "127.0.0.1:0"));
    let programs = (0..replicas).map(start).collect();
    stack.api.owned_by("workers", replicas).await;
    programs
}

/// Sends a message to the agent `billing`, and returns the turn's path.
async fn send(api: &Api, conversation: &str) -> String {
    let path = format!("conversations/{conversation}");
    let (status, turn) =
        api.call(Method::POST, &format!("{path}/messages"), json!({"text": "Pay", "agent": "billing"})).await;
    assert_eq!(status, 202, "{turn}");
    format!("{path}/turns/{}", turn["id"].as_str().unwrap())
}

async fn comes_to(api: &Api, turn: &str, status: &str) -> Value {
    until(status, async || Some(api.get(turn).await).filter(|turn| turn["status"] == status)).await
}

async fn is_listed(api: &Api, id: &str) {
    let has_it =
        |listed: Value| listed["workers"].as_array().unwrap().iter().any(|worker| worker["id"] == id);
    until(id, async || has_it(api.get("workers").await).then_some(())).await;
}

/// Listens to what the gateways tell the domain.
async fn broadcasts(stack: &Stack) -> async_nats::Subscriber {
    let server: async_nats::ServerAddr = stack.site.brokers.urls().parse().unwrap();
    let (user, password) = (server.username().unwrap().to_owned(), server.password().unwrap().to_owned());
    let observer =
        async_nats::ConnectOptions::with_user_and_password(user, password).connect(server).await.unwrap();
    let messages = observer.subscribe("everturn.q.all.workers").await.unwrap();
    observer.request("$JS.API.INFO", "".into()).await.unwrap();
    messages
}

fn charge() -> Value {
    json!({"key": "charge#1", "kind": "step", "name": "charge", "arguments": {"cents": 500}})
}

#[tokio::test(flavor = "multi_thread")]
async fn two_gateways_serve_one_lease_and_neither_a_drain_nor_a_restart_of_the_domain_costs_it() {
    let stack = Stack::start().await;
    let mut domain = start_domain(&stack, 1).await;
    let (mut leaving, other) = stack.site.gateway().await;
    let there = Worker::new(&other, "a").serving("billing").await;
    let mut here = there.clone();
    here.api = stack.api.clone();

    let turn = send(&stack.api, "c").await;
    let lease = there.take().await;
    assert_eq!(here.begin(&lease, charge()).await["status"], "run");
    let draining = async {
        let is_holding =
            async || (stack.api.get("workers").await["workers"][0]["running"] == 1).then_some(());
        until("the claim to be open", is_holding).await;
        leaving.signal(Signal::TERM);
    };
    // The drain answers the open claim, and refuses the next.
    let claiming = async {
        while there.api.request(Method::POST, "work/claim").json(&there.claim_body()).send().await.is_ok() {}
    };
    tokio::join!(claiming, draining);

    here.claiming_during(async {
        assert!(leaving.ended().await.success());
        domain[0].kill().await;
        let successor = start_domain(&stack, 1).await;
        // Another worker's lease lapses only after the new replica has watched this one for as long.
        let frozen = Worker::new(&stack.api, "frozen").declare(json!({"agents": [{"name": "other"}]})).await;
        stack
            .api
            .call(Method::POST, "conversations/d/messages", json!({"text": "hi", "agent": "other"}))
            .await;
        frozen.take().await;
        let has_lapsed =
            async || (stack.api.get("workers").await["unclaimed"][0]["name"] == "other").then_some(());
        until("the other lease to lapse", has_lapsed).await;
        here.finish(&lease, json!({"key": "charge#1", "result": "receipt-17"})).await;
        here.end(&lease, json!({"text": "Paid."})).await;
        drop(successor);
    })
    .await;
    assert_eq!(comes_to(&stack.api, &turn, "succeeded").await["text"], "Paid.");
    assert_eq!(stack.api.each("conversations/c/calls", "status").await, ["succeeded"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_hangs_up_is_replaced_and_a_frozen_ones_late_finish_resolves_its_step() {
    let stack = Stack::start().await;
    let (api, _domain) = (&stack.api, start_domain(&stack, 2).await);
    let [killed, frozen, last] = ["killed", "frozen", "last"].map(|id| Worker::new(api, id));
    let turn = {
        let killed = killed.serving("billing").await;
        let turn = send(api, "c").await;
        killed.take().await;
        let is_holding = async || (api.get("workers").await["workers"][0]["running"] == 1).then_some(());
        let mut reports = broadcasts(&stack).await;
        killed.claiming_during(until("the claim to be open", is_holding)).await;
        let is_gone = async {
            while !String::from_utf8_lossy(&reports.next().await.unwrap().payload)
                .contains(r#""state":"gone""#)
            {}
        };
        timeout(Duration::from_secs(120), is_gone).await.expect("the gateway did not report the disconnect");
        turn
    };

    let frozen = frozen.serving("billing").await;
    let lost = frozen.take().await;
    assert_eq!(frozen.begin(&lost, charge()).await["status"], "run");
    let is_uncertain =
        async || (api.each("conversations/c/calls", "status").await == ["uncertain"]).then_some(());
    until("the step to be uncertain", is_uncertain).await;
    let finish = json!({"finish": [{"key": "charge#1", "result": {"receipt": 17}}]});
    assert_eq!(frozen.post(&lost, "steps", finish).await.1["code"], "lease_lost");
    frozen.with_slots(0).hears("ended", &lost).await;

    let last = last.serving("billing").await;
    let lease = last.take().await;
    assert!(lease["epoch"].as_u64() > lost["epoch"].as_u64());
    assert_eq!(last.begin(&lease, charge()).await["result"], json!({"receipt": 17}));
    last.end(&lease, json!({"text": "Paid."})).await;
    comes_to(api, &turn, "succeeded").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_goes_back_to_its_build_until_that_drains() {
    let stack = Stack::start().await;
    let (api, _domain) = (&stack.api, start_domain(&stack, 1).await);
    let mut old = Worker::new(api, "old").serving("billing").await;
    let new = Worker::new(api, "new").of_build("build-2").serving("billing").await;
    send(api, "c").await;
    let lease = old.take().await;

    let giving_back = async {
        let again = old
            .claiming_during(async {
                is_listed(api, "new").await;
                // The new worker has waited longer and has less to do, so only its build keeps the turn from it.
                old.end(&lease, json!({"release": true})).await;
                old.given().await
            })
            .await;
        old.is_draining = true;
        old.claiming_during(old.post(&again, "end", json!({"release": true}))).await;
        again
    };
    let (taken, again) = tokio::join!(new.take(), giving_back);
    assert!(again["epoch"].as_u64() < taken["epoch"].as_u64());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_the_metrics_fleet_and_doctor_show_work_that_nobody_serves() {
    let stack = Stack::start().await;
    let api = &stack.api;
    let everturn = async |arguments: &[&str]| {
        let mut everturn = command("everturn");
        let output =
            everturn.env("EVERTURN_URL", &api.url).env("EVERTURN_TOKEN", TOKEN).args(arguments).output();
        String::from_utf8(output.await.unwrap().stdout).unwrap()
    };
    let doctor_says = async |status: &str, detail: &str| {
        let is_it =
            |line: &str| line.starts_with(status) && line.contains("user workers") && line.contains(detail);
        until(detail, async || everturn(&["doctor"]).await.lines().any(is_it).then_some(())).await;
    };
    let worker = Worker::new(api, "web-1").serving("billing").await;
    assert_eq!(api.call(Method::GET, "workers", Value::Null).await.1["code"], "processor_unavailable");
    let bystander = Worker::new(api, "bystander");
    bystander.claiming_during(doctor_says("FAILED", "the domain workers is not running")).await;

    let domain = start_domain(&stack, 2).await;
    let mut turns = Vec::new();
    for number in 0..8 {
        turns.push(send(api, &number.to_string()).await);
    }
    for turn in &turns {
        let waiting = comes_to(api, turn, "waiting").await;
        assert_eq!(waiting["waiting_for"], json!([{"kind": "worker", "name": "billing"}]));
    }
    let gauge_is = async |name: &str, wanted: f64| {
        let total = async || value(&(scrape(&domain[0]).await + &scrape(&domain[1]).await), name);
        until(name, async || (total().await == wanted).then_some(())).await;
    };
    let has_all = async || (api.get("workers").await["unclaimed"][0]["unserved"] == 8).then_some(());
    until("both replicas' work to be listed", has_all).await;
    gauge_is(r#"unclaimed_work project="default" name="billing""#, 8.0).await;
    doctor_says("FAILED", "turns of the agent billing in the project default that no worker serves: 8").await;
    assert!(everturn(&["fleet"]).await.contains("default  turn  billing  8        8"));

    worker
        .claiming_during(async {
            gauge_is("unclaimed_work", 0.0).await;
            gauge_is("leased_work", 8.0).await;
            doctor_says("ok", "connected: 1; builds: 1").await;
            assert!(everturn(&["fleet"]).await.contains("web-1   build-1  tests  billing"));
        })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_claim_is_refused_with_its_field_and_a_revoked_tokens_claim_is_given_no_work() {
    let stack = Stack::start().await;
    let (api, _domain) = (&stack.api, start_domain(&stack, 1).await);
    let (_, token) = api.call(Method::POST, "tokens", json!({"scope": "work"})).await;
    let own = Api { token: token["token"].as_str().unwrap().to_owned(), ..api.clone() };
    let worker = Worker::new(&own, "a").serving("billing").await;
    for (field, wrong, named) in [
        ("protocol", json!(2), "protocol"),
        ("worker", json!(""), "worker"),
        ("build", json!("x".repeat(300)), "build"),
        ("slots", json!(-1), "slots"),
        ("holding", json!(["nonsense"]), "holding[0]"),
        ("holding", json!(vec!["x"; 5000]), "holding"),
        ("agents", Value::from_iter((0..1001).map(|number| number.to_string())), "agents"),
    ] {
        let mut body = worker.claim_body();
        body[field] = wrong;
        let (status, problem) = own.call(Method::POST, "work/claim", body).await;
        assert_eq!((status, problem["field"].as_str()), (400, Some(named)), "{problem}");
    }

    let claiming = until("a refusal", async || {
        let (status, answer) = own.call(Method::POST, "work/claim", worker.claim_body()).await;
        assert!(status == 401 || answer["leases"] == json!([]), "{answer}");
        (status == 401).then_some(())
    });
    tokio::join!(claiming, async {
        is_listed(api, "a").await;
        api.call(Method::DELETE, &format!("tokens/{}", token["id"].as_str().unwrap()), Value::Null).await;
        send(api, "c").await;
    });
}
