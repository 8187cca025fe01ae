use everturn_workspace_contract::limits;
use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{fetch, store};
use crate::support::{api::answer, installation::Stack};

#[tokio::test]
async fn files_are_stored_edited_listed_and_removed_with_their_conversation() {
    let Stack { api, .. } = &Stack::start().await;
    let at = |path: &str| format!("conversations/c/files/{path}");
    assert_eq!(api.refused(Method::GET, "conversations/c/files", json!({})).await, "conversation_not_found");
    let bytes: Vec<u8> = (0..=255).cycle().take(limits::REQUEST_BYTES + 1).collect();
    store(api, &at("data/all%20bytes"), bytes.clone()).await;
    assert!(fetch(api, &at("data/all%20bytes")).await == bytes);

    store(api, &at("list"), "end").await;
    let add = |key: u32| {
        let edit = json!({"old": "end", "new": "item end"});
        answer(api.request(Method::PATCH, &at("list")).header("Idempotency-Key", key).json(&edit))
    };
    assert!(join_all([1, 2, 3, 1, 2].map(add)).await.iter().all(|(status, _)| *status == 204));
    assert_eq!(fetch(api, &at("list")).await, b"item item item end");

    let page = api.get("conversations/c/files?recursive=true&limit=1").await;
    assert_eq!((&page["items"][0]["path"], &page["next"]), (&json!("data/all bytes"), &json!("list")));
    assert_eq!(api.each("conversations/c/files?cursor=list", "bytes").await, [18]);
    for (method, path, code) in [
        (Method::PUT, "..%2Fd", "invalid_request"),
        (Method::PUT, "data", "file_conflict"),
        (Method::PUT, "attachments/a", "read_only"),
        (Method::GET, "other", "file_not_found"),
    ] {
        assert_eq!(api.refused(method, &at(path), json!({})).await, code);
    }
    assert_eq!(
        answer(api.request(Method::PUT, &at("large")).body(vec![0; limits::FILE_BYTES + 1])).await.0,
        413
    );

    for _ in 0..2 {
        api.done(Method::DELETE, &at("data"), json!({})).await;
    }
    assert_eq!(api.each("conversations/c/files", "path").await, ["list"]);
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    store(api, &at("new"), "").await;
    assert_eq!(api.each("conversations/c/files", "path").await, ["new"]);
}

#[tokio::test]
async fn a_patch_merges_into_the_mount_table_or_the_variables_and_null_takes_one_out() {
    let Stack { api, .. } = &Stack::start().await;
    let (mounts, sandbox) = ("conversations/c/mounts", "conversations/c/sandbox");
    store(api, "folders/handbook/files/rules.md", "Be kind").await;
    assert_eq!(api.put("folders/team", json!({})).await, json!({"name": "team", "files": 0, "bytes": 0}));
    api.done(Method::PATCH, mounts, json!({"docs": {"folder": "handbook"}, "old": {"folder": "team"}})).await;
    assert_eq!(api.refused(Method::PUT, "conversations/c/files/docs/a", json!({})).await, "read_only");
    let patch = json!({"docs": {"mode": "copy_on_write"}, "old": null, "team": {"folder": "team", "mode": "read_write"}});
    api.done(Method::PATCH, mounts, patch).await;
    store(api, "conversations/c/files/docs/rules.md", "Mine").await;
    store(api, "conversations/c/files/team/plan", "Ours").await;
    assert_eq!(fetch(api, "folders/handbook/files/rules.md").await, b"Be kind");
    assert_eq!(fetch(api, "folders/team/files/plan").await, b"Ours");

    for (patch, code) in [
        (json!({"docs": null, "new": {"folder": "misspelt"}}), "folder_not_found"),
        (json!({"new": {"mode": "read_write"}}), "invalid_request"),
        (json!({"docs/inner": {"folder": "team"}}), "invalid_request"),
        (json!({"../up": {"folder": "team"}}), "invalid_request"),
        (json!({"docs": {"writable": true}}), "invalid_request"),
    ] {
        assert_eq!(api.refused(Method::PATCH, mounts, patch).await, code);
    }
    let table = json!({
        "docs": {"folder": "handbook", "mode": "copy_on_write", "changes": 1},
        "team": {"folder": "team", "mode": "read_write", "changes": 0},
    });
    assert_eq!(api.get(mounts).await, table);
    assert_eq!(api.refused(Method::PUT, "folders/kept%2Fx/files/a", json!({})).await, "read_only");
    api.done(Method::DELETE, "folders/team", json!({})).await;
    assert_eq!(api.each("folders", "name").await, ["handbook"]);

    api.done(Method::PATCH, sandbox, json!({"variables": {"A": "1", "B": "2"}})).await;
    api.done(Method::PATCH, sandbox, json!({"variables": {"A": null, "C": "3"}})).await;
    for variables in
        [json!({"1A": ""}), json!({"A": "{{secret:key}}"}), json!({"A": "x".repeat(limits::VARIABLES_BYTES)})]
    {
        assert_eq!(
            api.refused(Method::PATCH, sandbox, json!({"variables": variables})).await,
            "invalid_request"
        );
    }
    assert_eq!(api.get(sandbox).await, json!({"running": false, "variables": {"B": "2", "C": "3"}}));
    api.done(Method::DELETE, sandbox, json!({})).await;
    assert_eq!(api.refused(Method::GET, sandbox, json!({})).await, "sandbox_not_found");
}

#[tokio::test]
async fn a_fork_has_the_files_of_its_turn_and_no_folder_that_its_source_has_lost() {
    let Stack { api, .. } = &Stack::start().await;
    store(api, "folders/team/files/plan", "Ours").await;
    let mounts = json!({"kept": {"folder": "team", "mode": "copy_on_write"}, "lost": {"folder": "team"}});
    api.done(Method::PATCH, "conversations/c/mounts", mounts).await;
    store(api, "conversations/c/files/kept/note", "Early").await;
    let turn = api.ask("c", json!({"text": "Hello"})).await;
    store(api, "conversations/c/files/kept/note", "Late").await;
    api.done(Method::PATCH, "conversations/c/mounts", json!({"lost": null})).await;

    api.done(Method::POST, "conversations/c/fork", json!({"turn": turn["id"], "conversation": "d"})).await;
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    assert_eq!(api.each("conversations/d/files?recursive=true", "path").await, ["kept/note", "kept/plan"]);
    assert_eq!(fetch(api, "conversations/d/files/kept/note").await, b"Early");
}
