use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    approval::{Asked, Verdict},
    calls::{Refused, ToolCall},
    conversation::{CancelRequested, Message, Principal},
    overview::Overview,
    task,
    tool::{Kind, Tool},
    turns::{Status, Wait},
};
use everturn_sdk::{
    StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::world::{Act, MINUTE, World, call, tool};

/// Returns a world in which the agent `default` can hand tasks to itself, and make refunds.
async fn delegating(sim: &Sim, refund: Tool) -> World<'_> {
    let world = World::new(sim).await;
    let ask = Tool { agent: Some("default".to_owned()), ..Tool::of_kind(Kind::Agent) };
    world.equip(Agent::default(), [("ask", ask), ("refund", refund)]).await;
    world
}

fn ask() -> Act {
    call("ask", r#"{"task": "look it up"}"#)
}

async fn task_of(world: &World<'_>, parent: &StreamId) -> StreamId {
    task::stream(parent, world.sim.events::<ToolCall>(parent).await[0].offset).unwrap()
}

#[test]
fn a_task_is_handed_over_once_and_its_answer_comes_back_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = delegating(sim, tool()).await;
        world.script([ask()]);
        let turn = world.ask(Message::new("go")).await;
        // A crash can lose the reply that asked for the call.
        if !sim.events::<ToolCall>(&world.stream).await.is_empty() {
            let usage = turn.usage.unwrap();
            assert_eq!(turn.text, "re: ask -> re: look it up");
            // An attempt that the crash cut off adds its estimate.
            assert_eq!(usage.total().cmp(&15), usage.estimated.cmp(&false));
            let task = task_of(&world, &world.stream).await;
            assert_eq!(sim.events::<Message>(&task).await.len(), 1);
            sim.replay(&[&world.stream, &task]).await;
        }
    });
}

#[test]
fn tasks_stop_at_the_depth_limit_and_each_has_the_principal() {
    simulate(async |sim| {
        let world = delegating(sim, tool()).await;
        world.script((0..=limits::TASK_DEPTH).map(|_| ask()));
        let principal = Some(Principal { tenant: Some("shop".to_owned()), user: "u1".to_owned() });
        let turn = world.ask(Message { principal: principal.clone(), ..Message::new("go") }).await;
        let mut deepest = world.stream.clone();
        for _ in 0..limits::TASK_DEPTH {
            deepest = task_of(&world, &deepest).await;
        }
        assert_eq!(sim.events::<Refused>(&deepest).await[0].event.error.code, "task_too_deep");
        assert_eq!(
            (turn.status, sim.state::<Overview>(&deepest).await.principal),
            (Status::Succeeded, principal)
        );
    });
}

#[test]
fn a_cancellation_is_passed_down() {
    simulate(async |sim| {
        let world = delegating(sim, tool()).await;
        world.script([ask(), ask(), Act::SayThenHang("working")]);
        let turn = world.say("go").await;
        let deepest = task_of(&world, &task_of(&world, &world.stream).await).await;
        assert_eq!(sim.state::<Overview>(&deepest).await.turns.0.len(), 1);
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert!(sim.state::<Overview>(&deepest).await.turns.0.is_empty());
        let overview = world.overview().await;
        assert!(
            overview.calls.open.is_empty() && overview.calls.uncertain.is_empty(),
            "{:?}",
            overview.calls
        );
        assert_eq!(sim.journal().verify().await.unwrap().open_obligations, 0);
    });
}

#[test]
fn a_turn_waits_for_the_approvals_of_its_tasks() {
    simulate(async |sim| {
        let world = delegating(sim, Tool { approval: Some(true), ..tool() }).await;
        world.script([ask(), ask(), call("refund", "{}")]);
        let turn = world.say("go").await;
        let deepest = task_of(&world, &task_of(&world, &world.stream).await).await;
        let call = world.last_tool_call(&deepest).await.offset;
        sim.append(&deepest, Asked { call, id: "the-id".to_owned() }).await;
        let waiting = world.turn(turn).await;
        assert_eq!(
            (waiting.status, waiting.waiting_for),
            (Status::Waiting, vec![Wait::Approval { id: "the-id".to_owned() }])
        );
        world.decide(&deepest, call, Verdict::Approve).await;
        assert_eq!((world.turn(turn).await.status, world.performed()), (Status::Succeeded, 1));
    });
}

#[test]
fn a_tasks_uncertain_call_cannot_be_repeated_through_a_new_task() {
    simulate(async |sim| {
        let world = delegating(sim, tool()).await;
        world.script([ask(), call("refund", r#"{"times_out": true}"#), crate::world::say("unsure"), ask()]);
        world.ask(Message::new("go")).await;
        assert!(world.last_tool_call(&world.stream).await.event.approval.is_some());
        assert_eq!((world.performed(), world.calls()), (1, 4));
    });
}

#[test]
fn tasks_share_their_turns_step_limit() {
    simulate(async |sim| {
        let world = delegating(sim, Tool { repeatable: true, ..tool() }).await;
        world.script([ask()].into_iter().chain((0..500).map(|_| call("refund", "{}"))));
        let turn = world.say("go").await;
        sim.advance(MINUTE).await;
        assert_eq!((world.turn(turn).await.status, world.calls()), (Status::Waiting, limits::STEPS as usize));
    });
}

#[test]
fn a_doubt_holds_in_a_task_and_a_tasks_doubt_holds_in_its_parent() {
    let (lost, refund) = (|| call("refund", r#"{"times_out": true}"#), || call("refund", "{}"));
    for script in [vec![lost(), ask(), refund()], vec![ask(), lost(), crate::world::say("unsure"), refund()]]
    {
        simulate(async |sim| {
            let (world, steps) = (delegating(sim, tool()).await, script.len());
            world.script(script);
            let turn = world.ask(Message::new("go")).await;
            assert_eq!((turn.status.is_open(), world.performed(), world.calls()), (true, 1, steps));
        });
    }
}

#[test]
fn a_task_that_fails_says_what_it_had_done() {
    simulate(async |sim| {
        let world = delegating(sim, tool()).await;
        let error = everturn_agent::model::ModelError::Permanent {
            code: "model_unauthorized",
            message: String::new(),
        };
        world.script([ask(), call("refund", r#"{"order": 7}"#), Act::Fail(error)]);
        assert!(world.ask(Message::new("go")).await.text.ends_with("are not undone:\nrefund {\"order\":7}"));
    });
}

#[test]
fn a_turn_goes_on_when_its_task_is_removed_and_a_task_goes_with_its_parent() {
    simulate(async |sim| {
        let world = delegating(sim, tool()).await;
        world.script([ask(), Act::SayThenHang("working")]);
        let turn = world.say("go").await;
        sim.remove(&task_of(&world, &world.stream).await).await;
        sim.advance(MINUTE).await;
        assert!(world.turn(turn).await.text.contains("was removed before it ended"));

        let other = sim.stream("conversations/other");
        world.script([ask(), Act::SayThenHang("working")]);
        sim.append(&other, everturn_contracts::conversation::Created {}).await;
        sim.append(&other, Message::new("go")).await;
        let task = task_of(&world, &other).await;
        sim.remove(&other).await;
        for stream in [task, other] {
            assert!(sim.journal().stream(&stream).refresh().await.unwrap().is_empty(), "{stream}");
        }
    });
}
