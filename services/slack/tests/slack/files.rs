//! These tests cover the files that people send.

use everturn_fakes::slack::Fault;
use everturn_sdk::testkit::simulate;
use serde_json::{Value, json};

use crate::world::{MINUTE, World};

/// Sends a message with these further members, and returns its first file's content, or else its text.
async fn received(world: &World<'_>, extra: Value) -> Result<String, String> {
    let thread = world.mention_with("read", extra).await;
    world.sim.advance(MINUTE).await;
    let message = world.messages(&thread).await.remove(0);
    let file = message.files.first().ok_or(message.text)?;
    let content = world.sim.journal().stream(&thread.stream).blob(&file.blob).await.unwrap().unwrap();
    Ok(format!("{}: {}", file.name, String::from_utf8_lossy(&content)))
}

#[test]
fn a_file_from_slack_connect_or_in_a_forward_is_fetched() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let file = world.slack.upload("a.txt", "text/plain", "words");
        let connect =
            json!({"files": [{"id": file["id"], "mode": "file_access", "file_access": "check_file_info"}]});
        world.slack.fail_next("files.info", Fault::Status(500));
        for extra in [connect.clone(), json!({"attachments": [{"is_share": true, "files": [file]}]})] {
            assert_eq!(received(&world, extra).await.unwrap(), "a.txt: words");
        }
        world.slack.fail_next("files.info", Fault::Error("missing_scope"));
        assert!(received(&world, connect).await.unwrap_err().contains("missing_scope"));
    });
}

/// The fake would give the file at any of these URLs, and no request leaves the simulation.
#[test]
fn a_redirect_is_followed_only_to_a_file_on_one_of_slacks_hosts() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (to, is_followed) in [
            ("https://files-origin.slack.com/files-pri/a", true),
            ("https://slack-files.com/files-pri-safe/a", true),
            ("https://acme.slack.com/?redir=%2Ffiles-pri", false),
            ("https://slack.com/api/auth.revoke", false),
            ("http://files.slack.com/a", false),
            ("https://files.slack.com.example/a", false),
        ] {
            let file = world.slack.upload("a.txt", "text/plain", "words");
            world.slack.redirect(&file, to);
            match received(&world, json!({"files": [file]})).await {
                Ok(content) => assert!(is_followed && content == "a.txt: words", "{to}"),
                Err(text) => assert!(!is_followed && text.contains("302"), "{to}: {text}"),
            }
        }
    });
}

#[test]
fn an_endless_redirect_a_sign_in_page_and_a_huge_file_each_leave_a_note() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let endless = world.slack.upload("a.txt", "text/plain", "words");
        world.slack.redirect(&endless, endless["url_private_download"].as_str().unwrap());
        let sign_in = world.slack.upload("a.png", "image/png", "<!DOCTYPE html><title>Slack</title>");
        let mut huge = world.slack.upload("a.txt", "text/plain", "words");
        huge["size"] = (1 << 30).into();
        for (file, note) in [(endless, "302"), (sign_in, "files:read"), (huge, "larger than")] {
            assert!(received(&world, json!({"files": [file]})).await.unwrap_err().contains(note), "{note}");
        }
    });
}
