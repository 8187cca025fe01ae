//! Tests what a restore undoes: revocations, erasures and deletions.

use std::{path::Path, process::Output};

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Timestamp;
use everturn_projects_contract::erasure_record::{Entry, Subject, record};
use reqwest::Method;
use serde_json::{Value, json};

use super::{DOMAINS, Site, Steps, succeeded};
use crate::support::{api::Api, installation::Installation, program::Program, until};

impl Site {
    async fn erasures(&self, verb: &str, place: &str) -> Value {
        serde_json::from_str(&succeeded(self.try_erasures(&[verb], place).await)).unwrap()
    }

    async fn try_erasures(&self, arguments: &[&str], place: &str) -> Output {
        let mut command = self.command(&[&["erasures"], arguments, &["--json"]].concat());
        command.env("EVERTURN_BACKUP_URL", place).env("EVERTURN_BACKUP_KEY", BASE64_STANDARD.encode([9; 32]));
        command.output().await.unwrap()
    }
}

/// Counts the objects of a store's only record of erasures.
fn objects_in(store: &Path) -> usize {
    let family = std::fs::read_dir(store.join("erasures")).unwrap().next().unwrap().unwrap();
    std::fs::read_dir(family.path()).unwrap().count()
}

async fn issue(api: &Api, wanted: Value) -> (Api, String) {
    let (status, issued) = api.call(Method::POST, "tokens", wanted).await;
    assert_eq!(status, 201, "{issued}");
    let text = |field: &str| issued[field].as_str().unwrap().to_owned();
    (Api { token: text("token"), ..api.clone() }, text("id"))
}

/// Returns the code with which a gateway refuses a token, or `None`.
async fn refusal(gateway: &Api, holder: &Api) -> Option<String> {
    let api = Api { token: holder.token.clone(), ..gateway.clone() };
    api.call(Method::GET, "conversations/kept/turns", json!(null)).await.1["code"].as_str().map(str::to_owned)
}

async fn delete(api: &Api, path: &str) {
    assert_eq!(api.call(Method::DELETE, path, json!(null)).await.0, 204, "{path}");
}

