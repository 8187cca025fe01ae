//! These tests cover an agent's questions, whose choices are shown as buttons.

use everturn_contracts::{
    conversation::Policy,
    question::{ASK_USER, Answer, Asked, Closed},
};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{DAY, SECOND, Thread, World, mentioning};

/// Returns a thread in which a question waits for `UANN`, and the event that would close it unanswered.
async fn asking<'a>(sim: &'a Sim, question: &str, choices: &[&str]) -> (World<'a>, Thread, Closed) {
    let world = World::new(sim).await;
    let thread = world.mention("paint it").await;
    sim.advance(5 * SECOND).await;
    let request = world.call_of(&thread, ASK_USER, json!({})).await;
    let (turns, call) = (request.turns.clone(), sim.append(&thread.stream, request).await);
    let (question, choices) = (question.to_owned(), choices.iter().map(|it| (*it).to_owned()).collect());
    let asked =
        Asked { call, turns, question, choices, schema: None, expires_at: sim.now() + DAY, state: None };
    let question = sim.append(&thread.stream, asked).await;
    sim.advance(10 * SECOND).await;
    (world, thread, Closed { call, question, answer: None })
}

#[test]
fn whatever_crashes_the_first_press_of_the_person_asked_answers_and_the_buttons_go() {
    crash_at_every_step(async |sim| {
        let (world, thread, closed) = asking(sim, "Which **colour**?", &["Red", "Blue"]).await;
        let question = world.slack.posts().remove(0);
        for (label, user) in [("Red", "UBOB"), ("Blue", "UANN"), ("Red", "UANN")] {
            world.store(&world.slack.click(&question, label, user)).await;
        }
        sim.advance(20 * SECOND).await;
        let [_, answer] = &world.messages(&thread).await[..] else { panic!("not one answer") };
        assert_eq!((&*answer.text, answer.answers.clone()), ("Blue", Some(closed.question.to_string())));

        let answer = Some(Answer { turn: 0, text: answer.text.clone(), value: None });
        sim.append(&thread.stream, Closed { answer, ..closed }).await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.posted(), ["Which *colour*?"]);
        let shown = world.slack.posts()[0].blocks.to_string();
        assert!(shown.contains("Answer: Blue") && !shown.contains("button"), "{shown}");
    });
}

#[test]
fn a_press_that_does_nothing_is_explained_to_its_person_alone() {
    simulate(async |sim| {
        let (world, thread, closed) = asking(sim, &"どの色ですか。".repeat(500), &["赤", "青"]).await;
        let [_, question] = &world.slack.posts()[..] else { panic!("not two parts") };
        let mut outsider = world.slack.click(question, "赤", "UOUT");
        outsider["user"]["team_id"] = "TOTHER".into();
        world.deliver(&outsider).await;
        world.deliver(&world.slack.click(question, "赤", "UBOB")).await;
        sim.append(&thread.stream, closed).await;
        world.deliver(&world.slack.click(question, "赤", "UANN")).await;

        assert_eq!(world.routed().await[1..], ["sender_not_allowed", "another_person", "question_closed"]);
        let told = world.slack.calls("chat.postEphemeral");
        assert_eq!(Vec::from_iter(told.iter().map(|call| call.arguments["user"].clone())), ["UBOB", "UANN"]);
        assert!(!world.slack.posts()[1].blocks.to_string().contains("button"));
        world.replay(&thread).await;
    });
}

#[test]
fn a_typed_answer_has_nothing_added_and_a_word_to_a_colleague_is_no_answer() {
    simulate(async |sim| {
        let (world, thread, _) = asking(sim, "Your address?", &[]).await;
        world.follow_up(&thread, "UANN", "<@UBOB> which one do we use?").await;
        world.follow_up(&thread, "UBOB", "good question").await;
        world.follow_up(&thread, "UANN", &mentioning("<mailto:a@e.com|a@e.com>")).await;

        assert_eq!(world.posted(), ["Your address?"]);
        let heard = ["@UANN: @UBOB which one do we use?", "@UBOB: good question", "a@e.com"];
        assert_eq!(world.heard(&thread).await[1..], heard);
        assert_eq!(world.messages(&thread).await[1].policy, Policy::Context);
    });
}
