//! A provider's key, from its declaration to its erasure.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, FakeTool, Reply, ToolReply};
use reqwest::Method;
use serde_json::json;

use super::{KEY, Keyed, assert_answered, assert_failed, assert_refused, at, site, turn_with, with};
use crate::support::{installation::Installation, program::Program, until};

#[tokio::test]
async fn a_new_key_is_used_by_the_next_call_and_no_key_is_ever_shown() {
    let (stack, fake) = (Keyed::start().await, FakeModel::start().await);
    let (api, headers) = (&stack.api, json!({"x-pass": "Basic sesame-in-a-header"}));
    api.put("providers/own", at(&fake, json!({"api_key": "sesame-as-a-key", "headers": headers}))).await;
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "the api_key of the provider own");

    assert_eq!(api.put("providers/own", at(&fake, json!({"headers": headers}))).await["revision"], 2);
    assert_answered(&turn_with(api, "own/m").await);
    fake.script(Reply::raw(403, [format!("neither {KEY} nor sesame-in-a-header is welcome")]));
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "neither [key] nor [key] is welcome");
    stack.assert_nothing_shows(&["sesame", KEY]).await;
}

#[tokio::test]
async fn putting_back_what_was_read_keeps_the_key_but_never_for_another_address() {
    let Keyed { api, .. } = &Keyed::start().await;
    let (fake, elsewhere) = (FakeModel::start().await, FakeModel::start().await);
    let read = api.put("providers/own", at(&fake, json!({"headers": {"x-title": "Shop"}}))).await;
    assert_eq!(api.put("providers/own", read.clone()).await, read);
    let edited = with(read.clone(), json!({"max_calls": 5, "headers": {"X-Title": "Desk"}}));
    assert_eq!(api.put("providers/own", edited).await["revision"], 2);
    assert_answered(&turn_with(api, "own/m").await);
    assert_eq!(fake.requests()[0].headers["x-title"], "Desk");

    let moved = with(read, json!({"base_url": format!("{}/v1", elsewhere.url())}));
    assert_refused(api, "providers/own", moved.clone(), "api_key").await;
    assert_refused(api, "providers/own", with(moved.clone(), json!({"api_key": KEY})), "headers.x-title")
        .await;
    let bare = api.put("providers/own", with(moved.clone(), json!({"credentials": []}))).await;
    assert_eq!(bare.get("credentials"), None);
    assert_refused(api, "providers/own", moved, "credentials").await;
    assert_eq!(turn_with(api, "own/m").await["status"], "failed");
    let headers = &elsewhere.requests()[0].headers;
    assert!(!headers.contains_key("authorization") && !headers.contains_key("x-title"));
}

#[tokio::test]
async fn a_provider_and_a_users_account_outlast_a_restore_and_a_rotation_of_the_secret_key() {
    let (old, fake, folder) = (Keyed::start().await, FakeModel::start().await, tempfile::tempdir().unwrap());
    old.api.put("providers/own", at(&fake, json!({}))).await;
    let (tool, account) = (FakeTool::start().await, "users/ada/accounts/crm");
    old.api.put("integrations/crm", json!({"url": tool.url("")})).await;
    old.api.put("tools/find", json!({"kind": "http", "url": tool.url(""), "account": "crm"})).await;
    old.api.put(account, json!({"value": "adas-own-key"})).await;
    let (file, new) = (folder.path().join("backup"), site().await);
    for (site, verb) in [(&old.site, "backup"), (&new, "restore")] {
        let output = site.command("everturn").arg(verb).arg(&file).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let backup = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
    assert!(!backup.contains(KEY) && !backup.contains("adas-own-key"));
    drop(old);

    let with_keys = |name: &str, keys: &[u8]| {
        let mut command = new.command(name);
        let keys = keys.iter().map(|byte| BASE64_STANDARD.encode([*byte; 32]));
        command.envs(["EVERTURN_SECRET_KEY", "EVERTURN_SECRET_KEY_PREVIOUS"].into_iter().zip(keys));
        command
    };
    let mut refused = Program::spawn(&mut with_keys("everturn-agent", &[8]));
    assert!(!refused.ended().await.success() && refused.output().contains("EVERTURN_SECRET_KEY"));

    let projects = Program::spawn(&mut with_keys("everturn-projects", &[8, 7]));
    projects.says("a key is retired").await;
    let _agent = Program::spawn(&mut with_keys("everturn-agent", &[8]));
    let (_gateway, api) = Installation::serve(&mut with_keys("everturn-gateway", &[8])).await;
    assert_answered(&turn_with(&api, "own/m").await);

    let _tools = Program::spawn(&mut with_keys("everturn-tools", &[8]));
    api.put("agents/finder", json!({"model": "own/m", "tools": ["find"]})).await;
    fake.script(Reply::call("find", json!({})));
    tool.script([ToolReply::ok("found")]);
    assert_eq!(api.get(account).await["name"], "crm");
    api.ask("ada", json!({"text": "find it", "agent": "finder", "principal": {"user": "ada"}})).await;
    assert_eq!(tool.requests()[0].headers["authorization"], "Bearer adas-own-key");
}

#[tokio::test]
async fn a_provider_and_its_key_go_with_their_project() {
    let Keyed { api, site, .. } = &Keyed::start().await;
    let _projects = Program::spawn(&mut site.keyed("everturn-projects"));
    let (project, provider) = ("/v1/projects/brief", "/v1/projects/brief/providers/own");
    let limits = json!({"limits": {"private_addresses": true}});
    api.put(project, limits.clone()).await;
    let read = api.put(provider, at(&site.model, json!({}))).await;
    assert!(api.call(Method::DELETE, project, json!(null)).await.0 < 300);
    let is_free = async || (api.call(Method::PUT, project, limits.clone()).await.0 == 200).then_some(());
    until("the project's name to be free", is_free).await;
    assert_eq!(api.call(Method::GET, provider, json!(null)).await.1["code"], "provider_not_found");
    assert_refused(api, provider, read, "credentials").await;
}
