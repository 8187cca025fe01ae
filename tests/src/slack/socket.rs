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

    office.slack.refresh_sockets();
    let socket = socket_after(&office, socket).await;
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
