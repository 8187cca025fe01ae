use everturn_contracts::{agent::Agent, conversation::Message};
use everturn_sdk::{system::DefinitionDeleted, testkit::simulate};

use crate::world::{Act, MINUTE, SECOND, World, busy, error_code};

fn told(instructions: &str) -> Agent {
    Agent { instructions: Some(instructions.to_owned()), ..Agent::default() }
}

fn to(agent: &str, revision: Option<u64>) -> Message {
    Message { agent: Some(agent.to_owned()), revision, ..Message::new("hi") }
}

fn instructions(world: &World) -> Vec<String> {
    world.model.prompts.lock().iter().map(|prompt| prompt.instructions.clone().unwrap_or_default()).collect()
}

#[test]
fn each_turn_uses_and_records_the_latest_revision_unless_it_is_pinned() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let mut revisions = vec![world.ask(Message::new("hi")).await.revision];
        world.declare("helper", told("first")).await;
        revisions.push(world.ask(to("helper", None)).await.revision);
        world.declare("helper", told("second")).await;
        for message in [Message::new("hi"), to("helper", Some(1)), Message::new("hi"), to("helper", None)] {
            revisions.push(world.ask(message).await.revision);
        }
        assert_eq!(revisions, [0, 1, 2, 1, 1, 2].map(Some));
        assert_eq!(instructions(&world), ["", "first", "second", "first", "first", "second"]);
    });
}

#[test]
fn a_retry_keeps_its_revision_through_a_change_a_deletion_and_a_crash() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("helper", told("first")).await;
        world.script([Act::Fail(busy(Some(10 * SECOND)))]);
        world.send(to("helper", None)).await;
        world.declare("helper", told("second")).await;
        sim.append(&sim.stream("agents/helper"), DefinitionDeleted {}).await;
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!(instructions(&world), ["first", "first"]);
        assert_eq!(error_code(&world.ask(Message::new("hi")).await), "agent_not_found");
        assert_eq!(world.ask(to("default", None)).await.text, "re: hi");
    });
}

#[test]
fn a_turn_ends_at_its_agents_deadline() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { deadline_seconds: Some(5), ..Agent::default() }).await;
        world.script([Act::SayThenHang("half")]);
        let turn = world.ask(Message::new("hi")).await;
        assert_eq!(
            (error_code(&turn), turn.ended_at.unwrap().since(turn.created_at).as_secs()),
            ("deadline_exceeded", 5)
        );
    });
}
