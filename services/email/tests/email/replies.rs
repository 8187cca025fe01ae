//! These tests follow a reply from the end of a turn to the SMTP server.

use std::{collections::BTreeSet, sync::atomic::Ordering};

use everturn_channel::Post;
use everturn_contracts::{
    account,
    approval::{self, Asked, Needed, Reason},
    calls::{Origin, Target, ToolCall},
    conversation::{ModelCall, Reply},
    model::AskedCall,
};
use everturn_fakes::mail::{Fault, proven};
use everturn_sdk::{
    Outcome, Payload, Settled, Started,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{ANN, DAY, MINUTE, SECOND, World, hello, reply};

fn more(text: &str) -> String {
    proven(ANN, &format!("In-Reply-To: <one@home.test>\n\n{text}"))
}

#[test]
fn no_crash_loses_a_reply_or_sends_it_under_another_message_id() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.deliver(hello("one")).await;
        sim.advance(20 * SECOND).await;
        world.answer(&world.routed().await[0], "hi").await;
        sim.advance(20 * SECOND).await;
        let ids: BTreeSet<_> = world.mail.sent().iter().map(|sent| sent.header("Message-ID")).collect();
        assert_eq!(ids.len(), 1);
    });
}

#[test]
fn a_reply_is_threaded_and_marked_and_a_replay_calls_nobody() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let headers = "Message-ID: <b@x>\nReferences: <a@x>\nReply-To: eve@else.test\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe=0D=0ABcc:_eve@else.test?=";
        let thread = world.deliver(proven(ANN, &format!("{headers}\n\nhi"))).await;
        world.answer(&thread, "hello").await;
        let sent = world.last();
        assert_eq!(
            (sent.subject(), &sent.recipients),
            ("Re: Grüße  Bcc: eve@else.test".to_owned(), &vec![ANN.to_owned()])
        );
        let headers = ["In-Reply-To", "References", "Auto-Submitted", "X-Auto-Response-Suppress", "Bcc"];
        assert_eq!(
            headers.map(|name| sent.header(name)),
            ["<b@x>", "<a@x> <b@x>", "auto-replied", "All", ""]
        );

        let commands = world.mail.commands("");
        sim.replay(&[&world.router(), &world.stream(&thread)]).await;
        sim.advance(MINUTE).await;
        assert_eq!((world.mail.commands(""), sim.owed().await.len()), (commands, 0));
    });
}

#[test]
fn the_models_text_is_never_a_header_a_command_live_markup_or_an_image() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let long = "é".repeat(2000);
        let markdown = format!(
            "Bcc: eve@else.test\r\n\r\n.\r\n\r\nQUIT\0 **bold** <script>x</script> ![a](https://e.test/p.png) \
             [b](javascript:x) [c](https://e.test/\"onclick=\"x)\n\n```\n<img src=x>\r.\n```\n\n{long}"
        );
        world.answer(&world.deliver(hello("one")).await, &markdown).await;
        let (sent, html) = (world.last(), world.last().html());
        assert_eq!((sent.header("Bcc"), sent.recipients.len()), (String::new(), 1));
        assert!(sent.text().starts_with("Bcc: eve@else.test\n\n.\n\nQUIT") && sent.text().ends_with(&long));
        assert!(html.contains("<b>bold</b> &lt;script&gt;") && html.contains("<pre>&lt;img"), "{html}");
        for live in ["<script", "<img", "href=\"javascript", "\"onclick"] {
            assert!(!html.contains(live), "{html}");
        }
    });
}

#[test]
fn a_reply_in_doubt_is_sent_again_under_its_message_id_only_while_it_is_fresh() {
    for (outage, copies) in [(MINUTE, 2), (7 * DAY, 1)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.mail.fail_next(Fault::TakeThenHang);
            world.answer(&world.deliver(hello("one")).await, "hi").await;
            sim.crash_for(outage).await;
            sim.advance(MINUTE).await;
            let ids: Vec<_> = world.mail.sent().iter().map(|sent| sent.header("Message-ID")).collect();
            assert_eq!(ids, vec![ids[0].clone(); copies]);
        });
    }
}

