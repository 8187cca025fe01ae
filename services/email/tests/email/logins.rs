//! These tests cover logging in by OAuth, and the status that tells of a refused login.

use everturn_contracts::connection::Status;
use everturn_descriptor::hooks::Connections;
use everturn_fakes::mail::REFRESH_TOKEN;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use everturn_secrets::Vault;
use serde_json::{Value, json};

use crate::world::{DAY, MINUTE, SECOND, World, hello, keyring};

impl World<'_> {
    async fn connect_by_oauth(&self, more: Value) {
        let mut fields = self.mail.oauth();
        fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.connect(fields).await;
    }

    /// Has a new thread answered, and returns whether the reply was sent.
    async fn can_send(&self, id: &str) -> bool {
        self.answer(&self.deliver(hello(id)).await, id).await;
        self.sim.advance(10 * MINUTE).await;
        self.texts().iter().any(|text| text == id)
    }
}

#[test]
fn a_refused_password_shows_in_the_status_until_it_is_mended_and_is_recorded_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        assert_eq!(world.status().await.status, Status::Unknown);
        world.connect(json!({"imap_url": world.mail.imap_url(), "password": "hunter2"})).await;
        sim.advance(MINUTE).await;
        let (commits, logins) = (sim.commits(), world.mail.commands("LOGIN"));
        sim.advance(10 * MINUTE).await;
        assert!(world.mail.commands("LOGIN") > logins && sim.commits() == commits);

        assert!(!world.can_send("one").await);
        let status = world.status().await;
        assert_eq!(world.problems().await, ["receiving: login_refused", "sending: smtp_refused"]);
        assert!(status.status == Status::Failing && !format!("{status:?}").contains("hunter2"));

        world.connect(json!({"imap_url": world.mail.imap_url()})).await;
        sim.advance(10 * MINUTE).await;
        assert_eq!((world.status().await.status, world.texts().len()), (Status::Ok, 1));
    });
}

#[test]
fn both_servers_take_one_token_which_is_renewed_when_it_expires_or_is_refused() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.connect_by_oauth(json!({"imap_url": world.mail.imap_url()})).await;
        sim.advance(MINUTE).await;
        world.mail.receive(hello("one"));
        sim.advance(MINUTE).await;
        world.answer(&world.routed().await[0], "hi").await;
        assert_eq!(
            (world.texts().len(), world.mail.tokens_issued(), world.mail.commands("LOGIN")),
            (1, 1, 0)
        );

        sim.advance(60 * MINUTE).await;
        assert!(world.can_send("expired").await);
        assert_eq!(world.mail.commands("AUTH XOAUTH2"), 2);
        world.mail.revoke_access_tokens();
        assert!(world.can_send("revoked").await);

        world.mail.revoke_access_tokens();
        world.mail.renumber();
        sim.advance(MINUTE).await;
        assert_eq!(
            (world.mail.sessions(), world.mail.tokens_issued(), world.status().await.status),
            (1, 4, Status::Ok)
        );
    });
}

#[test]
fn a_rotated_refresh_token_outlives_the_declared_one_and_is_erased_with_the_connection() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for round in 0..3 {
            world
                .connect_by_oauth(
                    json!({"oauth_refresh_token": REFRESH_TOKEN, "name": format!("Desk {round}")}),
                )
                .await;
            assert!(world.can_send(&format!("round-{round}")).await);
            sim.crash_for(60 * DAY).await;
        }
        let vault = Vault::new(sim.journal(), &keyring());
        assert_eq!(vault.credential_seals("default", "renewed:desk").await.len(), 1);
        Connections::new(sim.journal(), &keyring()).delete("default", "desk").await.unwrap();
        assert!(vault.credential_seals("default", "renewed:desk").await.is_empty());
    });
}

#[test]
fn no_crash_loses_a_reply_that_needs_a_new_token() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.connect_by_oauth(json!({"oauth_refresh_token": REFRESH_TOKEN})).await;
        world.deliver(hello("one")).await;
        sim.advance(20 * SECOND).await;
        world.answer(&world.routed().await[0], "hi").await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.last().text(), "hi");
    });
}

#[test]
fn a_refused_grant_is_named_in_the_status_without_its_secrets() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .connect_by_oauth(json!({"imap_url": world.mail.imap_url(), "oauth_refresh_token": "hunter2"}))
            .await;
        sim.advance(MINUTE).await;
        assert_eq!(
            world.status().await.problems["receiving"].message,
            "the OAuth server answered 400 (invalid_grant)"
        );
    });
}
