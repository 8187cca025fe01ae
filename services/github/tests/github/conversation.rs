//! These tests cover questions, a person's replies, files, guards and the connection's status.

use everturn_contracts::{
    approval::{self, Decider},
    calls::{Handling, Origin, Target, ToolCall, ToolResult},
    connection::Status,
    conversation::{File, Message, ModelCall, Reply, TurnsJoined},
    guard::{self, Ruling, TextJudged},
    handoff::Replied,
    model::{AskedCall, ModelName},
    question::{Answer, Asked, Closed},
};
use everturn_descriptor::hooks::read_status;
use everturn_fakes::github::Fault;
use everturn_sdk::{
    Blob, Outcome, Payload, Settled,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{DAY, MINUTE, Turn, WORKING, World, reply};

const QUESTION: &str = "I can.\n\nWhich, @\u{200b}all?\n\n- Red\n- Blue";

fn file() -> File {
    File { name: "report.pdf".to_owned(), media_type: "application/pdf".to_owned(), blob: Blob::default() }
}

impl World<'_> {
    async fn open_call(&self, Turn(issue, turn): &Turn, origin: Origin, handling: Handling) -> u64 {
        let message = self.sim.events::<Message>(issue).await.into_iter().find(|it| it.offset == *turn);
        let call = ToolCall {
            turns: vec![*turn],
            origin,
            tool: "tool".to_owned(),
            arguments: Payload::new(&json!({"text": "secret"})).unwrap(),
            target: Target::ReadResult,
            principal: message.unwrap().event.principal,
            repeatable: false,
            doubted: Vec::new(),
            timeout_seconds: 60,
            approval: None,
            handling,
        };
        self.sim.append(issue, call).await
    }

    /// Has the model ask a question, and returns the event that would close it with no answer.
    async fn put_question(&self, turn: &Turn) -> Closed {
        let asked = AskedCall {
            id: "1".to_owned(),
            name: "ask_user".to_owned(),
            arguments: "{}".to_owned(),
            signature: None,
        };
        self.end(turn, Outcome::Succeeded(Reply { calls: vec![asked], ..reply("I can.") })).await;
        let call = self.open_call(turn, Origin::Model { request: 0, index: 0 }, Handling::default()).await;
        let (question, choices) = ("Which, @all?".to_owned(), vec!["Red".to_owned(), "Blue".to_owned()]);
        let asked = Asked {
            call,
            turns: vec![turn.1],
            question,
            choices,
            schema: None,
            expires_at: self.sim.now() + DAY,
            state: None,
        };
        let question = self.sim.append(&turn.0, asked).await;
        self.sim.advance(MINUTE).await;
        Closed { call, question, answer: None }
    }

    /// Takes the last message as the answer, and ends both turns.
    async fn take_answer(&self, Turn(issue, first): &Turn, closed: Closed) {
        let turns = vec![*first, self.last_turn(1).await.1];
        let answer = Some(Answer { turn: turns[1], text: "Red".to_owned(), value: None });
        self.sim.append(issue, Closed { answer, ..closed }).await;
        let joined = TurnsJoined {
            turns: turns.clone(),
            agent: "default".to_owned(),
            run: None,
            guarded: false,
            questions: Vec::new(),
        };
        self.sim.append(issue, joined).await;
        self.sim
            .append(issue, self.think_together(issue, turns, Outcome::Succeeded(reply("Red it is."))).await)
            .await;
        self.sim.advance(MINUTE).await;
    }
}

#[test]
fn no_crash_loses_a_question_which_stays_above_its_answer_and_the_reply() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.store(&world.github.say(1, "ann", "@helper paint it")).await;
        sim.advance(MINUTE).await;
        let turn = world.last_turn(1).await;
        let closed = world.put_question(&turn).await;
        assert_eq!(world.posted(), [format!("{QUESTION}\n\n@ann, your next comment here is the answer.")]);
        world.store(&world.github.say(1, "ann", "Red")).await;
        sim.advance(MINUTE).await;
        world.take_answer(&turn, closed).await;
        assert_eq!(world.heard(1).await[1], "Red");
        assert_eq!(world.posted(), [QUESTION, "Red it is."]);
    });
}

