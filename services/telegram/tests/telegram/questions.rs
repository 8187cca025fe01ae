//! These tests cover an agent's questions, and the answers to them.

use everturn_channel::Outbox;
use everturn_contracts::{
    conversation::TurnsJoined,
    question::{Answer, Asked, Closed},
};
use everturn_fakes::telegram::{BOT_ID, Fault};
use everturn_sdk::{
    StreamId,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{ANN, BOB, DAY, GROUP, MINUTE, SECOND, SEND, World, with};

/// Makes the agent say something and ask, and returns the ids of the call and of the question.
async fn ask(world: &World<'_>, chat: &StreamId, choices: &[&str], schema: Option<Value>) -> (u64, u64) {
    let request = world.step(chat, "Let me see.", "ask_user").await;
    let turns = request.turns.clone();
    let call = world.sim.append(chat, request).await;
    let choices = choices.iter().map(ToString::to_string).collect();
    let (question, expires_at) = ("Which?".to_owned(), world.sim.now() + DAY);
    let asked = Asked { call, turns, question, choices, schema, expires_at, state: None };
    let question = world.sim.append(chat, asked).await;
    world.sim.advance(10 * SECOND).await;
    (call, question)
}

/// Takes the last message as the answer, as the agent does.
async fn take_answer(world: &World<'_>, chat: &StreamId, (call, question): (u64, u64)) {
    let (turns, text) = (world.open_turns(chat).await, world.heard(chat).await.pop().unwrap());
    let answer = Some(Answer { turn: *turns.last().unwrap(), text: text.clone(), value: None });
    world.sim.append(chat, Closed { call, question, answer }).await;
    let joined =
        TurnsJoined { turns, agent: "default".to_owned(), run: None, guarded: false, questions: Vec::new() };
    world.sim.append(chat, joined).await;
    world.succeed(chat, call, text.into()).await;
}

fn hints(world: &World<'_>) -> Vec<Value> {
    world.telegram.calls("answerCallbackQuery").iter().map(|call| call.arguments["text"].clone()).collect()
}

#[test]
fn whatever_crashes_the_first_press_answers_and_nothing_is_said_twice() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.ask("a shirt").await;
        sim.advance(5 * SECOND).await;
        let asked = ask(&world, &world.chat, &["Red", "<Blue>"], None).await;
        let question = world.telegram.posts().pop().unwrap();
        assert_eq!(question.text, "Let me see.\n\nWhich?");
        for label in ["<Blue>", "Red"] {
            world.store(&world.telegram.click(&question, label, ANN)).await;
        }
        sim.advance(20 * SECOND).await;
        let [_, answer] = &world.messages(&world.chat).await[..] else { panic!("not one answer") };
        assert_eq!((&*answer.text, &answer.answers), ("<Blue>", &Some(asked.1.to_string())));

        take_answer(&world, &world.chat, asked).await;
        world.answer(&world.chat, "Ordered.").await;
        sim.advance(20 * SECOND).await;
        sim.replay(&[&world.router(ANN), &world.chat]).await;
        let mut posts = world.telegram.posts();
        posts.retain(|post| post.id >= question.id);
        posts.dedup_by_key(|post| post.text.clone());
        let shown = Vec::from_iter(posts.iter().map(|post| (&*post.text, post.buttons.len())));
        assert_eq!(shown, [("Let me see.\n\nWhich?\n\n✓ <Blue>", 0), ("Ordered.", 0)]);
    });
}

