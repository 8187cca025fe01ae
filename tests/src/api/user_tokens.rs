//! Tests chat tokens that reach all of one user's conversations.

use std::collections::BTreeMap;

use everturn_base::{Host, Timestamp};
use everturn_contracts::limits::USER_CONVERSATIONS_A_DAY;
use everturn_fakes::{FakeModel, Reply};
use everturn_projects_contract::user_list;
use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};
use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::{Installation, Stack},
};

pub async fn token_for(api: &Api, principal: &Value) -> Api {
    holding(api, &api.done(Method::POST, "tokens", json!({"scope": "chat", "principal": principal})).await)
}

/// Returns the ids in a user's list, which it reads two at a time.
async fn listed(user: &Api) -> Vec<String> {
    let (mut ids, mut path) = (Vec::new(), "conversations?limit=2".to_owned());
    loop {
        let page = user.get(&path).await;
        ids.extend(page["items"].as_array().unwrap().iter().map(|item| text(&item["id"]).to_owned()));
        let Some(next) = page["next"].as_str() else { return ids };
        path = format!("conversations?limit=2&cursor={next}");
    }
}

/// Returns how many conversations the stream of a user's list names.
async fn stored_entries(api: &Api, principal: &Value) -> usize {
    let stream = user_list::stream("default", &serde_json::from_value(principal.clone()).unwrap()).unwrap();
    let types = api.each(&format!("streams/{}", stream.path()), "type").await;
    types.iter().filter(|it| *it == "user-list/conversation-listed").count()
}

async fn site() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

#[tokio::test]
async fn a_users_list_has_their_conversations_whoever_made_them_and_costs_nothing_until_it_is_wanted() {
    let Stack { api, site, .. } = &Stack::start().await;
    let ann = json!({"tenant": "shop", "user": "ann"});
    let hidden = json!({"text": "Ann is a slow payer", "policy": "context", "principal": ann});
    api.done(Method::POST, "conversations/early/messages", hidden).await;
    let turn = api.ask("early", json!({"text": "Where is my order?"})).await;
    assert_eq!(stored_entries(api, &ann).await, 0);

    let (_gateway, other) = site.gateway().await;
    let user = token_for(api, &ann).await;
    let own = user.get("token").await;
    assert_eq!((&own["principal"], text(&own["agent"]), own.get("issued_by")), (&ann, "default", None));
    other.put("conversations/titled", json!({"title": "Returns", "principal": ann})).await;
    other
        .done(Method::POST, "conversations/early/fork", json!({"turn": turn["id"], "conversation": "fork"}))
        .await;
    assert_eq!(user.ask("mine", json!({"text": "Hello"})).await["text"], "echo: Hello");
    assert_eq!(api.get("conversations/mine").await["principal"], ann);
    let from_page = json!({"id": "page", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]});
    user.done(Method::POST, "ai-sdk/default", from_page).await;

    assert_eq!(listed(&user).await, ["page", "mine", "fork", "titled", "early"]);
    let early = user.get("conversations").await["items"][4].take();
    assert_eq!((text(&early["title"]), text(&early["status"])), ("Where is my order?", "succeeded"));
    assert_eq!(
        Vec::from_iter(early.as_object().unwrap().keys()),
        ["id", "title", "status", "created_at", "active_at"]
    );
    assert_eq!(user.refused(Method::GET, "conversations?user=bob", json!({})).await, "forbidden");
    assert_eq!(user.refused(Method::GET, "conversations?cursor=x", json!({})).await, "invalid_request");
    for wanted in [json!({"scope": "chat"}), json!({"scope": "chat", "principal": {"user": "token/1"}})] {
        assert_eq!(api.refused(Method::POST, "tokens", wanted).await, "invalid_request");
    }
}

