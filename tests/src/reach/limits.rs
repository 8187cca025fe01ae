use reqwest::Method;
use serde_json::json;

use super::{ACME, acme, ask, set_limits};
use crate::{
    api::desk::{holding, text},
    support::{api::answer, installation::Stack},
};

#[tokio::test]
async fn only_root_sets_limits_and_an_admin_reads_those_in_force() {
    let Stack { api, .. } = &Stack::start().await;
    for project in [ACME, "/v1/projects/default"] {
        for (limits, field) in [
            (json!({"storage_mb": 1}), "limits.storage_mb"),
            (json!({"storage_mib": -1}), "limits.storage_mib"),
            (json!({"storage_mib": u64::MAX}), "limits.storage_mib"),
            (json!({"messages_per_minute": 0}), "limits.messages_per_minute"),
            (json!({"monthly_budget_usd": -1}), "limits.monthly_budget_usd"),
            (json!({"models": ["openai/*", "gpt"]}), "limits.models[1]"),
            (json!({"suspended": "yes"}), "limits.suspended"),
        ] {
            let (status, problem) = api.call(Method::PUT, project, json!({"limits": limits})).await;
            assert_eq!((status, text(&problem["field"])), (400, field), "{problem}");
        }
    }
    set_limits(api, json!({"storage_mib": 70})).await;
    let admin = holding(api, &api.done(Method::POST, &acme("tokens"), json!({"scope": "admin"})).await);
    assert_eq!(admin.refused(Method::PUT, ACME, json!({})).await, "forbidden");
    assert_eq!(admin.refused(Method::PUT, &acme("limits"), json!({})).await, "method_not_allowed");
    let (tenants, own) = (admin.get(&acme("limits")).await, api.get("limits").await);
    assert_eq!(
        json!([tenants["storage_mib"], tenants["private_addresses"], tenants["models"]]),
        json!([70, false, []])
    );
    assert!(tenants["queued_messages"].is_u64() && own["queued_messages"].is_null(), "{tenants} {own}");
    assert_eq!(json!([own["private_addresses"], own["models"]]), json!([true, ["*"]]));
}

#[tokio::test]
async fn a_suspended_project_takes_no_new_work_and_can_still_be_read_and_cleaned_up() {
    let Stack { api, site, .. } = &Stack::start().await;
    set_limits(api, json!({})).await;
    let hi = json!({"text": "hi"});
    let ended = ask(api, "c").await;
    let token = api.done(Method::POST, &acme("tokens"), json!({"scope": "operate"})).await;
    api.put(&acme("schedules/s"), json!({"every_seconds": 3600, "conversation": "c", "text": "wake"})).await;
    api.done(Method::POST, &acme("conversations/c/pause"), json!({})).await;
    let messages = acme("conversations/c/messages");
    let keyed = || answer(api.request(Method::POST, &messages).header("Idempotency-Key", "k").json(&hi));
    let (waiting, unwanted) = (keyed().await.1, api.done(Method::POST, &messages, hi.clone()).await);
    let turn = |turn: &serde_json::Value| acme(&format!("conversations/c/turns/{}", text(&turn["id"])));

    set_limits(api, json!({"suspended": true})).await;
    let chat = json!({"model": "default", "messages": [{"role": "user", "content": "hi"}]});
    let completion = api.request(Method::POST, &acme("openai/chat/completions")).json(&chat).send().await;
    assert_eq!(completion.unwrap().status(), 402);
    for (path, body) in [
        ("conversations/new/messages", hi.clone()),
        ("conversations/c/fork", json!({"turn": ended["id"]})),
        ("streams/app/s", json!({"events": [{"type": "t", "payload": 1}]})),
        ("schedules/s/trigger", json!({})),
    ] {
        let (status, problem) = api.call(Method::POST, &acme(path), body).await;
        assert_eq!(
            (status, text(&problem["code"]), text(&problem["limit"])),
            (402, "project_suspended", "limits.suspended"),
            "{path}"
        );
    }
    assert_eq!(keyed().await.1["id"], waiting["id"]);
    assert_eq!(api.each(&acme("conversations"), "id").await, ["c"]);
    api.done(Method::POST, &format!("{}/cancel", turn(&unwanted)), json!({})).await;
    api.reaches(&turn(&unwanted), "cancelled").await;
    api.done(Method::POST, &acme("conversations/c/resume"), json!({})).await;
    for path in [format!("tokens/{}", text(&token["id"])), "schedules/s".to_owned()] {
        api.done(Method::DELETE, &acme(&path), json!({})).await;
    }
    assert_eq!(api.ask("c", hi.clone()).await["status"], "succeeded");
    assert_eq!(site.model.requests().len(), 2);

    set_limits(api, json!({})).await;
    api.reaches(&turn(&waiting), "succeeded").await;
}
