//! These tests cover who is admitted, in which thread, and who is answered.

use everturn_contracts::hook::Received;
use everturn_descriptor::hooks::Declaration;
use everturn_email_contract::limits;
use everturn_fakes::mail::{ADDRESS, Fault, proven};
use everturn_sdk::{
    Started,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{ANN, BOB, DAY, MINUTE, SECOND, World, hello};

#[test]
fn no_crash_loses_or_repeats_a_mail_or_splits_its_thread() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.deliver(hello("one")).await;
        world.deliver(proven(ANN, "In-Reply-To: <one@home.test>\n\ntwo")).await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.heard(&world.routed().await[0]).await, ["one", "two"]);
    });
}

#[test]
fn a_late_copy_is_a_duplicate_and_a_reused_or_missing_message_id_is_not() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.refuse_next::<Started<Received>>();
        world.deliver(hello("one")).await;
        sim.crash_for(30 * DAY).await;
        world.deliver(format!("Received: by another way\n{}", hello("one").replace('\r', ""))).await;
        assert_eq!(world.routed().await.len(), 1);

        let reused = world.deliver(hello("one") + "and more").await;
        assert_eq!(world.heard(&reused).await, ["one\nand more"]);
        for hop in ["a", "a", "b"] {
            world.deliver(proven(ANN, &format!("Received: by {hop}\n\nyes"))).await;
        }
        let threads = world.routed().await;
        assert_eq!(threads.len(), 4);
        world.answer(&threads[3], "ok").await;
        assert_eq!(
            (world.last().subject(), world.last().header("In-Reply-To")),
            ("Re:".to_owned(), String::new())
        );
    });
}

#[test]
fn a_thread_is_found_when_the_provider_rewrites_message_id_and_the_client_drops_references() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        world.answer(&thread, "hi").await;
        let (to, id) = (world.last().header("Reply-To"), world.last().header("Message-ID"));
        for headers in [
            format!("To: {to}\nIn-Reply-To: <rewritten@relay.test>\nReferences: <rewritten@relay.test>"),
            format!("To: {ADDRESS}\nIn-Reply-To: {id}"),
            "References: <x@y> <one@home.test> <rewritten@relay.test>".to_owned(),
        ] {
            assert_eq!(world.deliver(proven(ANN, &format!("{headers}\n\nmore"))).await, thread, "{headers}");
        }
    });
}

#[test]
fn a_thread_is_joined_only_with_its_token_by_an_allowed_sender_who_gets_their_own_answer() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let joining =
            format!("To: {}\n\nme too", ADDRESS.replace('@', &format!("+{}@", &thread["desk:".len()..])));
        assert_eq!(world.deliver(proven("eve@else.test", &joining)).await, "sender_not_allowed");
        let guess = format!("To: agent+{}@desk.test\nIn-Reply-To: <one@home.test>\n\nguess", "0".repeat(32));
        let other = world.deliver(proven(BOB, &guess)).await;
        assert!(other != thread && !other.contains(&"0".repeat(32)) && other.starts_with("desk:"));
        assert_eq!(world.deliver(proven(BOB, &joining)).await, thread);

        // Both replies are then in the outbox at once.
        for _ in 0..3 {
            world.mail.fail_next(Fault::Refuse(451));
        }
        world.answer(&thread, "for Ann").await;
        world.answer(&thread, "for Bob").await;
        sim.advance(MINUTE).await;
        let sent: Vec<_> =
            world.mail.sent().iter().map(|sent| format!("{} {:?}", sent.text(), sent.recipients)).collect();
        assert_eq!(sent, [format!("for Ann [{ANN:?}]"), format!("for Bob [{BOB:?}]")]);
    });
}

