use everturn_fakes::slack::APP_TOKEN;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::Office;
use crate::support::{api::answer, until};

/// Waits until the only socket is a later one than this.
async fn socket_after(office: &Office, earlier: usize) -> usize {
    let only = async || match office.slack.sockets()[..] {
        [only] if only > earlier => Some(only),
        _ => None,
    };
    until("one new socket", only).await
}

/// Waits until the connection's status shows this problem.
async fn problem(office: &Office, activity: &str, code: &str) {
    let is_shown = async || office.api.get("connections/work").await["problems"][activity]["code"] == code;
    until(code, async || is_shown().await.then_some(())).await;
}

#[tokio::test]
async fn a_refused_token_shows_in_the_connections_status_until_it_is_replaced() {
    let office = Office::open(json!({"app_token": "xapp-wrong", "bot_token": "xoxb-wrong"})).await;
    let _slack = office.start("slack");
    office.deliver(&office.mention("hi")).await;
    problem(&office, "receiving", "invalid_auth").await;
    problem(&office, "sending", "invalid_auth").await;

    office.api.put("connections/work", office.connection(json!({"app_token": APP_TOKEN}))).await;
    office.posted("hi").await;
    assert_eq!(office.api.get("connections/work").await["status"], "ok");
}

#[tokio::test]
async fn socket_mode_has_one_owner_through_a_refresh_a_drain_and_a_kill() {
    let office = Office::open(json!({"app_token": APP_TOKEN, "signing_secret": null})).await;
    let is_answered = async |text| {
        office.slack.push(&office.mention(text));
        office.posted(text).await;
    };
    let mut first = office.start("slack");
    let socket = socket_after(&office, 0).await;
    is_answered("one").await;

    let warning = "another program has a socket open";
    assert!(!first.output().contains(warning));
    office.slack.set_other_sockets(1);
    office.slack.refresh_sockets();
    let socket = socket_after(&office, socket).await;
    until("the warning", async || first.output().contains(warning).then_some(())).await;
    problem(&office, "receiving", "too_many_sockets").await;
    let mut second = office.start("slack");
    office.api.owned_by("slack", 2).await;
    socket_after(&office, socket - 1).await;
    first.signal(Signal::TERM);
    is_answered("two").await;
    assert!(first.ended().await.success());

    let socket = socket_after(&office, socket).await;
    second.kill().await;
    let third = office.start("slack");
    is_answered("three").await;
    socket_after(&office, socket).await;
    until("the acknowledgements", async || (office.slack.unacknowledged() == 0).then_some(())).await;
    assert_eq!(office.slack.posts().len(), 3);

    assert_eq!(answer(office.api.request(Method::DELETE, "connections/work")).await.0, 204);
    until("the socket to close", async || office.slack.sockets().is_empty().then_some(())).await;
    let logs = [first, second, third].map(|worker| worker.output()).concat();
    assert!(!logs.contains(APP_TOKEN) && !logs.contains("fake-ticket"));
}
