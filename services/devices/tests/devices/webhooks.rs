//! These tests cover what a webhook receives and what that costs.

use everturn_contracts::conversation::{Created, Message};
use everturn_fakes::webhook::secret;
use everturn_journal::{Append, NewEvent};
use everturn_sdk::{
    StreamId,
    testkit::{crash_at_every_step, simulate},
};
use everturn_secrets::Vault;
use serde_json::{Value, json};

use crate::world::{HOUR, MINUTE, Placed, SECOND, Trouble, Viewed, World, keyring};

#[test]
fn no_crash_loses_an_event_or_lets_one_overtake_another_and_a_replay_sends_nothing() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.subscribe(json!({"types": ["shop/*"]})).await;
        world.trouble([Trouble::Status(500)]);
        for number in 0..8 {
            world.place(["a", "b"][number as usize % 2], number).await;
            sim.advance(SECOND).await;
        }
        sim.advance(20 * SECOND).await;

        let (mut firsts, mut ids) = (Vec::new(), Vec::new());
        for body in world.net.received.lock().iter() {
            if !ids.contains(&body["id"]) {
                ids.push(body["id"].clone());
                firsts.push(body["data"]["payload"].as_u64().unwrap());
            }
        }
        assert_eq!(firsts, Vec::from_iter(0..8));
        let requests = world.requests();
        sim.replay(&[&world.hook]).await;
        assert_eq!(world.requests(), requests);
    });
}

#[test]
fn a_webhook_gets_the_streams_and_types_that_it_names_in_its_own_project_from_now_on() {
    for (fields, wanted) in [
        (json!({"stream": "app/orders/a"}), json!([1, 2])),
        (json!({"stream": "/app/orders/*", "types": ["shop/placed"]}), json!([1, 3])),
        (json!({"types": ["shop/viewed", "other"]}), json!([2, 4])),
        (json!({"types": ["*"]}), json!([1, 2, 3, 4])),
        (json!({}), json!([])),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.place("a", 0).await;
            world.subscribe(fields).await;
            world.place("a", 1).await;
            sim.append(&sim.stream("app/orders/a"), Viewed(2)).await;
            world.place("ab", 3).await;
            sim.append(&sim.stream("app/carts/a"), Viewed(4)).await;
            sim.append(&StreamId::parse("other", "app/orders/a").unwrap(), Placed(5)).await;
            sim.advance(MINUTE).await;
            assert_eq!(Value::from(world.received()), wanted);
        });
    }
}

#[test]
fn a_notification_goes_to_a_webhook_until_it_expires_and_no_client_can_forge_one() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.subscribe(json!({})).await;
        world.trouble([Trouble::Unreachable]);
        world.notify(json!({"title": "Stale", "expires_in_seconds": 60})).await;
        let notification = world.notify(json!({"title": "Fresh", "body": "Words"})).await;
        let forged = NewEvent::new(everturn_sdk::Author::Client, &Placed(1)).unwrap();
        let forged = NewEvent { event_type: "notification/raised".to_owned(), ..forged };
        drop(sim.journal().stream(&sim.stream("app/a")).append(Append::of([forged])).await.unwrap());
        sim.crash_for(HOUR).await;

        let received = world.net.received.lock().clone();
        let [body] = &received[..] else { panic!("{received:?}") };
        assert_eq!(
            (&body["type"], &body["data"]["stream"]),
            (&json!("notification/raised"), &json!(notification.path()))
        );
        assert_eq!(
            (&world.received()[0]["title"], &world.received()[0]["conversation"]),
            (&json!("Fresh"), &json!("c"))
        );
    });
}