#[tokio::test]
async fn after_a_restore_tokens_wait_and_what_was_removed_is_removed_again() {
    let (folder, old) = (tempfile::tempdir().unwrap(), Site::new().await);
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let (backup, store) = (path("backup"), format!("file://{}", path("store")));
    let running = old.start(&DOMAINS).await;
    let api = &running.api;
    let erase =
        async |user: &str| succeeded(api.client(&old, &["erase", "--user", user]).output().await.unwrap());
    let from = |user: &str| json!({"text": format!("{user}-said-so"), "principal": {"user": user}});
    // Bob was erased before the backup, and came back.
    api.ask("bobs-first", from("bob")).await;
    erase("bob").await;
    for (conversation, user) in [("kept", "bob"), ("adas", "ada"), ("deleted", "eve")] {
        api.ask(conversation, from(user)).await;
    }
    api.put("/v1/projects/gone", json!({})).await;
    let (revoked, revoked_id) = issue(api, json!({"scope": "operate"})).await;
    let (child, _) = issue(&revoked, json!({"scope": "chat", "conversation": "kept"})).await;
    let (valid, _) = issue(api, json!({"scope": "admin"})).await;
    let (worker, worker_id) = issue(api, json!({"scope": "work"})).await;
    old.run(&["backup", &backup]).await;
    assert_eq!(old.erasures("export", &store).await["entries"], 1);

    erase("ada").await;
    for path in [format!("tokens/{revoked_id}").as_str(), "conversations/deleted", "/v1/projects/gone"] {
        delete(api, path).await;
    }
    assert_eq!(old.erasures("export", &store).await["entries"], 5);
    assert_eq!(objects_in(&folder.path().join("store")), 1);
    drop((running, old));

    let new = Site::new().await;
    assert!(new.run(&["restore", &backup]).await.contains("everturn tokens resume"));
    let running = new.start(&["agent"]).await;
    let api = &running.api;
    for holder in [&revoked, &child, &valid, &worker] {
        assert_eq!(refusal(api, holder).await.as_deref(), Some("tokens_held"));
    }
    let doctor = api.client(&new, &["doctor"]).output().await.unwrap().stdout;
    assert!(String::from_utf8_lossy(&doctor).contains("everturn tokens resume"));
    assert_eq!(api.each("tokens", "id").await.len(), 4);
    delete(api, &format!("tokens/{worker_id}")).await;
    let (fresh, _) = issue(api, json!({"scope": "admin"})).await;
    assert_eq!(refusal(api, &fresh).await, None);
    assert_eq!(fresh.call(Method::POST, "/v1/tokens/resume", json!(null)).await.0, 403);
    api.ask("adas-new", json!({"text": "back again", "principal": {"user": "ada"}})).await;

    assert_eq!(new.erasures("apply", &store).await, json!({"entries": 5, "needed": 4, "failed": 0}));
    assert_eq!(api.call(Method::POST, "/v1/tokens/resume", json!(null)).await.1["code"], "erasures_running");
    let _projects = new.worker("projects");
    succeeded(api.client(&new, &["tokens", "resume"]).output().await.unwrap());
    assert_eq!(new.search("ada-said-so").await, [""; 0]);
    for (conversation, exists) in [("kept", true), ("adas-new", true), ("adas", false), ("deleted", false)] {
        assert_eq!(api.exists(conversation).await, exists, "{conversation}");
    }
    assert_eq!(api.call(Method::GET, "/v1/projects/gone", json!(null)).await.0, 404);
    for holder in [&revoked, &child, &worker] {
        assert_eq!(refusal(api, holder).await.as_deref(), Some("unauthorized"));
    }
    assert_eq!(refusal(api, &valid).await, None);
    assert_eq!(api.each("/v1/audit", "action").await[..2], ["resume_tokens", "apply_erasures"]);

    // A name that is in use again is left alone.
    api.ask("deleted", from("eve")).await;
    assert_eq!(new.erasures("apply", &store).await["needed"], 0);

    let third = Site::new().await;
    new.run(&["backup", &path("second")]).await;
    third.run(&["restore", &path("second")]).await;
    let again = third.start(&[]).await;
    for holder in [&valid, &fresh] {
        assert_eq!(refusal(&again.api, holder).await.as_deref(), Some("tokens_held"));
    }
}

#[tokio::test]
async fn a_removal_that_was_undone_or_failed_or_was_another_installations_is_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let store = format!("file://{}", path("store"));
    let remove = async |site: &Site, api: &Api, project: &str| {
        delete(api, &format!("/v1/projects/{project}")).await;
        site.erasures("export", &store).await;
    };
    let restored = async |backup: &str| {
        let site = Site::new().await;
        site.run(&["restore", &path(backup)]).await;
        (site.start(&[]).await, site)
    };
    let (first, stranger) = (Site::new().await, Site::new().await);
    let (running, strangers) = (first.start(&[]).await, stranger.start(&[]).await);
    for project in ["undone", "drilled", "namesake"] {
        running.api.put(&format!("/v1/projects/{project}"), json!({})).await;
    }
    first.erasures("export", &store).await;
    first.run(&["backup", &path("first")]).await;
    remove(&first, &running.api, "undone").await;
    strangers.api.put("/v1/projects/namesake", json!({})).await;
    remove(&stranger, &strangers.api, "namesake").await;
    drop((running, first, strangers, stranger));

    let status = async |api: &Api, project: &str| {
        api.call(Method::GET, &format!("/v1/projects/{project}"), json!(null)).await.0
    };
    let (running, applied) = restored("first").await;
    applied.erasures("apply", &store).await;
    assert_eq!([status(&running.api, "undone").await, status(&running.api, "namesake").await], [404, 200]);
    drop((running, applied));

    // This restore undoes the deletion, because the record is not applied.
    let (running, second) = restored("first").await;
    second.run(&["backup", &path("second")]).await;
    drop((running, second));
    let (running, copy) = restored("second").await;
    remove(&copy, &running.api, "drilled").await;
    let copys_era = copy.journal().await.layout().era.get().to_string();
    drop((running, copy));

    let (running, last) = restored("second").await;
    let complaint = String::from_utf8(last.try_erasures(&["apply"], &store).await.stderr).unwrap();
    assert!(complaint.contains(&format!("--era {copys_era}")), "{complaint}");
    assert_eq!([status(&running.api, "undone").await, status(&running.api, "drilled").await], [200, 200]);
    succeeded(last.try_erasures(&["apply", "--era", &copys_era], &store).await);
    assert_eq!([status(&running.api, "undone").await, status(&running.api, "drilled").await], [200, 404]);

    let origin = last.journal().await.origin().await.unwrap().unwrap();
    let minutes_before = |minutes: i64| Entry {
        time: Timestamp::from_micros(origin.whole_until.unwrap().as_micros() - minutes * 60_000_000),
        era: origin.era.get(),
        project: "namesake".to_owned(),
        subject: Subject::Project,
    };
    assert_eq!(
        [11, 9, -1].map(|minutes| minutes_before(minutes).is_settled_in(origin)),
        [true, false, false]
    );
}

