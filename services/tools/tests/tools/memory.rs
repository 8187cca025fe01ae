//! Large results and scripts, under a budget of memory.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_contracts::calls::{ToolCall, ToolResult};
use everturn_http::{Body, Request, Response, SendError, StatusCode, Transport};
use everturn_sdk::{
    Budget, Growing, Outcome, Permit, Settled, StreamId,
    testkit::{Sim, simulate},
};
use everturn_tools::ToolsSettings;
use futures::stream;
use parking_lot::Mutex;
use serde_json::json;

use crate::world::{MINUTE, URL, World, call_of, gist, keyring, tool};

const RESULT_BYTES: usize = 100_000;
/// This leaves 1.9 MiB for results, each of which takes 256 KiB.
const BUDGET_BYTES: u64 = 38 << 20;

/// Takes all of the pool for work, and every right to go past it.
pub async fn exhaust(budget: &Budget) -> ([Permit; 2], [Growing; 2]) {
    let mut holders = ["one", "other"].map(|project| budget.growing(project));
    // One project alone cannot fill the pool, because the headroom stays open to the others.
    let half = budget.work().capacity().div_ceil(2);
    let full = ["filler", "second"].map(|project| budget.work().charge(project, half));
    for holder in &mut holders {
        holder.grow_to(budget.work().capacity()).await;
    }
    (full, holders)
}

/// Answers at once, and then takes as many seconds to send its body as the call's arguments say.
#[derive(Default)]
struct Server {
    /// How many bodies are being read, and the most that ever were.
    reading: Arc<Mutex<(usize, usize)>>,
}

#[async_trait::async_trait]
impl Transport for Server {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        let (reading, seconds) = (self.reading.clone(), serde_json::from_slice(&request.body).unwrap());
        let body = stream::once(async move {
            {
                let (now, most) = &mut *reading.lock();
                (*now, *most) = (*now + 1, (*now + 1).max(*most));
            }
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            reading.lock().0 -= 1;
            Ok(Bytes::from("x".repeat(RESULT_BYTES)))
        });
        let mut response = Response::new(StatusCode::OK, Body::from_stream(body));
        response.headers.insert("content-length", RESULT_BYTES.into());
        Ok(response)
    }
}

async fn deploy(sim: &Sim) -> Arc<Server> {
    let server = Arc::<Server>::default();
    let transport = server.clone();
    sim.limit_memory(BUDGET_BYTES);
    sim.deploy(move || everturn_tools::domain(&ToolsSettings::default(), keyring(), transport.clone())).await;
    server
}

/// Makes calls whose bodies each take `seconds`, under a time-out of five times that.
async fn call(sim: &Sim, project: &str, conversation: &str, calls: usize, seconds: u64) -> StreamId {
    let definition = tool(json!({"kind": "http", "url": URL, "timeout_seconds": 5 * seconds}));
    let revision = sim.append(&StreamId::parse(project, "tools/report").unwrap(), definition.clone()).await;
    let stream = StreamId::parse(project, &format!("conversations/{conversation}")).unwrap();
    for _ in 0..calls {
        sim.append_undelivered(&stream, call_of("report", revision, &definition, json!(seconds))).await;
    }
    sim.settle().await;
    stream
}

async fn outcomes(sim: &Sim, stream: &StreamId) -> Vec<Outcome<ToolResult>> {
    sim.events::<Settled<ToolCall>>(stream).await.into_iter().map(|settled| settled.event.outcome).collect()
}

async fn whole_results(sim: &Sim, stream: &StreamId) -> usize {
    let is_whole = |outcome: &Outcome<ToolResult>| match outcome {
        Outcome::Succeeded(result) => result.whole.as_ref().is_some_and(|it| it.bytes == RESULT_BYTES as u64),
        _ => false,
    };
    outcomes(sim, stream).await.into_iter().filter(is_whole).count()
}

#[test]
fn two_turns_of_32_large_results_wait_for_memory_for_longer_than_their_time_out_and_lose_nothing() {
    simulate(async |sim| {
        let server = deploy(sim).await;
        let turns = [call(sim, "default", "a", 32, 2).await, call(sim, "default", "b", 32, 2).await];
        sim.advance(Duration::from_secs(11)).await;
        assert!(sim.budget().work().waiting() > 0);
        sim.advance(MINUTE).await;
        for turn in &turns {
            assert_eq!(whole_results(sim, turn).await, 32);
        }
        assert!((4..=8).contains(&server.reading.lock().1), "{:?}", server.reading.lock());
        assert_eq!(sim.budget().work().held(), 0);
    });
}

#[test]
fn one_projects_stalled_results_keep_no_memory_from_another() {
    simulate(async |sim| {
        deploy(sim).await;
        call(sim, "stalled", "a", 32, 100).await;
        assert!(sim.budget().work().waiting() > 20);
        let quiet = call(sim, "quiet", "a", 2, 1).await;
        sim.advance(Duration::from_secs(1)).await;
        assert_eq!(whole_results(sim, &quiet).await, 2);
    });
}

#[test]
fn a_call_whose_result_never_gets_memory_is_not_uncertain() {
    simulate(async |sim| {
        deploy(sim).await;
        let _full = exhaust(&sim.budget()).await;
        let stream = call(sim, "default", "a", 1, 1).await;
        sim.advance(6 * MINUTE).await;
        let text = gist(outcomes(sim, &stream).await.remove(0));
        assert!(text.starts_with("[The call succeeded, but its result is lost"), "{text}");
    });
}

#[test]
fn a_script_that_needs_much_memory_waits_for_it_and_a_small_one_does_not() {
    simulate(async |sim| {
        sim.limit_memory(512 << 20);
        let world = World::new(sim).await;
        let taken = sim.budget().work().charge("other", 100 << 20);
        let script =
            async |code: &str| world.declare("js", json!({"kind": "script"}), json!({"code": code})).await;
        assert_eq!(gist(world.run(&script("return 1").await).await), "1");

        let code = "const bytes = new Uint8Array(60 << 20).fill(1); for (let n = 0; n < 2e6; n++); return bytes.length";
        let large = world.request(&script(code).await).await;
        sim.advance(MINUTE).await;
        assert!(world.outcome(large).await.is_none() && sim.budget().work().waiting() == 1);
        drop(taken);
        assert_eq!(gist(world.ended(large).await), (60 << 20).to_string());
    });
}