#[test]
fn a_reply_that_was_not_begun_is_sent_after_a_crash_unless_it_has_expired() {
    for (outage, sessions) in [(MINUTE, 1), (7 * DAY, 0)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.deliver(hello("one")).await;
            let (request, outcome) = (world.think(&thread).await, Outcome::Succeeded(reply("hi")));
            sim.append_undelivered(
                &world.stream(&thread),
                Settled::<ModelCall> { request, attempt: 1, outcome },
            )
            .await;
            sim.crash_for(outage).await;
            sim.advance(MINUTE).await;
            assert_eq!((world.mail.commands("EHLO"), world.mail.sent().len()), (sessions, sessions));
        });
    }
}

#[test]
fn a_4xx_or_a_refused_start_is_tried_again_and_a_5xx_or_a_crash_loop_blocks_no_other_reply() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        sim.refuse_next::<Started<Post>>();
        world.mail.fail_next(Fault::Refuse(451));
        world.mail.fail_next(Fault::Refuse(452));
        world.answer(&thread, "put off twice").await;
        sim.advance(MINUTE).await;
        world.mail.fail_next(Fault::Refuse(550));
        world.deliver(more("a")).await;
        world.answer(&thread, "refused").await;
        sim.advance(MINUTE).await;
        assert_eq!(world.mail.commands("DATA"), 4);

        world.deliver(more("b")).await;
        world.has_bug.store(true, Ordering::Relaxed);
        world.answer(&thread, "crashing").await;
        sim.advance(30 * MINUTE).await;
        world.has_bug.store(false, Ordering::Relaxed);
        world.deliver(more("c")).await;
        world.answer(&thread, "last").await;
        assert_eq!(world.texts(), ["put off twice", "last"]);
    });
}

#[test]
fn a_reply_waits_for_a_wrong_password_to_be_mended() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.connect(json!({"smtp_password": "wrong"})).await;
        world.answer(&world.deliver(hello("one")).await, "hi").await;
        sim.advance(MINUTE).await;
        assert_eq!((world.mail.commands("AUTH"), world.texts().len()), (1, 0));
        world.connect(json!({})).await;
        sim.advance(10 * MINUTE).await;
        assert_eq!(world.texts(), ["hi"]);
    });
}

#[test]
fn a_turn_that_fails_or_waits_for_approval_tells_the_person() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let failure = Outcome::Failed(everturn_sdk::Fault::new("model_rejected", "key sk-123 is wrong"));
        world.end(&thread, world.think(&thread).await, failure).await;
        assert_eq!(world.texts(), ["Sorry, I could not answer that (model_rejected). Please try again."]);

        world.deliver(more("refund it")).await;
        let (request, tool, stream) =
            (world.think(&thread).await, "refund".to_owned(), world.stream(&thread));
        let asked =
            AskedCall { id: "1".to_owned(), name: tool.clone(), arguments: "{}".to_owned(), signature: None };
        world.end(&thread, request, Outcome::Succeeded(Reply { calls: vec![asked], ..reply("") })).await;
        let call = ToolCall {
            turns: world.open_turns(&thread).await,
            origin: Origin::Model { request, index: 0 },
            tool,
            arguments: Payload::new(&json!({})).unwrap(),
            target: Target::ReadResult,
            principal: None,
            repeatable: false,
            doubted: Vec::new(),
            timeout_seconds: 60,
            approval: Some(Needed {
                reason: Reason::Tool,
                expires_at: sim.now() + DAY,
                user_may_approve: false,
                note: None,
            }),
            handling: Default::default(),
        };
        let ungated = ToolCall { approval: None, ..call.clone() };
        let call = sim.append(&stream, call).await;
        sim.append(&stream, Asked { call, id: approval::id(&stream, call) }).await;
        sim.advance(SECOND).await;
        assert!(world.last().text().starts_with("I need approval to call refund,"));

        // The link to connect an account is sent only if the mail's recipient is the call's user.
        for (user, integration, is_sent) in
            [(crate::world::BOB, "crm", false), (crate::world::ANN, "notes", true)]
        {
            let principal = Some(everturn_sdk::Principal { tenant: None, user: format!("email:{user}") });
            let call = sim.append(&stream, ToolCall { principal, ..ungated.clone() }).await;
            let request = account::Request {
                id: approval::id(&stream, call),
                integration: integration.to_owned(),
                url: Some("https://agents.example/connect/default/secret".to_owned()),
                shared: true,
                expires_at: sim.now() + DAY,
            };
            sim.append(&stream, account::Needed { call, request }).await;
            sim.advance(10 * SECOND).await;
            assert_eq!(world.texts().iter().any(|text| text.contains("/connect/default/secret")), is_sent);
        }
    });
}