#[test]
fn from_proves_nothing_and_nobody_is_allowed_by_default() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let below = |top: &[u8], id| [top, b"\r\n", hello(id).as_bytes()].concat();
        for (raw, reason) in [
            (format!("From: {ANN}\r\n\r\nhi").into_bytes(), "sender_unproven"),
            (below(b"Authentication-Results: mx.desk.test; none", "a"), "sender_unproven"),
            (below(b"Authentication-Results: mx.desk.test; spf=fail (\xff)", "b"), "sender_unproven"),
            (below(b"From: bob@home.test", "c"), "sender_unusable"),
            (proven("eve@else.test, ann@home.test", "\nhi").into_bytes(), "sender_unusable"),
            (proven("ann@nothome.test", "\nhi").into_bytes(), "sender_not_allowed"),
            (Vec::new(), "not_understood"),
        ] {
            assert_eq!(world.deliver(raw).await, reason);
        }
        world.connect(json!({"allowed_senders": null})).await;
        assert_eq!(world.deliver(hello("d")).await, "sender_not_allowed");
    });
}

#[test]
fn automatic_mail_is_recorded_and_never_answered_whatever_its_address() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        world.answer(&thread, "hi").await;
        let to = world.last().header("Reply-To");
        let kinds = [
            ("Auto-Submitted: Auto-Replied; owner=x", "automatic_mail"),
            ("Precedence: bulk", "automatic_mail"),
            ("X-Autoreply: yes", "automatic_mail"),
            ("Return-Path: <>", "bounce"),
            ("Content-Type: multipart/report; boundary=b", "bounce"),
            ("List-Id: <all.home.test>", "list_mail"),
        ];
        for (index, (header, reason)) in kinds.into_iter().enumerate() {
            let away =
                proven(&format!("away-{index}@home.test"), &format!("To: {to}\n{header}\n\nI am away"));
            assert_eq!(world.deliver(away).await, reason);
        }
        assert_eq!(world.deliver(world.last().raw).await, "own_mail");
        assert_eq!(world.deliver(proven("MAILER-DAEMON@else.test", "\nlost")).await, "bounce");
        assert_eq!(
            (world.heard(&thread).await.len(), world.open_turns(&thread).await.len()),
            (1 + kinds.len(), 0)
        );

        let person =
            format!("To: {to}\nAuto-Submitted: No (a person)\nX-Auto-Response-Suppress: All\n\nback");
        assert_eq!(world.deliver(proven(ANN, &person)).await, thread);
        assert_eq!((world.open_turns(&thread).await.len(), world.mail.sent().len()), (1, 1));
    });
}

#[test]
fn the_budget_stops_a_loop_that_no_header_shows_while_its_address_changes() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        world.answer(&thread, "hi").await;
        let to = world.last().header("Reply-To");
        let echo =
            |round: usize| proven(&format!("robot-{round}@home.test"), &format!("To: {to}\n\nI am away"));
        for round in 1..limits::MAIL_THREAD_REPLIES {
            assert_eq!(world.deliver(echo(round)).await, thread);
        }
        sim.crash().await;
        assert_eq!(world.deliver(echo(100)).await, "reply_budget_spent");
        assert_eq!(world.open_turns(&thread).await.len(), limits::MAIL_THREAD_REPLIES - 1);

        world.connect(json!({"replies_per_hour": limits::MAIL_THREAD_REPLIES + 1})).await;
        assert!(world.deliver(hello("two")).await.starts_with("desk:"));
        assert_eq!(world.deliver(proven("robot-new@home.test", "\nanew")).await, "reply_budget_spent");
        sim.crash_for(DAY).await;
        assert_eq!(world.deliver(echo(101)).await, thread);
    });
}

#[test]
fn a_bad_field_is_named_and_no_error_repeats_a_password() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (field, value) in [
            ("address", json!("a@b\r\nBcc: c@d")),
            ("smtp_url", json!("smtps://ann:hunter2@mail.test")),
            ("imap_url", json!("https://mail.test")),
            ("password", json!("hunter2\r\nA1 LOGOUT")),
            ("webhook_secret", json!("hunter2")),
            ("authserv_id", json!(null)),
            ("authserv_id", json!("spf=pass")),
            ("authserv_id", json!("*")),
            ("authserv_id", json!("*.com")),
            ("group", json!("support")),
            ("oauth_token_url", json!("hunter2")),
            ("oauth_token_url", json!("https://login.test/token")),
            ("allowed_senders", json!(["home.test"])),
            ("replies_per_hour", json!(0)),
        ] {
            let error = Declaration::parse(world.fields(json!({field: value}))).err().unwrap().to_string();
            assert!(error.contains(field) && !error.contains("hunter2"), "{error}");
        }
    });
}