#[tokio::test]
async fn whatever_happens_a_user_reaches_and_lists_exactly_the_conversations_that_are_bound_to_them() {
    const IDS: [&str; 5] = ["a", "b", "c", "d", "task-0123456789abcdef01234567-3"];
    let site = site().await;
    let ((_first, api), (_second, other)) = (site.gateway().await, site.gateway().await);
    let principals = [
        json!({"user": "ann"}),
        json!({"tenant": "x", "user": "ann"}),
        json!({"tenant": "x", "user": "bob"}),
    ];
    let mut users = Vec::new();
    for (principal, gateway) in principals.iter().zip([&api, &other, &api]) {
        users.push(token_for(gateway, principal).await);
    }
    let (mut allowed, mut refused) = (0, 0);
    for seed in 0..3 {
        let dice = Host::simulated(seed, Timestamp::from_micros(0));
        // Each conversation that exists, with the user that it is bound to.
        let mut owners = BTreeMap::<&str, Option<usize>>::new();
        for step in 0..40 {
            let [action, id, who] = dice.random::<3>().map(usize::from);
            let (id, who, at) = (IDS[id % IDS.len()], who % users.len(), format!("seed {seed}, step {step}"));
            let (path, is_task) = (format!("conversations/{id}"), id.starts_with("task"));
            let message = json!({"text": "hi", "policy": "context"});
            match action % 8 {
                0 => {
                    api.done(Method::DELETE, &path, json!({})).await;
                    owners.remove(id);
                }
                1 if !owners.contains_key(id) => {
                    api.put(&path, json!({"shared": who == 0})).await;
                    owners.insert(id, None);
                }
                2 if !owners.contains_key(id) => {
                    other.put(&path, json!({"principal": principals[who]})).await;
                    owners.insert(id, Some(who));
                }
                action => {
                    let request = if action % 2 == 0 {
                        users[who].request(Method::POST, &format!("{path}/uploads?name=a")).body(at.clone())
                    } else {
                        users[who].request(Method::POST, &format!("{path}/messages")).json(&message)
                    };
                    let (status, body) = answer(request).await;
                    if !is_task && *owners.entry(id).or_insert(Some(who)) == Some(who) {
                        assert!(status < 300, "{at}: {body}");
                        allowed += 1;
                    } else {
                        assert_eq!(body["code"], "conversation_not_found", "{at}");
                        refused += 1;
                    }
                }
            }
            for (number, user) in users.iter().enumerate() {
                let is_own = |id: &&str| owners.get(id) == Some(&Some(number)) && !id.starts_with("task");
                let mut list = listed(user).await;
                list.sort();
                assert_eq!(list, Vec::from_iter(IDS.into_iter().filter(is_own)), "{at}");
                let read = user.call(Method::GET, &format!("{path}/turns"), json!({})).await;
                if is_own(&id) {
                    assert_eq!(read.0, 200, "{at}");
                } else {
                    assert_eq!(
                        read,
                        user.call(Method::GET, "conversations/unused/turns", json!({})).await,
                        "{at}"
                    );
                }
            }
        }
        for id in IDS {
            api.done(Method::DELETE, &format!("conversations/{id}"), json!({})).await;
        }
    }
    assert!(allowed > 10 && refused > 10, "{allowed} and {refused}");
    for (path, code) in
        [("schedule-daily/messages", "conversation_not_found"), ("a/messages?channel=slack", "forbidden")]
    {
        let path = format!("conversations/{path}");
        assert_eq!(users[0].refused(Method::POST, &path, json!({"text": "hi"})).await, code);
    }
}

#[tokio::test]
async fn an_open_stream_shows_nothing_of_the_next_user_of_its_id() {
    let site = site().await;
    let (_gateway, api) = &site.gateway().await;
    let (ann, bob) =
        (token_for(api, &json!({"user": "ann"})).await, token_for(api, &json!({"user": "bob"})).await);
    ann.send("c", "mine").await;
    let mut events = ann.events("conversations/c/messages/stream", "").await;
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    bob.send("c", "a secret").await;
    while let Some((_, data)) = events.next().await {
        assert!(!data.to_string().contains("secret"), "{data}");
    }
    assert_eq!(
        ann.refused(Method::GET, "conversations/c/messages", json!({})).await,
        "conversation_not_found"
    );
    assert_eq!(bob.each("conversations/c/messages", "text").await[0], "a secret");
}

#[tokio::test]
async fn of_users_who_race_for_an_id_one_gets_it_and_none_creates_more_than_the_bound() {
    let site = site().await;
    let ((_first, api), (_second, other)) = (site.gateway().await, site.gateway().await);
    let (ann, bob) = (json!({"user": "ann"}), json!({"user": "bob"}));
    let create = async |user: &Api, id: String| {
        user.call(Method::POST, &format!("conversations/{id}/messages"), json!({"text": "hi"})).await
    };
    let rivals = [token_for(&api, &ann).await, token_for(&other, &bob).await];
    for round in 0..5 {
        let id = format!("r{round}");
        let answers =
            <[_; 2]>::from(tokio::join!(create(&rivals[0], id.clone()), create(&rivals[1], id.clone())));
        assert_eq!(answers[0].0 + answers[1].0, 202 + 404, "{answers:?}");
        for (user, (status, _)) in rivals.iter().zip(answers) {
            assert_eq!(listed(user).await.contains(&id), status == 202);
        }
    }

    let cy = json!({"user": "cy"});
    let tokens = [token_for(&api, &cy).await, token_for(&other, &cy).await];
    let tries =
        stream::iter(0..USER_CONVERSATIONS_A_DAY + 4).map(|it| create(&tokens[it % 2], format!("c{it}")));
    let answers: Vec<_> = tries.buffered(4).collect().await;
    assert_eq!(answers.iter().filter(|(status, _)| *status == 202).count(), USER_CONVERSATIONS_A_DAY);
    api.done(Method::DELETE, "conversations/c0", json!({})).await;
    let (status, problem) = create(&tokens[0], "more".to_owned()).await;
    assert!(status == 429 && text(&problem["detail"]).contains("USER_CONVERSATIONS_A_DAY"), "{problem}");
    let blobs = site.blobs().await;
    let upload = tokens[0].request(Method::POST, "conversations/more/uploads?name=a").body("bytes");
    assert_eq!((answer(upload).await.0, site.blobs().await), (429, blobs));
    assert_eq!(create(&tokens[0], "c1".to_owned()).await.0, 202);
}

