use std::num::NonZeroU32;

use everturn_agent::provider::CallLimits;
use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    conversation::{Created, Message, PauseReason, Paused, Resumed},
    model::Finish,
    tool::Tool,
    turns::{Status, Wait},
};
use everturn_sdk::testkit::{Sim, simulate};

use crate::world::{Act, MINUTE, SECOND, World, call, error_code, operator, tool};

const STEPS: usize = limits::STEPS as usize;

async fn looping(sim: &Sim, agent: Agent, steps: usize, calls: usize) -> World<'_> {
    let world = World::new(sim).await;
    world.equip(agent, [("poll", Tool { repeatable: true, ..tool() })]).await;
    world.script((0..steps).map(|_| Act::Call("", vec![("poll", "{}"); calls], Finish::Stop)));
    world
}

#[test]
fn a_loop_pauses_at_the_step_limit_costs_nothing_and_goes_on_when_resumed() {
    simulate(async |sim| {
        let world = looping(sim, Agent::default(), STEPS + 5, 12).await;
        let turn = world.ask(Message::new("go")).await;
        assert_eq!(
            (turn.waiting_for, world.calls()),
            (vec![Wait::Resume { reason: PauseReason::StepLimit }], STEPS)
        );
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!((sim.owed().await.len(), world.calls()), (0, STEPS));
        sim.append(&world.stream, Resumed { by: operator() }).await;
        sim.advance(MINUTE).await;
        assert_eq!(
            (world.turn(turn.id.parse().unwrap()).await.status, world.calls()),
            (Status::Succeeded, STEPS + 6)
        );
    });
}

#[test]
fn a_new_message_ends_a_turn_that_is_at_the_step_limit() {
    simulate(async |sim| {
        let world = looping(sim, Agent::default(), STEPS, 1).await;
        let first = world.say("go").await;
        assert_eq!(world.ask(Message::new("hi")).await.text, "re: hi");
        assert_eq!(error_code(&world.turn(first).await), "step_limit");
    });
}

#[test]
fn no_model_is_called_once_a_budget_is_spent() {
    simulate(async |sim| {
        let agent =
            Agent { turn_token_budget: Some(12), conversation_token_budget: Some(20), ..Agent::default() };
        let world = looping(sim, agent, 3, 1).await;
        assert_eq!(
            (error_code(&world.ask(Message::new("one")).await), world.calls()),
            ("token_budget_exceeded", 3)
        );
        assert_eq!(world.ask(Message::new("two")).await.status, Status::Succeeded);
        assert!(
            world
                .ask(Message::new("three"))
                .await
                .error
                .unwrap()
                .message
                .contains("conversation has used 20")
        );
        world.declare("default", Agent::default()).await;
        assert_eq!((world.ask(Message::new("four")).await.text.as_str(), world.calls()), ("re: four", 5));
    });
}

#[test]
fn a_pause_lets_running_work_end_and_starts_nothing() {
    simulate(async |sim| {
        let world = looping(sim, Agent::default(), 0, 0).await;
        world.script([call("poll", r#"{"takes": 5}"#)]);
        let first = world.say("one").await;
        sim.append(&world.stream, Paused { by: operator() }).await;
        sim.advance(MINUTE).await;
        let second = world.ask(Message::new("two")).await;
        assert_eq!(
            (world.turn(first).await.status, second.status, world.calls()),
            (Status::Waiting, Status::Waiting, 1)
        );
        assert_eq!(world.overview().await.waiting_for(), [Wait::Resume { reason: PauseReason::Paused }]);
        sim.append(&world.stream, Resumed { by: operator() }).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.last_prompt(), ["one", "poll -> done", "re: poll -> done", "two"]);
    });
}

#[test]
fn calls_to_one_provider_wait_for_room_and_others_do_not() {
    simulate(async |sim| {
        let world =
            World::limited(sim, CallLimits { openai_max_calls: NonZeroU32::new(2), ..CallLimits::default() })
                .await;
        world.declare("other", Agent { model: "anthropic/m".parse().ok(), ..Agent::default() }).await;
        for (name, agent) in [("a", "default"), ("b", "default"), ("d", "default"), ("e", "other")] {
            let stream = sim.stream(&format!("conversations/{name}"));
            sim.append(&stream, Created {}).await;
            sim.append(&stream, Message { agent: Some(agent.to_owned()), ..Message::new("hi") }).await;
        }
        assert_eq!(world.models_asked(), ["openai/usual", "openai/usual", "anthropic/m"]);
        sim.advance(SECOND).await;
        assert_eq!(world.calls(), 4);
    });
}
