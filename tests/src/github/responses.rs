//! These tests follow a webhook to its answer, through dropped connections and lost workers.

use everturn_fakes::{
    Gate, Reply,
    github::{FakeGitHub, Fault, WEBHOOK_SECRET},
};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{ISSUE, Site};
use crate::support::until;

const LIST: &str = "GET /repos/acme/site/issues/1/comments";

#[tokio::test]
async fn a_review_is_answered_once_through_a_dropped_connection_and_a_kill_and_leaks_no_credential() {
    let site @ Site { github, .. } = &Site::open(FakeGitHub::app_connection).await;
    github.set_head(1, "a1", "+the change");
    let (webhook, thinking) = (github.say(1, "ann", "@helper review this"), Gate::new());
    site.installation.model.script(Reply::stream().wait(&thinking).delta("Looks **fine**.").finish());
    assert_eq!(site.post(&webhook, webhook.body() + " ").await, 401);
    site.deliver(&webhook).await;
    site.deliver(&webhook).await;

    github.fail_next("POST /repos/acme/site/issues", Fault::ActThenDrop);
    github.fail_next("PATCH /repos/acme/site/issues", Fault::ActThenHold(Gate::new()));
    let mut first = site.worker();
    site.called("POST /repos/acme/site/check-runs", 1).await;
    thinking.open();
    site.called("PATCH /repos/acme/site/issues", 1).await;
    first.kill().await;
    let second = site.worker();

    assert_eq!(site.settled(ISSUE, 1).await, [json!({"succeeded": "reply"})]);
    until("the check run's end", async || (github.check_runs()[0]["conclusion"] == "neutral").then_some(()))
        .await;
    assert_eq!((site.posted(), github.posts()[0].history.len()), (vec!["Looks **fine**.".to_owned()], 1));
    let requests = site.installation.model.requests();
    assert!(requests.len() == 1 && requests[0].body.to_string().contains("+the change"));

    let mut seen = first.output() + &second.output() + &site.gateway.output();
    for path in ["connections/hub", "streams/hooks/github/hub/77", &format!("streams/{ISSUE}")] {
        seen += &site.api.get(path).await.to_string();
    }
    for secret in [WEBHOOK_SECRET, "PRIVATE KEY", "ghs_", "eyJhbGci"] {
        assert!(!seen.contains(secret), "{secret}");
    }
    assert!(site.run(&["verify"]).await.0);
}

#[tokio::test]
async fn a_worker_that_lost_its_lease_between_two_pages_asks_for_no_further_one() {
    let (site, gate) = (Site::open(FakeGitHub::connection).await, Gate::new());
    for _ in 0..150 {
        site.github.say(1, "rita", "+1");
    }
    site.github.fail_next(LIST, Fault::ActThenHold(gate.clone()));
    site.deliver(&site.github.say(1, "ann", "@helper why?")).await;
    let former = site.worker();
    site.called(LIST, 1).await;
    former.freeze().await;
    gate.open();

    let _successor = site.worker();
    site.settled(ISSUE, 1).await;
    let calls = site.github.calls("/issues");
    former.signal(Signal::CONT);
    former.says("marked dead").await;
    assert_eq!((site.github.calls("/issues"), site.posted().len()), (calls, 1));
}

#[tokio::test]
async fn failed_deliveries_are_asked_for_at_start_up_and_on_command() {
    let site @ Site { github, .. } = &Site::open(FakeGitHub::connection).await;
    let lost = github.say(1, "ann", "@helper why?");
    github.log_delivery(&lost, 0);
    let _worker = site.worker();
    let asked = until("a redelivery", async || github.take_redeliveries().pop()).await;
    site.deliver(&asked).await;
    github.log_delivery(&asked, 200);
    site.settled(ISSUE, 1).await;

    github.log_delivery(&github.say(1, "ann", "@helper and?"), 503);
    assert_eq!(site.run(&["redeliver", "hub"]).await, (true, "failed deliveries asked for: 1\n".to_owned()));
    github.fail_always("/hooks", Some(Fault::Status(403)));
    let (succeeded, said) = site.run(&["redeliver", "hub"]).await;
    assert!(!succeeded && said.contains("403") && said.contains("redelivery_failed"), "{said}");

    let other = json!({"kind": "slack", "bot_token": "x", "signing_secret": "y"});
    site.api.put("connections/chat", other).await;
    for (name, status) in [("hub", 202), ("chat", 400), ("none", 404)] {
        let path = format!("connections/{name}/redeliveries");
        assert_eq!(site.api.call(Method::POST, &path, json!({})).await.0, status);
    }
}
