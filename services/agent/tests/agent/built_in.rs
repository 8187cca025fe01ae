use everturn_contracts::{
    agent::Agent,
    calls::Target,
    conversation::Message,
    tool::{Kind, Tool, ToolRef},
    turns::Status,
};
use everturn_scheduler_contract::schedule::{CANCEL, DOMAIN, LIST, SET};
use everturn_sdk::testkit::simulate;

use crate::world::{World, call, tool};

async fn name_tools(world: &World<'_>, names: &[&str]) {
    let tools = names.iter().map(ToString::to_string).collect();
    world.declare("default", Agent { tools, ..Agent::default() }).await;
}

#[test]
fn a_built_in_set_or_function_needs_no_declaration() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        // The agent does not name it, so it must not stand in for the set's member.
        sim.append(&sim.stream(&format!("tools/{LIST}")), tool()).await;
        for (names, expected) in [(["schedules", SET], &[SET, LIST, CANCEL][..]), ([CANCEL; 2], &[CANCEL])] {
            name_tools(&world, &names).await;
            world.script([call(LIST, "{}")]);
            world.ask(Message::new("go")).await;
            let prompt = world.model.prompts.lock().pop().unwrap();
            let names = prompt.functions.iter().map(|function| &function.name);
            assert_eq!(Vec::from_iter(names.filter(|name| *name != "read_result")), expected);
        }
        let tool = ToolRef { name: LIST.to_owned(), revision: 0, is_mounted: false };
        let target = world.last_tool_call(&world.stream).await.event.target;
        assert_eq!((world.performed(), target), (1, Target::Function { domain: DOMAIN.to_owned(), tool }));
    });
}

#[test]
fn a_declaration_makes_one_function_of_a_set_wait_for_approval() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let gated =
            Tool { approval: Some(true), domain: Some(DOMAIN.to_owned()), ..Tool::of_kind(Kind::Function) };
        sim.append(&sim.stream(&format!("tools/{CANCEL}")), gated).await;
        name_tools(&world, &["schedules"]).await;
        world.script([call(CANCEL, r#"{"name": "a"}"#)]);
        assert_eq!(world.ask(Message::new("go")).await.status, Status::Running);

        let request = world.last_tool_call(&world.stream).await.event;
        assert!(request.approval.is_some() && request.repeatable && world.performed() == 0, "{request:?}");
        let prompt = world.model.prompts.lock().pop().unwrap();
        assert_eq!(prompt.functions[2].parameters["required"][0], "name");
    });
}
