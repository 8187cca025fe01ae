//! These tests cover questions, a person's replies, files and guards.

use everturn_contracts::{
    approval::{self, Decider},
    calls::{Handling, Origin, Target, ToolCall, ToolResult},
    conversation::{File, Message, ModelCall, Principal, Reply, TurnsJoined},
    guard::{self, Ruling, TextJudged},
    handoff::Replied,
    model::{AskedCall, ModelName},
    question::{Answer, Asked, Closed},
};
use everturn_email_contract::limits;
use everturn_fakes::mail::{Fault, proven};
use everturn_sdk::{
    Outcome, Payload, Settled,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{ANN, BOB, DAY, MINUTE, SECOND, World, hello, reply};

fn call(turns: Vec<u64>, origin: Origin, handling: Handling) -> ToolCall {
    ToolCall {
        turns,
        origin,
        tool: "tool".to_owned(),
        arguments: Payload::new(&json!({"text": "secret"})).unwrap(),
        target: Target::ReadResult,
        principal: Some(Principal { tenant: None, user: format!("email:{ANN}") }),
        repeatable: false,
        doubted: Vec::new(),
        timeout_seconds: 60,
        approval: None,
        handling,
    }
}

fn by_person(text: &str, files: Vec<File>) -> Replied {
    let by = Decider { token: "admin".to_owned(), user: None };
    Replied { text: text.to_owned(), files, name: Some("Maria".to_owned()), by }
}

impl World<'_> {
    /// Has the model say something and make a call in the first open turn. Returns the call's offset.
    async fn call(&self, thread: &str, said: &str, handling: Handling) -> u64 {
        let (request, turns) = (self.think(thread).await, vec![self.open_turns(thread).await[0]]);
        let asked = AskedCall {
            id: "1".to_owned(),
            name: "tool".to_owned(),
            arguments: "{}".to_owned(),
            signature: None,
        };
        self.end(thread, request, Outcome::Succeeded(Reply { calls: vec![asked], ..reply(said) })).await;
        self.sim
            .append(&self.stream(thread), call(turns, Origin::Model { request, index: 0 }, handling))
            .await
    }

    async fn settle(&self, thread: &str, request: u64, result: ToolResult) {
        let outcome = Outcome::Succeeded(result);
        self.sim.append(&self.stream(thread), Settled::<ToolCall> { request, attempt: 0, outcome }).await;
        self.sim.advance(20 * SECOND).await;
    }

    async fn file(&self, thread: &str, name: &str, media_type: &str, content: Vec<u8>) -> File {
        let blob = self.sim.journal().stream(&self.stream(thread)).put_blob(&content.into()).await.unwrap();
        File { name: name.to_owned(), media_type: media_type.to_owned(), blob }
    }
}

#[test]
fn no_crash_loses_a_question_and_the_next_mail_of_the_person_asked_is_its_bare_answer() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.deliver(hello("one")).await;
        sim.advance(20 * SECOND).await;
        let thread = world.routed().await.remove(0);
        let (stream, turns) = (world.stream(&thread), world.open_turns(&thread).await);
        let call = world.call(&thread, "I can do that.", Handling::default()).await;
        let (question, choices) = ("Which colour?".to_owned(), vec!["Red".to_owned(), "<b>Blue".to_owned()]);
        let asked =
            Asked { call, turns, question, choices, schema: None, expires_at: sim.now() + DAY, state: None };
        let question = sim.append(&stream, asked).await;
        sim.advance(20 * SECOND).await;
        let text = world.last().text();
        assert!(
            text.starts_with("I can do that.\n\nWhich colour?")
                && text.contains(" Red\n")
                && text.ends_with(" <b>Blue"),
            "{text}"
        );

        let to = world.last().header("Reply-To");
        world
            .deliver(proven(
                ANN,
                &format!("To: {to}\n\nRed\n-- \nAnn\n\nagent@desk.test wrote:\n> Which colour?"),
            ))
            .await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.messages(&thread).await[1].text, "Red");

        let turns = world.open_turns(&thread).await;
        let answer = Some(Answer { turn: turns[1], text: "Red".to_owned(), value: None });
        sim.append(&stream, Closed { call, question, answer }).await;
        sim.append(
            &stream,
            TurnsJoined {
                turns: turns.clone(),
                agent: "default".to_owned(),
                run: None,
                guarded: false,
                questions: Vec::new(),
            },
        )
        .await;
        let request = sim
            .append(&stream, ModelCall { turns, models: vec![ModelName::Demo], ..ModelCall::default() })
            .await;
        world.end(&thread, request, Outcome::Succeeded(reply("Red it is."))).await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.last().text(), "Red it is.");
    });
}

