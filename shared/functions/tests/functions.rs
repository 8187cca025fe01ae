#![expect(clippy::unwrap_used, reason = "a failure here is a test's failure")]

use std::{sync::Arc, time::Duration};

use everturn_base::Payload;
use everturn_contracts::{
    calls::{CallEvent, HostEvent, Origin, Progressed, Target, ToolCall},
    tool::{Kind, Tool, ToolRef},
};
use everturn_functions::{Call, Content, Failure, Functions, Principal};
use everturn_processor::{Performs, Processor, Settled, Started, StreamId};
use everturn_testkit::{Sim, crash_at_every_step, simulate};
use everturn_tool_calls::host::{Event, ToolHost};
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    cents: u32,
}

/// The key of each call that was made.
type Keys = Arc<Mutex<Vec<String>>>;

fn billing(keys: &Keys) -> Functions {
    let keys = keys.clone();
    Functions::new("billing").with("refund", "Refunds an order", move |call: Call<Refund>| {
        keys.lock().push(call.idempotency_key);
        async move {
            match call.arguments.cents {
                0 => Err(Failure::permanent("nothing_to_refund", "it is zero")),
                1 => panic!("a scripted panic"),
                2 => std::future::pending().await,
                cents => Ok(format!("{cents} to {}", call.principal.unwrap().user)),
            }
        }
    })
}

async fn deploy(sim: &Sim) -> (Keys, StreamId) {
    let keys = Keys::default();
    let functions = billing(&keys);
    functions.declare(sim.journal()).await.unwrap();
    sim.deploy(move || functions.domain()).await;
    (keys, sim.stream("conversations/c"))
}

fn call(domain: &str, cents: i64) -> ToolCall {
    let tool = ToolRef { name: "refund".to_owned(), revision: 1, is_mounted: false };
    ToolCall {
        turns: vec![1],
        origin: Origin::Model { request: 1, index: 0 },
        tool: tool.name.clone(),
        arguments: Payload::new(&json!({"cents": cents})).unwrap(),
        target: Target::Function { domain: domain.to_owned(), tool },
        principal: Some(Principal { tenant: None, user: "u1".to_owned() }),
        repeatable: false,
        doubted: Vec::new(),
        timeout_seconds: 10,
        approval: None,
        handling: Default::default(),
    }
}

/// Returns the call's outcome, or null if it has not ended after two minutes.
async fn outcome(sim: &Sim, stream: &StreamId, call: u64) -> Value {
    sim.advance(Duration::from_secs(120)).await;
    let settled = sim.events::<Settled<ToolCall>>(stream).await;
    json!(
        settled
            .into_iter()
            .find(|settled| settled.event.request == call)
            .map(|settled| settled.event.outcome)
    )
}

#[test]
fn a_function_runs_once_at_most_wherever_the_worker_crashes_and_not_in_a_replay() {
    crash_at_every_step(async |sim| {
        let (keys, stream) = deploy(sim).await;
        let outcome = outcome(sim, &stream, sim.append(&stream, call("billing", 5)).await).await;
        assert!(outcome["succeeded"]["text"] == "5 to u1" || outcome["uncertain"].is_object(), "{outcome}");
        sim.replay(&[&stream]).await;
        assert!(keys.lock().len() <= 1);
    });
}

#[test]
fn a_refusal_is_a_failure_and_a_panic_or_a_time_out_is_uncertain() {
    simulate(async |sim| {
        let (keys, stream) = deploy(sim).await;
        sim.refuse_next::<Started<ToolCall>>();
        for (cents, kind, code) in [
            (-1, "failed", "invalid_arguments"),
            (0, "failed", "nothing_to_refund"),
            (1, "uncertain", "tool_failed"),
            (2, "uncertain", "tool_timeout"),
        ] {
            let id = sim.append(&stream, call("billing", cents)).await;
            assert_eq!(outcome(sim, &stream, id).await[kind]["code"], code);
        }
        assert_eq!(keys.lock().len(), 3);
    });
}

#[test]
fn a_repeatable_function_that_keeps_panicking_is_tried_under_one_key_and_is_then_uncertain() {
    simulate(async |sim| {
        let (keys, stream) = deploy(sim).await;
        let id = sim.append(&stream, ToolCall { repeatable: true, ..call("billing", 1) }).await;
        assert_eq!(outcome(sim, &stream, id).await["uncertain"]["code"], "tool_failed");
        let keys = keys.lock();
        assert_eq!(*keys, vec![keys[0].clone(); 5]);
    });
}

