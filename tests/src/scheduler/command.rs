use std::fs;

use serde_json::json;

use super::{count, history};
use crate::support::{api::TOKEN, installation::Stack, program::command};

/// Runs the `everturn` command, and returns its output or its error.
async fn everturn(url: &str, arguments: &[&str]) -> Result<String, String> {
    let mut everturn = command("everturn");
    let ran = everturn
        .args(arguments)
        .env("EVERTURN_URL", url)
        .env("EVERTURN_TOKEN", TOKEN)
        .output()
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if ran.status.success() { Ok(text(ran.stdout)) } else { Err(text(ran.stderr)) }
}

#[tokio::test]
async fn next_prints_utc_times_with_no_gateway() {
    let next = async |cron, zone| {
        let after = "2025-03-09T01:30:00-05:00";
        everturn(
            "http://unused.invalid",
            &["schedule", "next", cron, "--timezone", zone, "--after", after, "--count", "2"],
        )
        .await
    };
    assert_eq!(
        next("0 2 * * *", "America/New_York").await.unwrap(),
        "2025-03-09T07:00:00Z\n2025-03-10T06:00:00Z\n"
    );
    assert!(next("0 2 * * *", "New_York").await.unwrap_err().contains("is not an IANA zone"));
    assert!(next("0 2 31 2 *", "UTC").await.unwrap_err().contains("never comes"));
}

#[tokio::test]
async fn the_manuals_file_applies_twice_and_its_schedules_can_be_triggered_and_pruned() {
    let stack = Stack::start().await;
    let _scheduler = stack.site.service("scheduler");
    let run = async |arguments: &[&str]| everturn(&stack.api.url, arguments).await.unwrap();
    let manual = include_str!("../../../docs/guides/schedules.md");
    let blocks = manual.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    fs::write(path, String::from_iter(blocks)).unwrap();
    assert!(run(&["apply", path]).await.contains("schedule briefing: created"));
    assert!(run(&["apply", path]).await.lines().all(|line| line.ends_with("unchanged")));
    assert!(run(&["schedule", "list"]).await.contains("0 8 * * MON-FRI Europe/Berlin"));

    run(&["schedule", "trigger", "briefing"]).await;
    history(&stack.api, "briefing", |firings| count(firings, "outcome", "succeeded") > 0).await;
    assert!(run(&["schedule", "history", "briefing"]).await.contains("triggered"));

    fs::write(path, "[schedules.launch]\nat = 2099-01-01T09:00:00+01:00\nconversation = 'c'\ntext = 'Go'")
        .unwrap();
    run(&["apply", path, "--prune"]).await;
    assert_eq!(stack.api.each("schedules", "next_at").await, [json!("2099-01-01T08:00:00.000000Z")]);
}
