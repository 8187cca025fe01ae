//! These tests run `examples/morning` and the commands that it shows.

use everturn_fakes::{Reply, Request};
use serde_json::{Value, json};

use super::{Site, output};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/morning/everturn.toml");

/// Plays a model that runs the command in its instructions, and sends a notification with the output.
fn obey(request: &Request) -> Reply {
    let result =
        request.last_results().first().map(|text| text.parse().unwrap_or_else(|_| json!({"output": text})));
    match result.as_ref().map(|result: &Value| result.get("output")) {
        None => Reply::call("exec", json!({"command": request.system.as_ref().unwrap().split('`').nth(1)})),
        Some(Some(printed)) => Reply::call("notify", json!({"title": "Due today", "body": printed})),
        Some(None) => Reply::text("Told."),
    }
}

#[tokio::test]
async fn a_morning_runs_a_command_on_the_agents_files_and_notifies_the_phone() {
    let site = Site::open().await;
    let _workers = site.start(["agent", "scheduler", "workspace", "devices"]).await;
    site.installation.model.respond_with(obey);
    let (token, list) = (site.expo.install("app", "phone"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&list, "2025-01-31 Water the plants\n2999-01-01 Retire\n").unwrap();

    site.everturn(&["files", "put", "todo.txt", list.path().to_str().unwrap(), "--conversation", "morning"])
        .await;
    output(site.command(&["apply", EXAMPLE]).env("PHONE_TOKEN", &token), "").await;
    site.everturn(&["schedule", "trigger", "morning"]).await;

    let (message, due) = (site.pushed(1).await.remove(0), "2025-01-31 Water the plants\n");
    assert_eq!((&message["to"], &message["body"]), (&json!(token), &json!(due)));
    assert_eq!(site.everturn(&["files", "get", "due.txt", "--conversation", "morning"]).await, due);
    assert!(site.everturn(&["notifications"]).await.contains("Due today"));
    assert!(site.api.get("schedules/morning").await["next_at"].is_string());
}
