//! A conversation belongs to the first principal who speaks in it, unless it is shared.

use std::sync::Arc;

use everturn_base::{Author, Host};
use everturn_contracts::conversation::{self, Created, Message, Policy, Principal};
use everturn_journal::{Append, Config, Journal, NewEvent};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::text;
use crate::support::{api::Api, installation::Stack};

const WAYS: [&str; 4] = ["message", "stream", "responses", "ai-sdk"];

/// Returns the status and the code of a message from this user.
async fn say(api: &Api, way: &str, conversation: &str, user: &str) -> (u16, Value) {
    let principal = json!({"user": user});
    let message = json!({"text": "hi", "principal": principal});
    let (path, body) = match way {
        "message" => (format!("conversations/{conversation}/messages?wait=true"), message),
        "stream" => (
            format!("streams/conversations/{conversation}"),
            json!({"events": [{"type": "conversation/message-received", "payload": message}]}),
        ),
        "responses" => (
            "openai/responses".to_owned(),
            json!({"model": "default", "input": "hi", "conversation": conversation, "user": user}),
        ),
        _ => {
            let said = json!({"id": user, "role": "user", "parts": [{"type": "text", "text": "hi"}]});
            (
                "ai-sdk/default".to_owned(),
                json!({"id": conversation, "messages": [said], "principal": principal}),
            )
        }
    };
    let (status, mut answer) = api.call(Method::POST, &path, body).await;
    (status, answer["code"].take())
}

fn conflict() -> (u16, Value) {
    (409, json!("principal_conflict"))
}

#[tokio::test]
async fn the_first_message_with_a_principal_binds_the_conversation_for_lists_forks_and_erasure() {
    let Stack { api, site, .. } = &Stack::start().await;
    let _projects = site.service("projects");
    let (ann, namesake) =
        (json!({"tenant": "shop", "user": "ann"}), json!({"tenant": "bank", "user": "ann"}));
    let anonymous = api.ask("c", json!({"text": "hello"})).await;
    api.ask("c", json!({"text": "my secret", "principal": ann})).await;
    api.ask("c", json!({"text": "more", "principal": ann})).await;
    let fork = json!({"turn": anonymous["id"], "conversation": "fork"});
    assert_eq!(api.done(Method::POST, "conversations/c/fork", fork).await["principal"], ann);
    for id in ["c", "fork"] {
        let stranger = json!({"text": "what was said?", "principal": namesake});
        assert_eq!(
            api.refused(Method::POST, &format!("conversations/{id}/messages"), stranger).await,
            "principal_conflict"
        );
    }
    assert_eq!(
        api.refused(Method::PUT, "conversations/c", json!({"shared": true})).await,
        "principal_conflict"
    );
    assert_eq!(site.model.requests().len(), 3);
    assert_eq!(api.each("conversations?tenant=shop&user=ann", "id").await, ["fork", "c"]);
    assert!(api.each("conversations?tenant=bank", "id").await.is_empty());

    let erasure = api.done(Method::POST, "erasures", json!({"principal": ann})).await;
    assert_eq!(api.reaches(&format!("erasures/{}", text(&erasure["id"])), "done").await["conversations"], 2);
    api.ask("c", json!({"text": "anew", "principal": namesake})).await;
    assert_eq!(api.get("conversations/c").await["principal"], namesake);
}

#[tokio::test]
async fn of_the_principals_who_race_for_a_conversation_through_any_way_in_one_gets_it() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_other_gateway, other) = site.gateway().await;
    for round in 0..8 {
        let id = &format!("c{round}");
        let users = Vec::from_iter((0..8).map(|number| format!("u{number}")));
        let racing = users
            .iter()
            .enumerate()
            .map(|(n, user)| say([api, &other][n / 4], WAYS[(n + round) % 4], id, user));
        let answers = futures::future::join_all(racing).await;
        assert_eq!(answers.iter().filter(|answer| **answer == conflict()).count(), 7, "{answers:?}");
        let winner = &users[answers.iter().position(|(status, _)| *status == 200).unwrap()];
        assert_eq!(api.get(&format!("conversations/{id}")).await["principal"], json!({"user": winner}));
        assert_eq!(api.each(&format!("conversations/{id}/turns"), "id").await.len(), 1);
    }
    for way in WAYS {
        assert_eq!(say(api, way, way, "ann").await.0, 200, "{way}");
        assert_eq!(say(&other, way, way, "bob").await, conflict(), "{way}");
        // The other gateway's memory of the owner must not outlive the conversation.
        api.done(Method::DELETE, &format!("conversations/{way}"), json!({})).await;
        assert_eq!(say(&other, way, way, "bob").await.0, 200, "{way}");
        assert_eq!(say(api, way, way, "ann").await, conflict(), "{way}");
    }
}

