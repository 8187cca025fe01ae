//! These tests show that a push is sent at most once, whatever happens.

use everturn_contracts::egress::{self, Action, Egress, Rule};
use everturn_devices_contract::limits;
use everturn_devices_contract::{Enrolment, notification::Push};
use everturn_fakes::expo::Fault;
use everturn_sdk::{
    Settled, Started,
    testkit::{crash_at_every_step, simulate},
};
use everturn_secrets::{Keyring, Vault};
use serde_json::json;

use crate::world::{HOUR, MINUTE, SECOND, SEND, Trouble, World, keyring};

#[test]
fn no_crash_pushes_twice_or_leaves_a_push_open() {
    crash_at_every_step(async |sim| {
        let world = World::with_phone(sim).await;
        let notification = world.hello().await;
        sim.advance(5 * SECOND).await;
        match world.pushes(&notification).await.join(" ").as_str() {
            "accepted" => assert_eq!(world.net.expo.messages().len(), 1),
            "uncertain" => assert!(world.net.expo.messages().len() <= 1),
            other => panic!("not one outcome: {other}"),
        }
    });
}

#[test]
fn a_send_that_was_cut_off_is_uncertain_and_is_not_made_again() {
    for cut in ["crash", "silence", "502", "panic"] {
        simulate(async |sim| {
            let world = World::with_phone(sim).await;
            match cut {
                "502" => world.net.expo.script([Fault::Status(502)]),
                "panic" => world.trouble([Trouble::Panic; 20]),
                _ => world.net.expo.script([Fault::ActThenHang]),
            }
            let notification = world.hello().await;
            if cut == "crash" {
                sim.crash().await;
            }
            sim.advance(MINUTE).await;
            assert_eq!(
                (world.pushes(&notification).await, world.requests()),
                (vec!["uncertain".to_owned()], 1),
                "{cut}"
            );
        });
    }
}

#[test]
fn a_send_that_surely_did_not_happen_is_tried_again() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        sim.refuse_next::<Started<Push>>();
        world.trouble([Trouble::Unreachable, Trouble::RetryAfter(MINUTE)]);
        world.net.expo.script([Fault::Ticket("MessageRateExceeded")]);
        let notification = world.hello().await;
        sim.advance(MINUTE).await;
        assert_eq!(world.requests(), 2);
        sim.advance(MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["accepted"]);
        assert_eq!((world.requests(), world.net.expo.messages().len()), (4, 1));
    });
}

#[test]
fn a_push_expires_with_its_source_and_expo_is_not_called() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.deploy(Keyring::default()).await;
        let notification = world.notify(json!({"title": "Soon", "expires_in_seconds": 600})).await;
        assert_eq!(world.pushes(&notification).await, ["pending"]);
        sim.crash_for(HOUR).await;
        world.deploy(keyring()).await;
        assert_eq!(world.pushes(&notification).await, ["expired"]);
        assert_eq!(world.requests(), 0);
    });
}

#[test]
fn every_device_of_a_full_project_gets_one_push_that_fits_whatever_its_text() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for device in 0..limits::DEVICES {
            world.enrol(&device.to_string()).await;
        }
        let another = Enrolment { token: "ExpoPushToken[a]".to_owned(), kinds: None };
        assert!(
            world.devices().enrol("another", &another).await.unwrap_err().to_string().contains("100 devices")
        );
        world.enrol("0").await;

        let (title, body) = ("\"".repeat(limits::ID_BYTES), "\u{1}é".repeat(limits::NOTIFICATION_BYTES / 3));
        let notification = world.notify(json!({"title": title, "body": body})).await;
        assert_eq!(world.pushes(&notification).await, vec!["accepted"; limits::DEVICES]);
        let message = world.net.expo.messages().pop().unwrap();
        let shown = message["body"].as_str().unwrap().strip_suffix('…').unwrap();
        assert!(message["title"] == title && shown.len() > 500 && body.starts_with(shown));
    });
}

#[test]
fn a_ticket_that_disowns_a_token_erases_it_and_no_event_quotes_it() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.net.expo.uninstall(&world.enrol("phone").await);
        let notification = world.hello().await;
        assert_eq!(world.pushes(&notification).await, ["device_not_registered"]);
        assert!(
            !json!(sim.events::<Settled<Push>>(&notification).await[0].event)
                .to_string()
                .contains("PushToken")
        );
        assert!(
            Vault::new(sim.journal(), &keyring())
                .credential_seals("default", "device:phone")
                .await
                .is_empty()
        );

        assert!(world.pushes(&world.hello().await).await.is_empty());
        world.enrol("phone").await;
        assert_eq!(world.pushes(&world.hello().await).await, ["accepted"]);
        assert_eq!(world.net.expo.requests(SEND), 2);
    });
}

#[test]
fn a_refusal_fails_the_push_and_leaves_the_device() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.net.expo.script([
            Fault::Ticket("InvalidCredentials"),
            Fault::Ticket("New"),
            Fault::Status(400),
        ]);
        world.net.expo.script([Fault::Status(401)]);
        for code in ["invalid_credentials", "push_refused", "push_refused", "push_unauthorized"] {
            assert_eq!(world.pushes(&world.hello().await).await, [code]);
        }
        let rule = Rule { action: Action::Deny, host: "*".to_owned(), methods: Vec::new(), path: None };
        sim.append(&sim.stream(&format!("egress/{}", egress::NAME)), Egress { rules: vec![rule] }).await;
        assert_eq!(world.pushes(&world.hello().await).await, ["egress_denied"]);
        assert!(world.is_registered("phone").await && world.requests() == 4);
    });
}
