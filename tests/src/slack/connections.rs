use everturn_contracts::limits;
use everturn_fakes::slack::{BOT_TOKEN, SIGNING_SECRET};
use reqwest::Method;
use serde_json::json;

use super::Office;
use crate::support::api::answer;

#[tokio::test]
async fn a_connection_changes_only_when_it_differs_and_never_shows_a_credential() {
    let office = Office::open(json!({"approvers": ["UANN"]})).await;
    let (api, mut seen) = (&office.api, String::new());
    for (settings, revision) in [
        (json!({"approvers": ["UANN"]}), 1),
        (json!({"approvers": ["UANN"], "signing_secret": format!("{SIGNING_SECRET}\r\n")}), 1),
        (json!({"approvers": ["UANN"], "signing_secret": "another"}), 2),
        (json!({}), 3),
    ] {
        assert_eq!(api.put("connections/work", office.connection(settings)).await["revision"], revision);
    }
    for (settings, field) in [
        (json!({"kind": "fax"}), "kind"),
        (json!({"bot_token": null}), "bot_token"),
        (json!({"bot_token": [BOT_TOKEN]}), "bot_token"),
        (json!({"bot_token": format!("{BOT_TOKEN} x")}), "bot_token"),
        (json!({"signing_secret": null}), "signing_secret"),
        (json!({"bot_tokn": BOT_TOKEN}), "bot_tokn"),
        (json!({"api_url": "ftp://slack.test"}), "api_url"),
        (json!({"agent": "nobody"}), "agent"),
        (json!({"approvers": ["@ann"]}), "approvers[0]"),
    ] {
        let (_, problem) = api.call(Method::PUT, "connections/work", office.connection(settings)).await;
        assert_eq!(problem["field"], field);
        seen += &problem.to_string();
    }
    for path in ["connections", "connections/work", "streams/connections/work"] {
        seen += &api.get(path).await.to_string();
    }
    assert!(seen.contains("/hooks/default/work") && api.each("secrets", "name").await.is_empty());
    seen += &office.gateway.output();
    assert!(!seen.contains(BOT_TOKEN) && !seen.contains(SIGNING_SECRET));

    assert_eq!(answer(api.request(Method::DELETE, "connections/work")).await.0, 204);
    assert!(api.each("connections", "name").await.is_empty());
    assert_eq!(
        answer(office.signed(office.mention("hi").to_string(), 0)).await.1["code"],
        "connection_not_found"
    );
}

#[tokio::test]
async fn a_forged_stale_malformed_or_oversized_webhook_is_refused_and_writes_nothing() {
    let office = Office::open(json!({})).await;
    let event = office.mention("hi").to_string();
    let unsigned = office.api.http.post(format!("{}/hooks/default/work", office.api.url));
    for (request, status) in [
        (unsigned.body(event.clone()), 401),
        (office.signed(event.clone(), 0).body(event.replace("hi", "ho")), 401),
        (office.signed(event.clone(), 400), 401),
        (office.signed(event.clone(), -400), 401),
        (office.signed("{not json".to_owned(), 0), 400),
        (office.signed(event.replace("C1", "../C1"), 0), 400),
        (office.signed(event.clone() + &" ".repeat(limits::REQUEST_BYTES), 0), 413),
    ] {
        assert_eq!(answer(request).await.0, status);
    }
    let challenge = json!({"type": "url_verification", "challenge": "abc"}).to_string();
    assert_eq!(answer(office.signed(challenge, 0)).await, (200, json!({"challenge": "abc"})));

    let logs = office.site.logs(0).await;
    let messages = |prefix: &str| -> u64 {
        let logs = logs.iter().filter(|(name, _)| name.starts_with(prefix));
        logs.map(|(_, log)| log["state"]["messages"].as_u64().unwrap()).sum()
    };
    // The only commits are the connection and the audit of its declaration.
    assert_eq!((messages("journal"), office.site.blobs().await), (2, 0));
}
