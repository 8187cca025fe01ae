//! Replicas that share one index in OpenSearch.

use std::{env, path::PathBuf};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Searchable, finds, note};
use crate::support::{program::Program, until};

/// A replica logs this each time that it becomes the one that writes.
const OPENED: &str = "has opened the index";

pub async fn ask(url: &str, method: Method, path: &str) -> Value {
    let http = everturn_http::client_builder().no_proxy().build().unwrap();
    let response = http.request(method, format!("{url}/{path}")).send().await.unwrap();
    response.error_for_status().unwrap().json().await.unwrap()
}

/// Returns the folder in which the server keeps an index.
pub async fn folder_of(url: &str, index: &str) -> PathBuf {
    let settings = ask(url, Method::GET, &format!("{index}/_settings")).await;
    let data =
        PathBuf::from(env::var("EVERTURN_TEST_OPENSEARCH_DATA").expect("EVERTURN_TEST_OPENSEARCH_DATA"));
    data.join("nodes/0/indices").join(settings[index]["settings"]["index"]["uuid"].as_str().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs OpenSearch: run scripts/test_opensearch.sh"]
async fn another_replica_goes_on_with_the_same_index_when_its_owner_is_frozen_or_killed() {
    let site = Searchable::start().await;
    let (api, (url, _)) = (site.api(), site.opensearch.as_ref().expect("EVERTURN_TEST_OPENSEARCH_URL"));
    // The index has its default name, so both replicas must arrive at the same one.
    let start =
        || Program::spawn(site.stack.site.command("everturn-search").env("EVERTURN_OPENSEARCH_URL", url));
    let says = async |conversation, wanted: &[&str]| {
        note(api, conversation, "walrus", json!({"user": "ann"})).await;
        finds(api, "conversations?user=ann", "id", wanted).await;
        let is_found = async || super::search(api, "search?query=walrus").await.len() == wanted.len();
        until("every message to be found", async || is_found().await.then_some(())).await;
    };
    let first = start();
    says("a", &["a"]).await;
    let name = first.word_after("index=").await.trim_matches('"').to_owned();
    let folder = folder_of(url, &name).await;

    let mut second = start();
    api.owned_by("search", 2).await;
    first.signal(Signal::STOP);
    second.says(OPENED).await;
    says("b", &["b", "a"]).await;
    first.signal(Signal::CONT);
    api.owned_by("search", 2).await;
    says("c", &["c", "b", "a"]).await;

    second.kill().await;
    says("d", &["d", "c", "b", "a"]).await;
    assert_eq!(folder_of(url, &name).await, folder, "the index was built again");
}
