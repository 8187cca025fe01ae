//! These tests follow a webhook until it starts a turn.

use everturn_contracts::conversation::Message;
use everturn_contracts::limits;
use everturn_descriptor::hooks::Refusal;
use everturn_fakes::github::{Fault, Webhook};
use everturn_github::Response;
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{DAY, WORKING, World};

#[test]
fn a_mention_opens_one_response_however_and_whenever_it_is_delivered_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let webhook = world.github.say(1, "ann", "Hello @Helper, why?");
        world.store(&webhook).await;
        world.deliver(&webhook).await;
        sim.crash_for(2 * DAY).await;
        world.deliver(&Webhook { guid: "another".to_owned(), ..webhook.clone() }).await;

        assert_eq!(sim.events::<Response>(&world.issue(1)).await.len(), 1);
        assert_eq!((world.heard(1).await.len(), world.posted()), (1, vec![WORKING.to_owned()]));
        let principal = sim.events::<Message>(&world.issue(1)).await.remove(0).event.principal.unwrap();
        assert_eq!(principal.user, format!("github:{}", webhook.payload["sender"]["id"]));
    });
}

#[test]
fn an_issue_a_pull_request_and_a_review_can_each_ask_and_a_form_is_read_like_json() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        let opened = github.open_issue(1, "ann", "@helper 100% + why?");
        let form =
            form_urlencoded::Serializer::new(String::new()).append_pair("payload", &opened.body()).finish();
        world.receive(&opened.headers_for(&form), form).await.unwrap();
        let pull = json!({"number": 2, "body": "@helper look"});
        world
            .store(&github.webhook("pull_request", "ann", json!({"action": "opened", "pull_request": pull})))
            .await;
        let review = json!({"action": "submitted", "pull_request": pull, "review": {"id": 5, "body": "@helper fix it"}});
        world.deliver(&github.webhook("pull_request_review", "ann", review)).await;

        assert!(world.heard(1).await[0].ends_with("ann writes:\n@helper 100% + why?"));
        assert_eq!((world.heard(2).await.len(), world.posted().len()), (2, 3));
    });
}

#[test]
fn a_forged_or_malformed_webhook_is_refused_and_a_useless_one_is_not_stored() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        let webhook = github.say(1, "ann", "@helper why?");
        let forged = world.receive(&webhook.headers(), webhook.body() + " ").await;
        assert!(matches!(forged, Err(Refusal::Unproven(_))));
        for body in [
            "{",
            "[]",
            &webhook.body().replace("acme/site", "acme/.."),
            &webhook.body().replace("ann", "a/n"),
        ] {
            let refusal = world.receive(&webhook.headers_for(body), body.to_owned()).await;
            assert!(matches!(refusal, Err(Refusal::Malformed(_))), "{body}");
        }
        world.store(&github.webhook("ping", "ann", json!({"zen": "Keep it simple"}))).await;
        world.store(&github.say(1, "ci[bot]", "no mention")).await;
        world.store(&github.about(&github.comments()[0], "edited", "ann")).await;
        world.connect(github.connection(), json!({"allowed_repositories": ["acme/other"]})).await;
        world.deliver(&webhook).await;
        assert_eq!(world.routed().await, [""; 0]);
    });
}

#[test]
fn only_people_with_enough_permission_and_guests_are_heard() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        let is_heard = async |login| {
            world.deliver(&github.say(1, login, "@helper why?")).await;
            world.routed().await.pop().unwrap() == "delivered"
        };
        github.grant("olga", "admin");
        github.grant("ned", "none");
        for (settings, heard) in [
            (json!({}), [true, true, false, false]),
            (json!({"permission": "admin", "guests": ["Ned"]}), [true, false, false, true]),
            (json!({"permission": "read"}), [true, true, true, false]),
        ] {
            world.connect(github.connection(), settings).await;
            for (login, heard) in ["olga", "ann", "rita", "ned"].into_iter().zip(heard) {
                assert_eq!(is_heard(login).await, heard, "{login}");
            }
        }
        assert_eq!(world.posted().len(), 7);
    });
}

#[test]
fn where_github_will_not_name_a_permission_only_a_proven_writer_is_heard() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.github.fail_always("/permission", Some(Fault::Status(403)));
        for (association, owner) in [
            ("MEMBER", "Organization"),
            ("COLLABORATOR", "Organization"),
            ("COLLABORATOR", "User"),
            ("OWNER", "User"),
        ] {
            let mut webhook = world.github.say(1, "ann", "@helper why?");
            webhook.payload["comment"]["author_association"] = association.into();
            webhook.payload["repository"]["owner"]["type"] = owner.into();
            world.deliver(&webhook).await;
        }
        assert_eq!(
            world.routed().await,
            ["sender_not_allowed", "sender_not_allowed", "delivered", "delivered"]
        );
    });
}

#[test]
fn the_bots_own_mention_and_a_quoted_one_start_no_turn() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        github.grant("helper", "admin");
        world.answer(&world.ask(1).await, "Ask @helper again.").await;
        world.deliver(&github.about(&github.posts()[0], "created", "helper")).await;
        world.deliver(&github.say(1, "ann", "> @helper why?\r\n\r\nNever mind, @helpers.")).await;
        assert_eq!(world.routed().await, ["delivered", "own_message", "not_directed"]);
    });
}

#[test]
fn two_bots_answer_each_other_only_so_often_until_a_person_speaks() {
    // The first sender is an App, and the second is another agent with a token.
    for (login, text) in
        [("rival[bot]", "@helper and?"), ("rival", "<!-- everturn 0a comment-1 reply -->\n\n@helper and?")]
    {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.grant(login, "write");
            for _ in 0..limits::BOT_MESSAGES + 3 {
                world.deliver(&world.github.say(1, login, text)).await;
            }
            assert_eq!(world.posted().len(), limits::BOT_MESSAGES as usize);

            world.ask(1).await;
            world.deliver(&world.github.say(1, login, text)).await;
            assert_eq!(world.posted().len(), limits::BOT_MESSAGES as usize + 2);
        });
    }
}

#[test]
fn a_push_is_stored_once_and_the_same_move_made_again_is_another() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let mut push = world.github.push("refs/heads/main", "a1", "b2");
        world.store(&push).await;
        world.store(&push).await;
        push.payload["repository"]["pushed_at"] = 2.into();
        world.deliver(&push).await;
        assert_eq!(world.routed().await.len(), 2);
    });
}

#[test]
fn an_erased_conversation_owes_nothing_and_a_late_delivery_brings_nothing_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let webhook = world.github.say(1, "ann", "@helper why?");
        world.github.fail_always("POST", Some(Fault::Refuse));
        world.deliver(&webhook).await;
        sim.remove(&world.issue(1)).await;
        world.deliver(&webhook).await;
        world.stays_quiet().await;
        assert_eq!(world.routed().await.len(), 1);
    });
}
