use everturn_contracts::limits::APP_SILENCE;
use everturn_contracts::{
    conversation::{CancelRequested, Message, Paused, Policy},
    external::{APP_SILENT, ATTEMPT, Cutoff, Ended, Heard, NOTED_AFTER},
    turns::Status,
};
use everturn_conversation::output::{Pushed, push};
use everturn_sdk::{
    Outcome, Started,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{MINUTE, SECOND, World, error_code, operator};

impl World<'_> {
    /// Starts a turn that an app answers, and pushes the beginning of the app's reply.
    pub async fn leave_to_app(&self, pushed: &str) -> u64 {
        let turn = self.send(Message { policy: Policy::External, ..Message::new("for the app") }).await;
        let live = self.sim.journal().stream(&self.stream).live(turn, ATTEMPT);
        assert_eq!(push(&live, 0, pushed).await.unwrap(), Pushed::Through(pushed.len() as u64));
        turn
    }
}

#[test]
fn the_agent_answers_around_an_apps_turn_and_is_later_shown_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.leave_to_app("so far").await;
        assert_eq!(world.ask(Message::new("one")).await.text, "re: one");
        let running = world.turn(turn).await;
        assert_eq!((running.status, running.text.as_str()), (Status::Running, "so far"));

        let (text, outcome) = ("the app's reply".to_owned(), Outcome::Succeeded(()));
        sim.append(&world.stream, Ended { turn, text, outcome, is_rewritten: true }).await;
        world.ask(Message::new("two")).await;
        assert_eq!(world.last_prompt(), ["one", "re: one", "for the app", "the app's reply", "two"]);
        assert_eq!(world.calls(), 2);
        sim.advance(5 * MINUTE).await;
        assert!(sim.owed().await.is_empty() && sim.events::<Cutoff>(&world.stream).await.is_empty());
    });
}

#[test]
fn a_turn_whose_app_vanishes_fails_with_its_text_whichever_step_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let turn = world.leave_to_app("so far").await;
        sim.advance(APP_SILENCE).await;
        sim.append(&world.stream, Heard { turn }).await;
        sim.advance(APP_SILENCE + NOTED_AFTER - 10 * SECOND).await;
        assert_eq!(world.turn(turn).await.status, Status::Running);

        sim.advance(MINUTE).await;
        let ended = world.turn(turn).await;
        assert_eq!((error_code(&ended), ended.text.as_str(), world.calls()), (APP_SILENT, "so far", 0));
    });
}

#[test]
fn a_cancelled_turn_keeps_its_text_even_in_a_paused_conversation_and_a_replay_does_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.leave_to_app("so far").await;
        sim.append(&world.stream, Paused { by: operator() }).await;
        assert_eq!(sim.commits(), 0);

        sim.refuse_next::<Started<Cutoff>>();
        sim.append(&world.stream, CancelRequested { turn }).await;
        sim.advance(10 * SECOND).await;
        let ended = world.turn(turn).await;
        assert_eq!((ended.status, ended.text.as_str()), (Status::Cancelled, "so far"));
        sim.replay(&[&world.stream]).await;
    });
}
