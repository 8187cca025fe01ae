//! These tests cover connections and an App's tokens.

use everturn_descriptor::hooks::Declaration;
use everturn_fakes::github::{FakeGitHub, Fault};
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{CREATE, HOUR, MINUTE, World};

const GRANT: &str = "/access_tokens";

#[test]
fn an_installations_token_is_kept_for_its_hour_and_renewed_when_old_or_revoked() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::with(sim, FakeGitHub::app_connection).await;
        github.fail_next(CREATE, Fault::ActThenDrop);
        let turns = [world.ask(1).await, world.ask(1).await, world.ask(1).await];
        sim.advance(MINUTE).await;
        world.answer(&turns[0], "Kept.").await;
        assert_eq!(github.calls(GRANT).len(), 1);

        github.revoke_tokens();
        world.answer(&turns[1], "Revoked.").await;
        sim.advance(HOUR).await;
        let calls = github.calls("/comments").len();
        world.answer(&turns[2], "Old.").await;
        assert_eq!(world.posted(), ["Kept.", "Revoked.", "Old."]);
        assert_eq!((github.calls(GRANT).len(), github.calls("/comments").len()), (3, calls + 1));
        assert_eq!(github.posts()[0].author, "helper[bot]");
    });
}

#[test]
fn a_permission_counts_as_lost_only_if_a_new_token_lacks_it_too() {
    for (refusals, outcome) in [(1, "reply"), (2, "cancelled")] {
        simulate(async |sim| {
            let world @ World { github, .. } = &World::with(sim, FakeGitHub::app_connection).await;
            for _ in 0..refusals {
                github.fail_next(CREATE, Fault::Status(403));
            }
            world.answer(&world.ask(1).await, "Because.").await;
            assert_eq!(world.responses(1).await, [outcome]);
            assert_eq!((github.calls(GRANT).len(), github.calls(CREATE).len()), (2, 2));
        });
    }
}

#[test]
fn uninstalling_the_app_cancels_what_is_owed() {
    simulate(async |sim| {
        let world = World::with(sim, FakeGitHub::app_connection).await;
        let turn = world.ask(1).await;
        world.github.uninstall();
        world.answer(&turn, "Because.").await;
        assert_eq!(world.responses(1).await, ["cancelled"]);
    });
}

#[test]
fn a_faulty_connection_is_refused_by_its_field_and_a_key_is_taken_as_people_save_it() {
    simulate(async |sim| {
        let app = FakeGitHub::offline(sim.journal().host()).app_connection();
        let key = app["private_key"].as_str().unwrap();
        for (change, field) in [
            (json!({"private_key": format!("\u{feff}{}\r\n", key.replace('\n', "\r\n"))}), None),
            (json!({"app_id": "Iv23liClient"}), None),
            (json!({"private_key": key[..200]}), Some("private_key")),
            (json!({"private_key": null}), Some("private_key")),
            (json!({"app_id": null}), Some("app_id")),
            (json!({"app_id": true}), Some("app_id")),
            (json!({"token": "both"}), Some("token")),
            (json!({"app_id": null, "private_key": null}), Some("token")),
            (json!({"app_id": null, "private_key": null, "token": "a b"}), Some("token")),
            (json!({"webhook_secret": null}), Some("webhook_secret")),
            (json!({"permission": "push"}), Some("permission")),
            (json!({"guests": ["@ann"]}), Some("guests[0]")),
            (json!({"allowed_repositories": ["https://github.com/a/b"]}), Some("allowed_repositories[0]")),
        ] {
            let fields = [&app, &change].into_iter().flat_map(|fields| fields.as_object().unwrap().clone());
            let refusal = Declaration::parse(fields.collect()).err();
            assert_eq!(refusal.as_ref().map(|invalid| invalid.field.as_str()), field);
        }
    });
}