#[test]
fn a_persons_reply_is_sent_with_its_files_unchanged_and_a_replay_sends_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let (csv, noise) = ("a,b\n1,café \r\n.\n".as_bytes().to_vec(), Vec::from_iter(0..=255));
        let files = vec![
            world.file(&thread, "Größe \"1\".csv", "text/csv; charset=utf-8", csv.clone()).await,
            world.file(&thread, "a\r\nBcc: e@e.test", "x/y\r\nBcc: e@e.test", noise.clone()).await,
        ];
        sim.append(&world.stream(&thread), by_person("Here.", files)).await;
        sim.append(&world.stream(&thread), by_person("Anything else?", Vec::new())).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.texts(), ["Maria:\nHere.", "Maria:\nAnything else?"]);
        let file = |name: &str, kind: &str, content| (name.to_owned(), kind.to_owned(), content);
        assert_eq!(
            world.mail.sent()[0].files(),
            [
                file("Größe  1 .csv", "text/csv", csv),
                file("a  Bcc: e@e.test", "application/octet-stream", noise)
            ]
        );
        sim.replay(&[&world.stream(&thread)]).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.mail.sent().len(), 2);
    });
}

#[test]
fn files_that_are_too_large_or_are_refused_are_named_and_the_words_still_arrive() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        // Only a file's stated size decides which mail it goes in, so the test need not store that much.
        let mut files = Vec::new();
        for (name, bytes) in [("huge", limits::MAIL_FILE_BYTES + 1), ("first", 1)] {
            let mut file = world.file(&thread, name, "application/pdf", vec![1]).await;
            file.blob.bytes = bytes as u64;
            files.push(file);
        }
        sim.append(&world.stream(&thread), by_person("Here.", files.clone())).await;
        sim.advance(MINUTE).await;
        assert!(world.last().text().ends_with("Here.\n\n(The file huge could not be sent here.)"));
        assert_eq!(world.last().files().len(), 1);

        world.mail.fail_next(Fault::Refuse(552));
        sim.append(&world.stream(&thread), by_person("Again.", files.split_off(1))).await;
        sim.advance(MINUTE).await;
        assert!(world.last().text().ends_with("Again.\n\n(The file first could not be sent here.)"));
    });
}

#[test]
fn an_agents_file_and_a_background_result_go_to_whoever_asked_though_another_has_written_since() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let shown = Handling { show_result: true, ..Handling::default() };
        let first = world.call(&thread, "", shown.clone()).await;
        let second = world.call(&thread, "", Handling { background: true, ..shown }).await;
        world
            .deliver(proven(BOB, &format!("To: agent+{}@desk.test\n\nme too", &thread["desk:".len()..])))
            .await;
        let files = vec![world.file(&thread, "a.pdf", "application/pdf", vec![1]).await];
        world.settle(&thread, first, ToolResult { files, ..ToolResult::from("Draft".to_owned()) }).await;
        world.answer(&thread, "Started").await;
        world.answer(&thread, "Hello Bob").await;
        world.settle(&thread, second, ToolResult::from("Export".to_owned())).await;
        sim.append(&world.stream(&thread), Message { result_of: Some(second), ..Message::new("result") })
            .await;
        world.answer(&thread, "Done").await;

        let sent = world.mail.sent();
        let summary =
            sent.iter().map(|it| format!("{} {} {}", it.text(), it.files().len(), &it.recipients[0][..3]));
        assert_eq!(
            Vec::from_iter(summary),
            ["Draft 1 ann", "Started 0 ann", "Hello Bob 0 bob", "Export 0 ann", "Done 0 ann"]
        );
    });
}

#[test]
fn a_guarded_reply_is_never_sent_before_its_verdict_and_a_review_shows_no_arguments() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let (stream, turns) = (world.stream(&thread), world.open_turns(&thread).await);
        let thinking = ModelCall {
            turns: turns.clone(),
            guarded: true,
            models: vec![ModelName::Demo],
            ..ModelCall::default()
        };
        let (request, outcome) = (sim.append(&stream, thinking).await, Outcome::Succeeded(reply("secret")));
        let subject = sim.append(&stream, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
        let call =
            sim.append(&stream, call(turns, Origin::Guard { subject, index: 0 }, Handling::default())).await;
        sim.append(&stream, approval::Asked { call, id: approval::id(&stream, call) }).await;
        sim.advance(MINUTE).await;
        let error = everturn_sdk::Fault::new(guard::BLOCKED, "it has a secret");
        sim.append(
            &stream,
            TextJudged { subject, ruling: Ruling::Blocked { error, text: "Please call us.".to_owned() } },
        )
        .await;
        sim.advance(MINUTE).await;
        assert_eq!(world.texts(), ["A person has to look at this before I go on.", "Please call us."]);
    });
}
