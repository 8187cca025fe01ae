//! An agent with more tools than one request can list.

use everturn_contracts::limits;
use everturn_contracts::{agent::Agent, approval::Reason, calls::Refused, conversation::Message};
use everturn_sdk::testkit::{Sim, simulate};
use serde_json::Value;

use crate::world::{World, call, tool};

async fn with_five_hundred_tools<'a>(sim: &'a Sim, more: &[&str]) -> World<'a> {
    let (world, names) = (World::new(sim).await, Vec::from_iter((0..500).map(|number| format!("t{number}"))));
    let names = names.iter().map(String::as_str).chain(more.iter().copied());
    world.equip(Agent::default(), names.map(|name| (name, tool()))).await;
    world
}

#[test]
fn every_tool_can_be_found_and_called_and_the_list_never_changes() {
    simulate(async |sim| {
        let world = with_five_hundred_tools(sim, &[]).await;
        world.script([call("find_tools", r#"{"skip": 495}"#)]);
        world.ask(Message::new("look")).await;
        let found =
            world.last_prompt().into_iter().find_map(|line| line[line.find(r#"{"matches""#)?..].parse().ok());
        let found: Value = found.unwrap();
        assert_eq!((&found["matches"], &found["tools"][4]["name"]), (&500.into(), &"t499".into()));

        world.script([
            call("call_tool", r#"{"name": "t499", "arguments": {"z": 1, "a": 2}}"#),
            call("call_tool", r#"{"name": "t498", "arguments": "{\"z\": 1, \"a\": 2}"}"#),
            call("t497", r#"{"z": 1, "a": 2}"#),
            call("call_tool", r#"{"name": "t500"}"#),
            call("call_tool", r#"{"tool": "t1"}"#),
        ]);
        world.ask(Message::new("act")).await;
        let performed = world.host.performed.lock().clone();
        let performed = performed.iter().filter(|call| call.tool != "find_tools");
        let performed: Vec<_> = performed.map(|call| (call.tool.as_str(), call.arguments.json())).collect();
        assert_eq!(performed, ["t499", "t498", "t497"].map(|name| (name, r#"{"z":1,"a":2}"#)));
        let refused = sim.events::<Refused>(&world.stream).await;
        let codes: Vec<_> = refused.iter().map(|refused| refused.event.error.code.as_str()).collect();
        assert_eq!(codes, ["tool_not_found", "invalid_arguments"]);
        assert!(refused[0].event.error.message.ends_with("and 460 more"));

        let prompts = world.model.prompts.lock();
        assert_eq!(prompts[0].functions.len(), limits::TOOLS);
        assert!(prompts.iter().all(|prompt| prompt.functions == prompts[0].functions));
    });
}

#[test]
fn doubt_follows_the_real_tool_however_it_was_called() {
    simulate(async |sim| {
        let world = with_five_hundred_tools(sim, &[]).await;
        world.script([
            call("call_tool", r#"{"name": "t499", "arguments": {"times_out": true}}"#),
            call("call_tool", r#"{"name": "t498"}"#),
            call("t499", "{}"),
        ]);
        world.ask(Message::new("go")).await;
        let held = world.last_tool_call(&world.stream).await.event;
        assert_eq!((held.tool.as_str(), world.performed()), ("t499", 2));
        assert_eq!(held.approval.unwrap().reason, Reason::EarlierCallUncertain);
    });
}

#[test]
fn a_projects_own_tool_keeps_the_name_of_a_finder() {
    simulate(async |sim| {
        let world = with_five_hundred_tools(sim, &["call_tool"]).await;
        world.script([call("call_tool_", r#"{"name": "call_tool"}"#), call("call_tool", "{}")]);
        world.ask(Message::new("go")).await;
        assert_eq!(world.performed(), 2);
        assert!(world.model.prompts.lock()[0].functions.iter().any(|function| function.name == "call_tool_"));
    });
}