#[tokio::test]
async fn a_user_retries_cancels_and_approves_only_their_own_and_erasing_them_ends_their_token() {
    let desk = Desk::open(json!({"approval": true, "user_may_approve": true})).await;
    let (api, model, approve) = (&desk.api, &desk.site.model, json!({"verdict": "approve"}));
    let principal = json!({"tenant": "shop", "user": "ann"});
    let (ann, namesake) = (token_for(api, &principal).await, token_for(api, &json!({"user": "ann"})).await);
    model.script(Reply::status(401));
    let failed = ann.ask("c", json!({"text": "hi"})).await;
    let retry = format!("conversations/c/turns/{}/retry?wait=true", text(&failed["id"]));
    assert_eq!(namesake.refused(Method::POST, &retry, json!({})).await, "conversation_not_found");
    assert_eq!(ann.done(Method::POST, &retry, json!({})).await["status"], "succeeded");

    api.put("tools/delegate", json!({"kind": "agent", "agent": "helper"})).await;
    api.put("agents/helper", json!({"tools": ["refund"]})).await;
    api.put("agents/default", json!({"tools": ["refund", "delegate"]})).await;
    model.script(Reply::call("delegate", json!({"task": "refund"})));
    model.script(Reply::call("refund", json!({"cents": 1})));
    let delegated = ann.send("c", "my money").await;
    let in_task = api.awaited("approvals", 1).await.remove(0);
    model.script(Reply::call("refund", json!({"cents": 2})));
    let direct = ann.send("d", "my money").await;
    let own = ann.awaited("approvals?status=pending", 1).await.remove(0);
    for path in ["approvals", "approvals?conversation=d"] {
        assert!(namesake.each(path, "id").await.is_empty());
    }
    for approval in [&in_task, &own] {
        let path = format!("approvals/{}", text(&approval["id"]));
        for method in [Method::GET, Method::POST] {
            assert_eq!(namesake.refused(method, &path, approve.clone()).await, "approval_not_found");
        }
    }
    let task = format!("conversations/{}/turns", text(&in_task["conversation"]));
    assert_eq!(ann.refused(Method::GET, &task, json!({})).await, "conversation_not_found");
    assert_eq!(listed(&ann).await, ["d", "c"]);
    ann.done(Method::POST, &format!("approvals/{}", text(&in_task["id"])), approve).await;
    assert_eq!(ann.watch(&delegated).await.done().await["status"], "succeeded");
    ann.done(Method::POST, &format!("{direct}/cancel"), json!({})).await;
    ann.reaches(&direct, "cancelled").await;
    assert_eq!(desk.tool.requests().len(), 1);

    assert_eq!(stored_entries(api, &principal).await, 2);
    let erasure = api.done(Method::POST, "erasures", json!({"principal": principal})).await;
    api.reaches(&format!("erasures/{}", text(&erasure["id"])), "done").await;
    assert_eq!(ann.refused(Method::GET, "conversations", json!({})).await, "unauthorized");
    assert!(listed(&namesake).await.is_empty());
    assert_eq!(stored_entries(api, &principal).await, 0);
}

#[tokio::test]
async fn a_page_of_a_named_origin_can_list_upload_and_read_a_refusal() {
    let (site, origin) = (site().await, "https://shop.example");
    let (_gateway, api) =
        Installation::serve(site.command("everturn-gateway").env("EVERTURN_CORS_ORIGINS", origin)).await;
    let user = token_for(&api, &json!({"user": "ann"})).await;
    for (method, path, status) in [
        (Method::GET, "token", 200),
        (Method::GET, "conversations", 200),
        (Method::POST, "conversations/c/uploads?name=a.csv", 201),
        (Method::POST, "conversations/c/uploads?name=", 400),
    ] {
        let preflight =
            (api.http.request(Method::OPTIONS, format!("{}/v1/projects/default/{path}", api.url)))
                .header("Access-Control-Request-Method", method.as_str())
                .header("Access-Control-Request-Headers", "authorization,content-type");
        let real = user.request(method, path).header("Content-Type", "text/csv").body("a;b");
        for (request, status) in [(preflight, 204), (real, status)] {
            let response = request.header("Origin", origin).send().await.unwrap();
            assert_eq!(response.status(), status, "{path}");
            assert_eq!(response.headers()["access-control-allow-origin"], origin, "{path}");
        }
    }
}
