use everturn_contracts::{
    approval::Reason,
    calls::{Refused, Target, ToolCall, ToolResult},
    mounts::Mounted,
    tool::{Kind, Tool},
};
use everturn_scheduler_contract::schedule::{Schedule, Script};
use everturn_sdk::{
    Fault, Outcome, Settled,
    testkit::{Sim, crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{MINUTE, World};

fn running(script: serde_json::Value) -> Schedule {
    let script: Script = serde_json::from_value(script).unwrap();
    Schedule { every_seconds: Some(u32::MAX), script: Some(script), ..Schedule::default() }
}

async fn world(sim: &Sim) -> World<'_> {
    World { conversation: sim.stream("conversations/schedule-s"), ..World::new(sim).await }
}

async fn settle(world: &World<'_>, outcome: Outcome<ToolResult>) {
    let request = world.sim.events::<ToolCall>(&world.conversation).await.pop().unwrap().offset;
    world.sim.append(&world.conversation, Settled::<ToolCall> { request, attempt: 0, outcome }).await;
}

#[test]
fn no_crash_or_replay_loses_or_doubles_the_call_of_an_inline_script() {
    crash_at_every_step(async |sim| {
        let world = world(sim).await;
        world.declare(running(json!({"source": "return args.n", "arguments": {"n": 1}}))).await;
        world.trigger().await;
        sim.advance(MINUTE).await;
        sim.replay(&[&world.schedule, &world.conversation]).await;
        let [call] = &sim.events::<ToolCall>(&world.conversation).await[..] else { panic!("not one call") };
        let [mount] = &sim.events::<Mounted>(&world.conversation).await[..] else { panic!("not one mount") };
        assert!(matches!(&call.event.target, Target::Script(tool) if tool.revision == mount.offset));
        assert_eq!(mount.event.tool.source.as_deref(), Some("return args.n"));
        assert_eq!(call.event.arguments.json(), r#"{"n":1}"#);
    });
}

#[test]
fn a_script_overlaps_until_it_is_settled_and_needs_a_person_after_an_uncertain_run() {
    simulate(async |sim| {
        let world = world(sim).await;
        world.declare(running(json!({"source": "return 1"}))).await;
        world.trigger().await;
        world.trigger().await;
        settle(&world, Outcome::Uncertain(Fault::new("timeout", "no answer"))).await;
        world.trigger().await;
        world.trigger().await;
        assert_eq!(world.history().await, ["fired", "skipped", "fired", "skipped"]);
        let calls = sim.events::<ToolCall>(&world.conversation).await;
        let reasons = Vec::from_iter(calls.into_iter().map(|call| Some(call.event.approval?.reason)));
        assert_eq!(reasons, [None, Some(Reason::EarlierCallUncertain)]);
    });
}

#[test]
fn a_declared_script_is_admitted_like_an_agents_call_and_a_refusal_ends_the_firing() {
    simulate(async |sim| {
        let world = world(sim).await;
        world.declare(running(json!({"tool": "report"}))).await;
        world.trigger().await;
        let (source, parameters) = (Some("return 1".to_owned()), Some(json!({"required": ["day"]})));
        let tool = Tool { source, parameters, approval: Some(true), ..Tool::of_kind(Kind::Script) };
        sim.append(&sim.stream("tools/report"), tool).await;
        world.trigger().await;
        world.declare(running(json!({"tool": "report", "arguments": {"day": 1}}))).await;
        world.trigger().await;

        let refusals = sim.events::<Refused>(&world.conversation).await;
        let codes = Vec::from_iter(refusals.into_iter().map(|refused| refused.event.error.code));
        assert_eq!(codes, ["tool_not_found", "invalid_arguments"]);
        let call = sim.events::<ToolCall>(&world.conversation).await.remove(0).event;
        assert_eq!(call.approval.unwrap().reason, Reason::Tool);
    });
}