#[test]
fn a_commit_that_nobody_wants_costs_no_read_and_no_write_and_one_that_is_wanted_four_reads() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        let talk = async || {
            sim.advance(2 * MINUTE).await;
            let requests = sim.requests();
            sim.append(&world.conversation, Created {}).await;
            sim.append(
                &world.conversation,
                serde_json::from_value::<Message>(json!({"text": "hi"})).unwrap(),
            )
            .await;
            sim.advance(5 * MINUTE).await;
            sim.requests() - requests
        };
        assert_eq!(talk().await, 0);
        world.subscribe(json!({"types": ["shop/placed"]})).await;
        world.place("a", 1).await;
        assert_eq!(talk().await, 0);

        world.place("a", 2).await;
        sim.advance(5 * SECOND).await;
        let (requests, commits) = (sim.requests(), sim.commits());
        for number in 3..=12 {
            world.place("a", number).await;
        }
        sim.advance(5 * SECOND).await;
        assert_eq!(world.received(), Vec::from_iter(1..=12));
        assert_eq!((sim.requests() - requests, sim.commits() - commits), (4 * 10 + 1, 1));
    });
}

#[test]
fn a_burst_shares_one_record_and_a_commit_that_failed_midway_goes_on_where_it_was() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.subscribe(json!({"stream": "app/*"})).await;
        world.trouble([Trouble::Status(200), Trouble::Status(200), Trouble::Status(500)]);
        let events =
            (0..50).map(|number| NewEvent::new(everturn_sdk::Author::Client, &Placed(number)).unwrap());
        let commits = sim.commits();
        drop(sim.journal().stream(&sim.stream("app/a")).append(Append::of(events)).await.unwrap());
        sim.advance(MINUTE).await;
        assert_eq!(world.received(), Vec::from_iter(2..50));
        assert_eq!((world.subscription().await.delivered, sim.commits() - commits), (50, 2));
    });
}

#[test]
fn a_change_keeps_the_backlog_does_not_reach_back_and_can_rotate_the_secret() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.subscribe(json!({"types": ["shop/placed"]})).await;
        world.trouble([Trouble::Status(410)]);
        world.place("a", 1).await;
        sim.append(&sim.stream("app/carts/a"), Viewed(2)).await;
        let changed = json!({"url": "http://moved.test/", "types": ["shop/*"], "secret": secret(2), "previous_secret": secret(1)});
        world.subscribe(changed.clone()).await;
        *world.net.secret.lock() = secret(2);
        sim.append(&sim.stream("app/carts/a"), Viewed(3)).await;
        assert_eq!(world.received(), [1, 3]);
        assert!(world.net.received.lock().iter().all(|body| body["url"] == "http://moved.test/"));

        let revision = world.subscription().await.revision;
        world.subscribe(changed).await;
        assert_eq!(world.subscription().await.revision, revision);
    });
}

#[test]
fn a_deleted_webhook_leaves_no_secret_and_no_work_and_its_name_begins_anew() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.subscribe(json!({"stream": "app/*"})).await;
        world.webhooks().delete("w").await.unwrap();
        sim.settle().await;
        world.place("a", 1).await;
        sim.advance(MINUTE).await;
        assert!(
            Vault::new(sim.journal(), &keyring()).credential_seals("default", "webhook:w").await.is_empty()
        );
        assert!(sim.owed().await.is_empty());
        world.subscribe(json!({"stream": "app/*"})).await;
        world.place("a", 2).await;
        assert_eq!((world.received(), world.requests()), (vec![json!(2)], 1));
    });
}

#[test]
fn after_a_restore_a_webhook_goes_back_by_time_but_never_before_it_began() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let began = sim.now();
        world.subscribe(json!({"stream": "app/*"})).await;
        let restored = async || world.subscription().await.position(2, (4, 1)).cursors[0];
        assert_eq!((restored().await.sequence, restored().await.not_before), (0, Some(began)));
        sim.crash_for(HOUR).await;
        let placed_at = sim.now();
        world.place("a", 1).await;
        sim.advance(MINUTE).await;
        assert_eq!(placed_at.since(restored().await.not_before.unwrap()), 10 * MINUTE);

        // If the restore changes the shards, each commit is judged by the shard that it used to be in.
        let resharded = world.subscription().await.position(2, (7, 2));
        assert_eq!(Vec::from_iter(resharded.cursors.iter().map(|it| it.not_before)), [Some(began); 7]);
        let head = sim.journal().shard_heads().await.unwrap()[0];
        let commits = sim.journal().commits_of("default", 0, Default::default(), head).await.unwrap();
        assert_eq!(resharded.formerly_handled_before(&commits[0]), restored().await.not_before);
    });
}