#[tokio::test]
async fn a_gateways_log_can_stand_in_for_the_record_and_a_bad_line_is_named() {
    let (folder, old, new) = (tempfile::tempdir().unwrap(), Site::new().await, Site::new().await);
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let running = old.start(&[]).await;
    let (holder, id) = issue(&running.api, json!({"scope": "admin"})).await;
    old.run(&["backup", &path("backup")]).await;
    let mut command = old.command(&["serve", "gateway"]);
    command.env("EVERTURN_LOG_FORMAT", "json").env("EVERTURN_TOKEN", &running.api.token);
    let gateway = Program::spawn(command.env("EVERTURN_LISTEN", "127.0.0.1:0"));
    let address = until("the gateway's address", async || {
        let output = gateway.output();
        let mut lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.find(|line| line["message"] == "listening")?["address"].as_str().map(str::to_owned)
    });
    let api = Api::new(format!("http://{}", address.await));
    api.ready().await;
    delete(&api, &format!("tokens/{id}")).await;
    std::fs::write(path("log"), format!("not an entry\n{}", gateway.output())).unwrap();

    new.run(&["restore", &path("backup")]).await;
    let complaint = new.refusal(&["erasures", "apply", &path("log")]).await;
    assert!(complaint.contains("line 1 of") && complaint.contains("not applied: 1"), "{complaint}");
    let mut command = new.command(&["serve", "gateway"]);
    let (gateway, api) = Installation::serve(command.env("EVERTURN_OPS_LISTEN", "127.0.0.1:0")).await;
    assert_eq!(refusal(&api, &holder).await.as_deref(), Some("unauthorized"));
    let metrics = Api::new(format!("http://{}", gateway.word_after("serving probes address=").await));
    until("the gauge of held tokens", async || {
        let text = metrics.request(Method::GET, "/metrics").send().await.ok()?.text().await.ok()?;
        text.contains("\neverturn_tokens_held 1\n").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_long_record_is_exported_in_objects_that_hold_each_entry_once() {
    let (folder, site) = (tempfile::tempdir().unwrap(), Site::new().await);
    let (_running, store) = (site.start(&[]).await, format!("file://{}", folder.path().display()));
    let complaint = String::from_utf8(site.try_erasures(&["apply"], &store).await.stderr).unwrap();
    assert!(complaint.contains("neither a record of erasures nor a backup"), "{complaint}");
    let journal = site.journal().await;
    for numbers in [0..600, 600..1100] {
        let revoke = |number: u32| record(&journal, "default", Subject::Token { id: number.to_string() });
        futures::future::try_join_all(numbers.map(revoke)).await.unwrap();
        site.erasures("export", &store).await;
    }
    assert_eq!(objects_in(folder.path()), 2);
    assert_eq!(site.erasures("apply", &store).await["entries"], 1100);
    assert_eq!(site.run(&["erasures", "export", "-"]).await.lines().count(), 1100);
}
