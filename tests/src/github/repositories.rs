use everturn_fakes::{
    Reply,
    github::{FakeGitHub, REPOSITORY, TOKEN},
};
use reqwest::Method;
use serde_json::json;

use super::Site;
use crate::support::{program::Program, until};

const FILE: &str = r#"
[agents.default]
tools = ["files", "open_pull_request"]

[repositories.site]
connection = "hub"
remote = "acme/site"
mount = "site"
"#;

#[tokio::test]
async fn a_mention_becomes_a_pull_request_on_the_pushed_head_once_a_person_agrees() {
    let site = Site::open(FakeGitHub::connection).await;
    let (api, github, model) = (&site.api, &site.github, &site.installation.model);
    let worker = site.worker();
    let _workspace = site.installation.service("workspace");
    let _projects = Program::spawn(&mut site.installation.keyed("everturn-projects"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, FILE).unwrap();
    let apply = async || site.run(&["apply", file.path().to_str().unwrap()]).await.1;

    assert!(apply().await.contains("repository site: created"));
    assert_eq!(api.reaches("repositories/site", "failed").await["error"]["code"], "github_not_found");
    github.add_repository(REPOSITORY);
    assert!(apply().await.contains("repository site: set"));
    assert_eq!(api.reaches("repositories/site", "ready").await["head"]["commit"], json!(null));
    assert!(apply().await.contains("repository site: unchanged"));

    let commit = github.commit(REPOSITORY, "main", &[("100644", "index.html", b"Helo")]);
    site.deliver(&github.push("refs/heads/main", "0", &commit)).await;
    let is_listed = async || site.run(&["repositories"]).await.1.contains(&commit[..12]).then_some(());
    until("the import", is_listed).await;

    let edit = json!({"path": "site/index.html", "old": "Helo", "new": "Hello"});
    let offer = json!({"paths": ["site"], "branch": "typo", "title": "Fix a typo"});
    model.script(Reply::stream().call("edit_file", edit).call("open_pull_request", offer).finish());
    model.script(Reply::text("Offered."));
    site.deliver(&github.say(1, "ann", "@helper fix the typo")).await;
    let approval = api.awaited("approvals?status=pending", 1).await.remove(0);
    let is_edited = async || {
        let events = api.get(&format!("streams/{}?limit=1000", super::ISSUE)).await["items"].take();
        let is_there = events.as_array()?.iter().any(|event| event["type"] == "workspace/files-changed");
        is_there.then_some(())
    };
    until("the edit that is to be approved", is_edited).await;
    assert_eq!(github.git(REPOSITORY, &["branch"]), "* main");
    assert!(site.run(&["approvals", "approve", approval["id"].as_str().unwrap()]).await.0);
    site.settled(super::ISSUE, 1).await;

    let opened = github.pull_requests().pop().unwrap();
    let branch = opened["head"]["ref"].as_str().unwrap();
    assert_eq!(github.git(REPOSITORY, &["show", &format!("{branch}:index.html")]), "Hello");
    assert!(
        model.requests().pop().unwrap().results().concat().contains(opened["html_url"].as_str().unwrap())
    );
    assert!(!worker.output().contains(TOKEN));

    let second = github.commit(REPOSITORY, "main", &[]);
    assert!(site.run(&["repositories", "sync", "site"]).await.0);
    assert_eq!(api.reaches("repositories/site", "ready").await["head"]["commit"], second);
    assert!(site.run(&["repositories", "delete", "site"]).await.0);
    assert_eq!(api.refused(Method::POST, "repositories/site/sync", json!({})).await, "repository_not_found");
    assert_eq!(api.refused(Method::GET, "folders/repositories%2Fsite", json!({})).await, "folder_not_found");

    api.put(
        "connections/chat",
        json!({"kind": "telegram", "bot_token": "1:a", "api_url": github.connection()["api_url"]}),
    )
    .await;
    for (field, value) in [
        ("connection", "missing"),
        ("connection", "chat"),
        ("remote", "https://github.test/acme/site"),
        ("remote", "acme/.."),
        ("mount", "../out"),
        ("mount", "attachments"),
    ] {
        let mut declared = json!({"connection": "hub", "remote": REPOSITORY});
        declared[field] = value.into();
        assert_eq!(api.call(Method::PUT, "repositories/site", declared).await.1["field"], field, "{value}");
    }
}