#[test]
fn only_the_person_asked_answers_without_a_mention_and_only_while_the_question_is_open() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        github.grant("bob", "write");
        let turn = world.ask(1).await;
        world.deliver(&github.say(1, "ann", "Too early")).await;
        let closed = world.put_question(&turn).await;
        world.deliver(&github.say(1, "bob", "Blue")).await;
        world.deliver(&github.say(1, "ann", "@bob which?")).await;
        world.deliver(&github.say_in_review(1, None, "ann", "Elsewhere")).await;
        assert_eq!(world.routed().await[1..], ["not_directed"; 4]);

        world.deliver(&github.say(1, "ann", "> Which?\r\n\r\n@Helper, Red")).await;
        world.take_answer(&turn, closed).await;
        world.deliver(&github.say(1, "ann", "Thanks")).await;
        assert_eq!(world.heard(1).await[1..], ["Red"]);
        sim.replay(&[&world.router(), &turn.0]).await;
        world.stays_quiet().await;
    });
}

#[test]
fn a_question_of_a_turn_from_the_api_gets_a_comment_which_becomes_the_reply_if_nobody_answers() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer(&world.ask(1).await, "First.").await;
        let turn = Turn(world.issue(1), sim.append(&world.issue(1), Message::new("paint it")).await);
        let closed = world.put_question(&turn).await;
        assert_eq!(world.posted()[1], format!("{QUESTION}\n\nTo answer, mention @helper in a comment."));
        sim.append(&turn.0, closed).await;
        world.answer(&turn, "Grey, then.").await;
        assert_eq!(world.posted(), ["First.", "I can.\n\nGrey, then."]);
    });
}

#[test]
fn a_persons_reply_is_posted_once_whether_or_not_a_request_waits_and_files_are_named() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let by = Decider { token: "admin".to_owned(), user: None };
        let replied =
            Replied { text: "Done.".to_owned(), files: Vec::new(), name: Some("Maria".to_owned()), by };
        let Turn(issue, _) = world.ask(1).await;
        sim.append(&issue, replied.clone()).await;
        sim.append(&issue, Message::new("from the API")).await;
        sim.append(&issue, Replied { name: None, ..replied.clone() }).await;
        sim.append(&issue, Replied { name: None, files: vec![file()], ..replied }).await;
        sim.advance(MINUTE).await;
        assert_eq!(
            world.posted(),
            ["**Maria**:\nDone.", "Done.", "Done.\n\n(The file report.pdf could not be sent here.)"]
        );
        assert_eq!(world.responses(1).await, ["reply"; 3]);
    });
}

#[test]
fn a_result_is_posted_only_if_it_is_the_users_to_see() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (turn, by_model) = (world.ask(1).await, Origin::Model { request: 0, index: 0 });
        for (origin, for_user) in
            [(by_model, false), (Origin::Guard { subject: 0, index: 0 }, true), (by_model, true)]
        {
            let request = world.open_call(&turn, origin, Handling::default()).await;
            let outcome = Outcome::Succeeded(ToolResult {
                files: vec![file()],
                for_user,
                ..ToolResult::from(String::new())
            });
            sim.append(&turn.0, Settled::<ToolCall> { request, attempt: 0, outcome }).await;
        }
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), [WORKING, "(The file report.pdf could not be sent here.)"]);
    });
}

#[test]
fn a_guarded_reply_is_never_posted_before_its_verdict_and_a_review_shows_no_arguments() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn @ Turn(issue, id) = &world.ask(1).await;
        let thinking = ModelCall {
            turns: vec![*id],
            guarded: true,
            models: vec![ModelName::Demo],
            ..ModelCall::default()
        };
        let (request, outcome) = (sim.append(issue, thinking).await, Outcome::Succeeded(reply("secret")));
        let subject = sim.append(issue, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
        let call = world.open_call(turn, Origin::Guard { subject, index: 0 }, Handling::default()).await;
        sim.append(issue, approval::Asked { call, id: approval::id(issue, call) }).await;
        sim.advance(MINUTE).await;
        assert!(world.posted()[0].starts_with("A person has to look at this"));
        let error = everturn_sdk::Fault::new(guard::BLOCKED, "it has a secret");
        sim.append(
            issue,
            TextJudged { subject, ruling: Ruling::Blocked { error, text: "Please call us.".to_owned() } },
        )
        .await;
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), ["Please call us."]);
        assert!(!format!("{:?}", world.github.calls("")).contains("secret"));
    });
}

#[test]
fn refused_credentials_show_in_the_status_until_a_call_succeeds() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let connection = world.connections().open("default", "hub").await.unwrap().unwrap().connection;
        let status = async || read_status(sim.journal(), "default", "hub", &connection).await.unwrap().status;
        world.github.fail_always("/", Some(Fault::Status(401)));
        world.store(&world.github.say(1, "ann", "@helper why?")).await;
        sim.advance(MINUTE).await;
        assert_eq!(status().await, Status::Failing);
        world.github.fail_always("/", None);
        sim.advance(10 * MINUTE).await;
        assert_eq!(status().await, Status::Ok);
    });
}