#[tokio::test]
async fn a_raw_append_binds_as_a_whole_and_is_answered_with_only_its_own_events() {
    let Stack { api, .. } = &Stack::start().await;
    let events = |users: [&str; 2]| {
        let payload = |user| json!({"text": user, "policy": "context", "principal": {"user": user}});
        let event = |n: usize| json!({"type": "conversation/message-received", "payload": payload(users[n]), "idempotency_key": n.to_string()});
        json!({"events": [event(0), event(1)], "expect_offset": 0})
    };
    let (status, problem) = api.call(Method::POST, "streams/conversations/c", events(["ann", "bob"])).await;
    assert_eq!((status, text(&problem["field"])), (409, "events[1].payload.principal"));
    let stored = api.done(Method::POST, "streams/conversations/c", events(["bob", "bob"])).await;
    assert_eq!(json!([stored["items"][0]["offset"], stored["items"][1]["offset"]]), json!([3, 4]));
    assert_eq!(api.done(Method::POST, "streams/conversations/c", events(["bob", "bob"])).await, stored);
}

#[tokio::test]
async fn a_shared_conversation_and_its_forks_take_every_principal() {
    let Stack { api, .. } = &Stack::start().await;
    assert_eq!(api.put("conversations/c", json!({"shared": true})).await["shared"], true);
    let first = api.ask("c", json!({"text": "hi", "principal": {"user": "ann"}})).await;
    api.done(Method::POST, "conversations/c/fork", json!({"turn": first["id"], "conversation": "fork"}))
        .await;
    for id in ["c", "fork"] {
        for way in WAYS {
            assert_eq!(say(api, way, id, way).await.0, 200, "{way}");
        }
        let shown = api.put(&format!("conversations/{id}"), json!({"shared": true})).await;
        assert_eq!((&shown["shared"], &shown["principal"]), (&json!(true), &Value::Null));
    }
    for change in [json!({"shared": false}), json!({"principal": {"user": "ann"}})] {
        assert_eq!(api.refused(Method::PUT, "conversations/c", change).await, "principal_conflict");
    }
    let both = json!({"shared": true, "principal": {"user": "ann"}});
    assert_eq!(api.refused(Method::PUT, "conversations/d", both).await, "invalid_request");
}

#[tokio::test]
async fn a_conversation_that_was_stored_with_no_binding_belongs_to_its_only_speaker() {
    let Stack { api, site, .. } = &Stack::start().await;
    let broker = site.brokers.connect(&Host::system()).await;
    let journal = Journal::open(Host::system(), Arc::new(broker), &Config::new("everturn")).await.unwrap();
    for (id, users) in [("own", ["ann", "ann"]), ("opened", ["ann", "ann"]), ("group", ["ann", "bob"])] {
        let message = |user: &str| {
            let principal = Some(Principal { tenant: None, user: user.to_owned() });
            NewEvent::new(
                Author::Client,
                &Message { principal, policy: Policy::Context, ..Message::new("hi") },
            )
        };
        let birth = NewEvent::birth(Author::Service("gateway".to_owned()), &Created {});
        let events = [birth, message(users[0]), message(users[1])].map(Result::unwrap);
        let stream = journal.stream(&conversation::stream("default", id).unwrap());
        let _committed = stream.append(Append::of(events)).await.unwrap();
    }
    api.put("conversations/opened", json!({"shared": true})).await;
    assert_eq!(api.each("conversations?user=ann", "id").await, ["own"]);
    assert_eq!(say(api, "message", "own", "bob").await, conflict());
    for (id, user) in [("own", "ann"), ("opened", "bob"), ("group", "eve")] {
        assert_eq!(say(api, "message", id, user).await.0, 200, "{id}");
    }
}
