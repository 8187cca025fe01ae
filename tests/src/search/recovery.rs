//! The index is a view of the journal, so it survives its own loss and obeys every erasure.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Searchable, finds, note, put_file, put_memory, search};
use crate::support::until;

/// These have no part that repeats or that another text has, so they can be looked for in compressed files.
const SAID: &str = "Qz7XvK93JwPb";
const FILED: &str = "Hm4RtY68LcNd";
const REMEMBERED: &str = "Wg2FsB50UeAk";

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_or_wiped_service_recovers_and_erases_what_went_while_it_was_down() {
    let site = Searchable::start().await;
    let (api, mut service, _projects) =
        (site.api(), site.service().await, site.stack.site.service("projects"));
    note(api, "anns", &format!("My code is {SAID}"), json!({"user": "ann"})).await;
    note(api, "bobs", "My code is plain", json!({"user": "bob"})).await;
    put_file(api, "folders/secret", "key.txt", format!("The code is {FILED}")).await;
    put_file(api, "folders/open", "key.txt", "The code is plain").await;
    put_memory(api, "users/ann/memory/files/notes.md", &format!("Her code is {REMEMBERED}")).await;
    finds(api, &format!("search?query={SAID}"), "conversation", &["anns"]).await;
    finds(api, "search?query=code&folder=secret", "path", &["key.txt"]).await;
    finds(api, "search?query=code&memory=true&user=ann", "path", &["notes.md"]).await;
    for text in [SAID, FILED, REMEMBERED] {
        until("the text to be on the disk", async || site.stored_bytes_hold(text).await.then_some(())).await;
    }

    service.kill().await;
    let (_, erasure) = api.call(Method::POST, "erasures", json!({"principal": {"user": "ann"}})).await;
    let erasure = format!("erasures/{}", erasure["id"].as_str().unwrap());
    until("the erasure", async || (api.get(&erasure).await["status"] == "done").then_some(())).await;
    api.call(Method::DELETE, "folders/secret", Value::Null).await;
    note(api, "bobs", "A walrus came meanwhile", Value::Null).await;

    service = site.service().await;
    let is_whole = async |others: &[&str]| {
        finds(api, "search?query=walrus", "conversation", others).await;
        finds(api, "search?query=code", "conversation", &["bobs"]).await;
        finds(api, "search?query=code&folder=open", "path", &["key.txt"]).await;
        assert!(search(api, "search?query=code&memory=true&user=ann").await.is_empty());
    };
    is_whole(&["bobs"]).await;
    for text in [SAID, FILED, REMEMBERED] {
        until("the text to leave the disk", async || (!site.stored_bytes_hold(text).await).then_some(()))
            .await;
    }

    service.kill().await;
    site.wipe().await;
    let _service = site.service().await;
    is_whole(&["bobs"]).await;

    site.wipe().await;
    note(api, "later", "walrus", Value::Null).await;
    is_whole(&["later", "bobs"]).await;
}