#[test]
fn only_the_person_who_was_asked_answers_and_in_a_group_needs_no_mention() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"allowed_users": [ANN, 13]})).await;
        let say = |user, text| world.telegram.say(GROUP, user, text);
        world.deliver(&say(ANN, "@everturn_bot a table")).await;
        let chat = world.latest(GROUP).await;
        let asked = ask(&world, &chat, &["2", "4"], None).await;
        let question = world.telegram.posts().pop().unwrap();
        for user in [13, BOB] {
            world.deliver(&world.telegram.click(&question, "2", user)).await;
        }
        assert_eq!(hints(&world), ["This question is for somebody else."; 2]);
        let reply_to = |id| json!({"reply_to_message": {"from": {"id": id}, "text": "Which?"}});
        for update in [
            say(13, "6"),
            say(ANN, "@pat how many?"),
            with(say(ANN, "sure"), reply_to(13)),
            say(ANN, "3"),
            say(ANN, "@everturn_bot 5"),
            with(say(ANN, "7"), reply_to(BOT_ID)),
        ] {
            world.deliver(&update).await;
        }
        assert_eq!(world.heard(&chat).await[1..], ["3", "5", "7"]);

        take_answer(&world, &chat, asked).await;
        world.deliver(&world.telegram.click(&question, "2", ANN)).await;
        assert_eq!(hints(&world)[2], "This can no longer be answered.");
        let closed = world.telegram.posts().remove(0);
        assert_eq!((closed.text, closed.buttons.len()), (question.text, 0));
    });
}

#[test]
fn a_button_from_before_new_does_not_answer_the_new_conversations_question() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("one").await;
        ask(&world, &world.chat, &["Red"], None).await;
        let old = world.telegram.posts().pop().unwrap();
        world.ask("/new").await;
        world.ask("two").await;
        let chat = world.latest(ANN).await;
        let (_, id) = ask(&world, &chat, &["Delete it all"], None).await;
        // The two conversations' offsets can coincide, and this makes them.
        let mut click = world.telegram.click(&old, "Red", ANN);
        click["callback_query"]["data"] =
            format!("q:{id}:0:{}", old.buttons[0].1.rsplit(':').next().unwrap()).into();
        world.deliver(&click).await;
        assert_eq!(world.heard(&chat).await, ["two"]);
        assert!(world.telegram.posts()[0].buttons.is_empty());
    });
}

#[test]
fn choices_are_buttons_where_they_fit_and_a_schema_is_explained() {
    let long = "*".repeat(61);
    let form = json!({"required": ["seats"], "properties": {
        "seats": {"type": "integer", "title": "Seats", "description": "How many <people>"},
        "the_day": {"type": "string", "format": "date"},
    }});
    let lines = "\n\nPlease answer with a line name: value for each of these:\n\n\
        • Seats: a whole number. How many <people>\n• the_day: a date such as 2030-12-31, if you wish.";
    for (choices, schema, ending, labels) in [
        (&[][..], None, String::new(), &[][..]),
        (&["a", &long], None, format!("\n\n• a\n• {long}"), &[]),
        (&[], Some(json!({"properties": {"ok": {"type": "boolean"}}})), String::new(), &["Yes", "No"]),
        (&[], Some(json!({"enum": ["S", 2]})), String::new(), &["S", "2"]),
        (&[], Some(json!({"type": "number"})), "\n\nPlease answer with a number.".to_owned(), &[]),
        (&[], Some(form), lines.to_owned(), &[]),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.ask("hi").await;
            ask(&world, &world.chat, choices, schema).await;
            let [question] = &world.telegram.posts()[..] else { panic!("not one message") };
            assert_eq!(question.text, format!("Let me see.\n\nWhich?{ending}"));
            assert_eq!(Vec::from_iter(question.buttons.iter().map(|(label, _)| label.as_str())), labels);
        });
    }
}

#[test]
fn a_question_that_is_answered_before_it_could_be_sent_is_still_shown() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.telegram.fail_next(SEND, Fault::RateLimited(40));
        world.exchange("First.").await;
        world.ask("a shirt").await;
        let asked = ask(&world, &world.chat, &["Red"], None).await;
        world.ask("red").await;
        take_answer(&world, &world.chat, asked).await;
        // Only the answer's turn lacks the text that has been sent, so a draft must follow that one.
        world.think(&world.chat).await;
        let answer = *world.open_turns(&world.chat).await.last().unwrap();
        assert_eq!(sim.state::<Outbox>(&world.chat).await.streaming_reply(), Some((answer, None)));
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.posted(), ["First.", "Let me see.\n\nWhich?\n\n✓ Red"]);
    });
}
