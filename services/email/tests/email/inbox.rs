//! These tests cover reading a mailbox.

use everturn_contracts::connection::Status;
use everturn_email_contract::limits;
use everturn_fakes::mail::Refusal;
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{DAY, MINUTE, SECOND, World, hello};

/// Creates a world whose mailbox is watched and already holds an old mail.
async fn watched(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.mail.receive(hello("old"));
    sim.advance(SECOND).await;
    world.connect(json!({"imap_url": world.mail.imap_url()})).await;
    sim.advance(20 * SECOND).await;
    world
}

async fn heard(world: &World<'_>) -> Vec<String> {
    let mut heard = Vec::new();
    for thread in world.routed().await {
        heard.extend(world.heard(&thread).await);
    }
    heard
}

#[test]
fn no_crash_passes_a_mail_that_is_not_stored_or_answers_an_old_one() {
    crash_at_every_step(async |sim| {
        let world = watched(sim).await;
        world.mail.receive(hello("one"));
        sim.advance(20 * SECOND).await;
        assert_eq!(heard(&world).await, ["one"]);
        assert_eq!(world.mail.sessions(), 1);
    });
}

#[test]
fn mail_that_comes_between_the_declaration_and_the_first_login_is_heard() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.advance(MINUTE).await;
        world.mail.receive(hello("old"));
        sim.advance(2 * SECOND).await;
        world.connect(json!({"imap_url": world.mail.imap_url(), "password": "wrong"})).await;
        world.mail.receive(hello("early"));
        sim.advance(MINUTE).await;
        assert!(heard(&world).await.is_empty());
        world.connect(json!({"imap_url": world.mail.imap_url()})).await;
        sim.advance(MINUTE).await;
        assert_eq!(heard(&world).await, ["early"]);
    });
}

#[test]
fn new_mail_is_taken_once_through_an_outage_and_a_new_uidvalidity() {
    simulate(async |sim| {
        let world = watched(sim).await;
        world.mail.receive(hello("one"));
        sim.advance(SECOND).await;
        assert_eq!(heard(&world).await, ["one"]);

        world.mail.receive(hello("two"));
        sim.crash_for(DAY).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.mail.commands("BODY.PEEK"), 2);
        world.mail.renumber();
        world.mail.receive(hello("three"));
        sim.advance(MINUTE).await;
        assert_eq!(heard(&world).await, ["one", "two", "three"]);

        let (commits, logins) = (sim.commits(), world.mail.commands("LOGIN"));
        sim.advance(10 * MINUTE).await;
        assert_eq!((sim.commits(), world.mail.commands("LOGIN")), (commits, logins));
    });
}

#[test]
fn a_mail_that_is_too_large_leaves_a_note_and_blocks_no_other() {
    simulate(async |sim| {
        let world = watched(sim).await;
        world.mail.receive(hello("large") + &"x".repeat(limits::MAIL_BYTES));
        world.mail.receive(hello("small"));
        sim.advance(SECOND).await;
        assert_eq!(
            heard(&world).await,
            ["[The body of this mail could not be read: it is larger than 25 MiB.]", "small"]
        );
    });
}

#[test]
fn a_server_that_does_not_offer_tls_is_given_no_password_and_no_mail() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.connect(json!({"imap_url": "imap://mail.test", "smtp_url": "smtp://mail.test"})).await;
        world.answer(&world.deliver(hello("one")).await, "hi").await;
        sim.advance(MINUTE).await;
        assert!(world.mail.commands("EHLO") > 0 && world.mail.commands(" STARTTLS") > 0);
        assert_eq!(["LOGIN", "AUTH", "MAIL"].map(|verb| world.mail.commands(verb)), [0; 3]);
    });
}

#[test]
fn a_mail_whose_body_is_refused_leaves_a_note_and_blocks_no_other() {
    for refusal in [Refusal::Body, Refusal::HangUp] {
        simulate(async |sim| {
            let world = watched(sim).await;
            world.mail.receive_refused(hello("damaged"), refusal);
            world.mail.receive(hello("next"));
            sim.advance(MINUTE).await;
            let note = "[The body of this mail could not be read: the mail server refused to hand it over.]";
            assert_eq!(heard(&world).await, [note, "next"]);
        });
    }
}

#[test]
fn a_mail_that_is_wholly_refused_is_passed_only_once_later_mail_can_be_read() {
    simulate(async |sim| {
        let world = watched(sim).await;
        for id in ["one", "two"] {
            world.mail.receive_refused(hello(id), Refusal::Everything);
        }
        sim.advance(30 * MINUTE).await;
        assert_eq!(world.problems().await, ["receiving: mail_refused"]);
        world.mail.stop_refusing();
        sim.advance(5 * MINUTE).await;
        assert_eq!((heard(&world).await.len(), world.status().await.status), (2, Status::Ok));

        world.mail.receive_refused(hello("damaged"), Refusal::Everything);
        sim.advance(MINUTE).await;
        world.mail.receive(hello("three"));
        sim.advance(MINUTE).await;
        assert_eq!(heard(&world).await, ["one", "two", "three"]);
        assert_eq!(world.problems().await, ["fetching: mail_skipped"]);
    });
}

#[test]
fn a_mailbox_with_no_uidnext_is_read_whether_or_not_it_holds_old_mail() {
    for old_mails in [0, 2] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.mail.hide_uidnext();
            for number in 0..old_mails {
                world.mail.hold_old(hello(&format!("old-{number}")));
            }
            world.connect(json!({"imap_url": world.mail.imap_url()})).await;
            sim.advance(MINUTE).await;
            world.mail.receive(hello("new"));
            sim.advance(MINUTE).await;
            assert_eq!(heard(&world).await, ["new"]);
        });
    }
}
