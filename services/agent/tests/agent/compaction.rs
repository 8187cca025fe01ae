use everturn_contracts::{
    agent::Agent,
    context::Compaction,
    conversation::{CancelRequested, Message},
    turns::Status,
};
use everturn_sdk::{
    Started,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::world::{Act, MINUTE, SECOND, World, busy, call, say, tool};

/// Returns a conversation in which three exchanges have used 499 of 1,000 tokens, and the next reply reports
/// 502.
async fn nearly_half_full(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    let agent =
        Agent { context_window: Some(1000), instructions: Some("Be kind.".to_owned()), ..Agent::default() };
    world.equip(agent, [("find", tool())]).await;
    for text in ["one", "two", "three"] {
        *world.model.input_tokens.lock() = (text == "three").then_some(490);
        world.ask(Message::new(text)).await;
    }
    assert_eq!(compactions(&world).await, 0);
    *world.model.input_tokens.lock() = Some(500);
    world
}

async fn compactions(world: &World<'_>) -> usize {
    world.sim.events::<Compaction>(&world.stream).await.len()
}

#[test]
fn at_half_the_window_old_exchanges_become_a_summary_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = nearly_half_full(sim).await;
        world.ask(Message::new("four")).await;
        *world.model.input_tokens.lock() = None;
        world.ask(Message::new("five")).await;
        let prompt = world.last_prompt();
        assert!(prompt[0].contains("A summary of the conversation so far"));
        assert_eq!(
            (&prompt[1..], compactions(&world).await),
            (&["four", "re: four", "five"].map(String::from)[..], 1)
        );
        assert!(world.model.summarised.lock()[0].contains("): one\nAssistant: re: one\nUser ("));
        assert_eq!(world.model.prompts.lock().last().unwrap().instructions.as_deref(), Some("Be kind."));
    });
}

#[test]
fn turns_and_cancels_go_on_during_a_compaction_and_their_reports_start_no_other() {
    simulate(async |sim| {
        let world = nearly_half_full(sim).await;
        world.script([say("4"), say("5"), Act::SayThenHang("6")]);
        for text in ["four", "five"] {
            let turn = world.say(text).await;
            assert_eq!(world.turn(turn).await.status, Status::Succeeded);
        }
        let turn = world.say("six").await;
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert_eq!(world.turn(turn).await.status, Status::Cancelled);
        // The next turn is sent the old history, and reports on it after the summary is in.
        sim.advance(SECOND * 9 / 2).await;
        world.ask(Message::new("seven")).await;
        assert_eq!(compactions(&world).await, 1);
        world.ask(Message::new("eight")).await;
        let since = ["four", "4", "five", "5", "six", "6", "seven", "re: seven", "eight"];
        assert!(
            world.last_prompt().ends_with(&since.map(String::from))
                && world.last_prompt()[0].contains("summary 1")
        );
    });
}

#[test]
fn compacting_twice_within_a_tool_loop_sends_only_the_newest_summary_and_whole_exchanges() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent { context_window: Some(1000), ..Agent::default() }, [("find", tool())]).await;
        let find = |step| call("find", format!(r#"{{"takes": 6, "bytes": {}}}"#, 300 + step).leak());
        world.script((0..14).map(find));
        let turn = world.say("go").await;
        sim.advance(3 * MINUTE).await;
        let (summaries, prompt) = (world.model.summarised.lock().clone(), world.last_prompt());
        assert!(summaries.len() >= 2 && summaries[1].contains("summary 1"));
        assert_eq!(prompt.iter().filter(|line| line.contains("summary")).count(), 1);
        assert!(prompt[1..].iter().all(|line| line.starts_with("find -> rrr")));
        assert_eq!(world.turn(turn).await.status, Status::Succeeded);
    });
}

#[test]
fn a_failed_compaction_loses_nothing_and_waits_for_a_later_turn() {
    simulate(async |sim| {
        let world = nearly_half_full(sim).await;
        world.model.summary_script.lock().extend([Act::Fail(busy(None)), say(" "), Act::Fail(busy(None))]);
        world.ask(Message::new("four")).await;
        world.ask(Message::new("five")).await;
        sim.replay(&[&world.stream]).await;
        assert_eq!((world.last_prompt().len(), compactions(&world).await), (9, 1));
        world.ask(Message::new("six")).await;
        assert_eq!(world.model.summarised.lock().len(), 1);
    });
}

#[test]
fn no_summary_is_asked_for_until_its_started_event_is_stored_and_a_crash_loop_ends() {
    simulate(async |sim| {
        let world = nearly_half_full(sim).await;
        sim.refuse_next::<Started<Compaction>>();
        world
            .model
            .summary_script
            .lock()
            .extend((0..everturn_sdk::limits::LOST_ATTEMPTS).map(|_| Act::Panic));
        world.ask(Message::new("four")).await;
        sim.advance(5 * MINUTE).await;
        assert!(world.model.summary_script.lock().is_empty() && world.model.summarised.lock().is_empty());
        assert_eq!(sim.journal().verify().await.unwrap().open_obligations, 0);
    });
}

#[test]
fn instructions_that_fill_half_the_window_do_not_cause_a_compaction_on_every_turn() {
    simulate(async |sim| {
        let world = nearly_half_full(sim).await;
        world
            .declare(
                "default",
                Agent {
                    context_window: Some(1000),
                    instructions: Some("word".repeat(500)),
                    ..Agent::default()
                },
            )
            .await;
        for (tokens, expected) in [(600, 0), (600, 0), (630, 1)] {
            *world.model.input_tokens.lock() = Some(tokens);
            world.ask(Message::new("more")).await;
            assert_eq!(compactions(&world).await, expected);
        }
    });
}