#[test]
fn no_function_runs_for_another_domain_another_project_or_an_expired_call() {
    simulate(async |sim| {
        let (keys, stream) = deploy(sim).await;
        assert_eq!(outcome(sim, &stream, sim.append(&stream, call("shipping", 5)).await).await, Value::Null);
        billing(&keys).in_projects(["other"]).declare(sim.journal()).await.unwrap();
        let other = StreamId::parse("other", "conversations/c").unwrap();
        let id = sim.append(&other, call("billing", 5)).await;
        assert_eq!(outcome(sim, &other, id).await["failed"]["code"], "tool_not_found");
        let id = sim.append_undelivered(&stream, call("billing", 5)).await;
        sim.crash_for(Duration::from_secs(2 * 60 * 60)).await;
        assert!(outcome(sim, &stream, id).await["expired"].is_object());
        assert!(keys.lock().is_empty());
    });
}

#[test]
fn a_tool_is_revised_only_when_its_function_differs_and_another_tool_is_never_replaced() {
    simulate(async |sim| {
        let (functions, stream) = (billing(&Keys::default()), sim.stream("tools/refund"));
        for functions in [&functions, &functions, &functions.clone().needing_approval()] {
            functions.declare(sim.journal()).await.unwrap();
        }
        let revisions = sim.events::<Tool>(&stream).await;
        assert_eq!(revisions.iter().map(|tool| tool.event.approval).collect::<Vec<_>>(), [None, Some(true)]);
        assert_eq!(revisions[0].event.parameters.as_ref().unwrap()["required"], json!(["cents"]));
        sim.append(&stream, Tool::of_kind(Kind::Fetch)).await;
        assert!(functions.declare(sim.journal()).await.unwrap_err().to_string().contains("another tool"));
    });
}

#[test]
fn a_function_returns_files_beside_its_text_and_is_told_of_those_past_the_limit() {
    simulate(async |sim| {
        let functions = Functions::new("billing").with_content("refund", "", async |call: Call<Refund>| {
            let add =
                |content: Content, _| content.with_file("receipt", "application/pdf", &b"%PDF-\xff"[..]);
            Ok((0..call.arguments.cents).fold(Content::text("refunded"), add))
        });
        functions.declare(sim.journal()).await.unwrap();
        sim.deploy(move || functions.domain()).await;
        let stream = sim.stream("conversations/c");
        let result =
            outcome(sim, &stream, sim.append(&stream, call("billing", 1)).await).await["succeeded"].take();
        assert_eq!(
            (&result["text"], &result["files"][0]["name"]),
            (&json!("refunded"), &json!("receipt.pdf"))
        );
        let blob = serde_json::from_value(result["files"][0]["blob"].clone()).unwrap();
        assert_eq!(sim.journal().stream(&stream).blob(&blob).await.unwrap().unwrap(), b"%PDF-\xff"[..]);

        let result =
            outcome(sim, &stream, sim.append(&stream, call("billing", 33)).await).await["succeeded"].take();
        assert_eq!(result["files"].as_array().unwrap().len(), everturn_contracts::limits::RESULT_FILES);
        assert!(result["text"].as_str().unwrap().starts_with("[The file receipt.pdf"), "{result}");
    });
}

#[test]
fn a_host_names_its_functions_so_that_a_call_can_wait_for_the_build_that_has_one() {
    let host = ToolHost(billing(&Keys::default()));
    assert_eq!(host.features(), ["refund"]);
    assert_eq!(host.needs(&call("billing", 5)).as_deref(), Some("refund"));
    assert!(!host.wakes_for(&Event::Call(HostEvent::Call(CallEvent::Requested(call("shipping", 5))))));
}

#[test]
fn of_a_functions_reports_the_latest_is_recorded_once_a_second() {
    simulate(async |sim| {
        let functions = Functions::new("billing").with("refund", "Refunds", async |call: Call<Refund>| {
            for step in 0..=50 {
                call.progress.report(&"é".repeat(1000), Some(f64::from(step) / 40.0));
                tokio::time::sleep(Duration::from_millis(if step < 50 { 50 } else { 3000 })).await;
            }
            Ok("done")
        });
        functions.declare(sim.journal()).await.unwrap();
        sim.deploy(move || functions.domain()).await;
        let stream = sim.stream("conversations/c");
        let id = sim.append(&stream, call("billing", 5)).await;
        assert_eq!(outcome(sim, &stream, id).await["succeeded"]["text"], "done");
        let reports = sim.events::<Progressed>(&stream).await;
        assert!(reports.windows(2).all(|pair| pair[1].time.since(pair[0].time) >= Duration::from_secs(1)));
        assert!(reports.iter().all(|report| report.event.progress.check().is_ok()));
        assert_eq!(
            [reports[0].event.progress.fraction, reports[reports.len() - 1].event.progress.fraction],
            [Some(0.0), Some(1.0)]
        );
    });
}
