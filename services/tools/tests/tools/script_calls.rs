//! Scripts that call tools, across waits and crashes.

use everturn_contracts::{
    approval::Reason,
    calls::ToolCall,
    conversation::{CancelRequested, Principal},
};
use everturn_sdk::{
    Recorded,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{Act, MINUTE, TURN, World, fault, gist, status};

async fn script(world: &World<'_>, source: &str) -> ToolCall {
    let tool = json!({"kind": "script", "source": source, "capabilities": ["refund", "job", "helper"]});
    world.declare("job", tool, json!({})).await
}

async fn last_call(world: &World<'_>) -> Recorded<ToolCall> {
    world.sim.events(&world.stream).await.pop().unwrap()
}

#[test]
fn a_script_ends_and_repeats_no_call_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        let source = "const mark = [Math.random(), Date.now(), +new Date()];
            const first = await tools.refund({mark});
            await tools.refund({second: true});
            return JSON.stringify(first.mark) == JSON.stringify(mark)";
        let outcome = world.run(&script(&world, source).await).await;
        let bodies: Vec<_> = world.requests().into_iter().map(|request| request.body).collect();
        assert!(bodies.len() <= 2 && bodies.windows(2).all(|pair| pair[0] != pair[1]), "{bodies:?}");
        if gist(outcome.clone()) != "true" {
            assert!(fault(outcome).message.contains("refund: uncertain"));
        }
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn parallel_calls_run_together_and_a_race_keeps_its_winner() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        world.script([Act::Take(2 * MINUTE), Act::Take(MINUTE)]);
        let source = "const calls = [tools.refund({n: 1}), tools.refund({n: 2})];
            const winner = await Promise.race(calls);
            return [winner.n, ...(await Promise.all(calls)).map(result => result.n)]";
        let call = world.request(&script(&world, source).await).await;
        assert_eq!(world.requests().len(), 2);
        let second: serde_json::Value = serde_json::from_slice(&world.requests()[1].body).unwrap();
        assert_eq!(gist(world.ended(call).await), json!([second["n"], 1, 2]).to_string());
    });
}

#[test]
fn a_script_waits_for_an_approval_at_no_cost_and_passes_its_principal_on() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({"approval": true})).await;
        let principal = Some(Principal { tenant: None, user: "u1".to_owned() });
        let call = ToolCall { principal, ..script(&world, "return await tools.refund({n: 1})").await };
        let id = world.request(&call).await;
        sim.advance(5 * MINUTE).await;
        let before = sim.requests();
        sim.advance(10 * MINUTE).await;
        assert_eq!((sim.requests(), world.requests().len()), (before, 0));
        sim.crash_for(12 * 60 * MINUTE).await;
        let made = last_call(&world).await;
        assert_eq!(made.event.principal, call.principal);
        world.approve(made.offset).await;
        assert_eq!(gist(world.ended(id).await), r#"{"n":1}"#);
    });
}

#[test]
fn a_script_that_retries_an_uncertain_call_needs_a_person_and_a_cancel_ends_both() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        world.script([status(500, "")]);
        let source =
            "try { await tools.refund({}) } catch (error) { await tools.refund({after: error.code}) }";
        let call = world.request(&script(&world, source).await).await;
        let retry = last_call(&world).await;
        assert_eq!(retry.event.arguments.json(), r#"{"after":"uncertain"}"#);
        assert_eq!(retry.event.approval.unwrap().reason, Reason::EarlierCallUncertain);
        sim.append(&world.stream, CancelRequested { turn: TURN }).await;
        assert_eq!([gist(world.ended(call).await), gist(world.ended(retry.offset).await)], ["cancelled"; 2]);
        assert_eq!(world.requests().len(), 1);
    });
}

#[test]
fn a_failed_script_says_how_each_of_its_calls_ended() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        world.script([Act::Take(MINUTE)]);
        let source = "await Promise.all([tools.refund({n: 1}), tools.other({})])";
        let message = fault(world.run(&script(&world, source).await).await).message;
        assert!(message.contains("\n1. refund: succeeded: {\"n\":1}\n2. other: tool_not_found"), "{message}");
    });
}

#[test]
fn a_script_reaches_only_its_capabilities_and_no_script_or_agent() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("other", json!({"kind": "http", "url": "https://other.example/"}), json!({})).await;
        world.declare("helper", json!({"kind": "agent", "agent": "default"}), json!({})).await;
        let source = "return Promise.all(['other', 'job', 'helper', 'read_result']
            .map(name => tools[name]({task: 'x'}).catch(error => error.code)))";
        let codes = gist(world.run(&script(&world, source).await).await);
        assert_eq!((codes, world.requests().len()), (json!(vec!["tool_not_found"; 4]).to_string(), 0));
    });
}

#[test]
fn a_script_gets_the_whole_of_a_large_result_and_a_call_it_does_not_await_is_made() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        world.script([status(200, &"x".repeat(100_000))]);
        let source = "const text = await tools.refund(); tools.refund({last: true}); return text.length";
        assert_eq!(gist(world.run(&script(&world, source).await).await), "100000");
        assert_eq!(world.requests().len(), 2);
    });
}

#[test]
fn a_script_can_make_as_many_calls_as_its_limit_in_a_row() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        let source =
            "let sum = 0; for (let n = 1; n <= 100; n++) sum += (await tools.refund({n})).n; return sum";
        assert_eq!(gist(world.run(&script(&world, source).await).await), "5050");
    });
}
