//! Search, through the API and through the agent's tool.
//!
//! With `EVERTURN_TEST_OPENSEARCH_URL` set, the same tests run on OpenSearch. `scripts/test_opensearch.sh` does that.

mod conversations;
mod folders;
mod isolation;
mod opensearch;
mod reading;
mod recovery;

use std::{fs, path::Path};

use everturn_base::Host;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    api::{Api, answer, encode},
    installation::Stack,
    program::Program,
    until,
};

/// A gateway and an agent, and the place where the search services that a test starts keep their index.
pub struct Searchable {
    pub stack: Stack,
    folder: TempDir,
    /// The URL of OpenSearch, and this test's own index there.
    opensearch: Option<(String, String)>,
}

impl Searchable {
    /// Starts everything but the search service.
    pub async fn start() -> Self {
        let index = format!("test-{}", hex::encode(Host::system().random::<8>()));
        let opensearch = std::env::var("EVERTURN_TEST_OPENSEARCH_URL").ok().map(|url| (url, index));
        Self { stack: Stack::start().await, folder: TempDir::new().unwrap(), opensearch }
    }

    pub fn api(&self) -> &Api {
        &self.stack.api
    }

    /// Starts the search service, and waits until it answers.
    pub async fn service(&self) -> Program {
        let mut command = self.stack.site.command("everturn-search");
        match &self.opensearch {
            Some((url, index)) => {
                command.env("EVERTURN_OPENSEARCH_URL", url).env("EVERTURN_OPENSEARCH_INDEX", index)
            }
            None => command.env("EVERTURN_SEARCH_DIR", self.folder.path()),
        };
        let service = Program::spawn(&mut command);
        search(self.api(), "search?query=anything").await;
        service
    }

    /// Destroys the index, as the loss of a disk would.
    pub async fn wipe(&self) {
        match &self.opensearch {
            Some((url, index)) => {
                opensearch::ask(url, Method::DELETE, index).await;
            }
            None => {
                // A running service may add a file while the folder is being emptied, so it is moved away first.
                let elsewhere = TempDir::new().unwrap();
                fs::rename(self.folder.path().join("index"), elsewhere.path().join("index")).unwrap();
            }
        }
    }

    /// Returns whether a text is anywhere in the index's files. No part of it may occur in another text.
    pub async fn stored_bytes_hold(&self, text: &str) -> bool {
        // Compression can take either end of it together with what stands beside that, so only the middle counts.
        let text = &text[2..text.len() - 2];
        match &self.opensearch {
            Some((url, index)) => files_hold(&opensearch::folder_of(url, index).await, text),
            None => files_hold(self.folder.path(), text),
        }
    }
}

fn files_hold(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| files_hold(&entry.path(), text)),
        Err(_) => {
            fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|part| part == text.as_bytes()))
        }
    }
}

/// Returns the items of a list that needs the search service, as soon as that can answer.
pub async fn search(api: &Api, path: &str) -> Vec<Value> {
    until(path, async || {
        let (status, body) = answer(api.request(Method::GET, path)).await;
        assert!(matches!(status, 200 | 503), "{path}: {body}");
        body["items"].as_array().cloned()
    })
    .await
}

/// Waits until a search gives exactly these values of a field, in this order, and returns its results.
pub async fn finds(api: &Api, path: &str, field: &str, wanted: &[&str]) -> Vec<Value> {
    until(&format!("{path} to give {wanted:?}"), async || {
        let found = search(api, path).await;
        found.iter().map(|item| &item[field]).eq(wanted).then_some(found)
    })
    .await
}

/// Stores a file. `folder` is a path, such as `folders/handbook`.
pub async fn put_file(api: &Api, folder: &str, path: &str, bytes: impl Into<reqwest::Body>) {
    let (status, body) =
        answer(api.request(Method::PUT, &format!("{folder}/files/{path}")).body(bytes)).await;
    assert_eq!(status, 200, "{body}");
}

/// Replaces a file of a user's memory.
pub async fn put_memory(api: &Api, path: &str, text: &str) {
    let (status, body) = api.call(Method::PUT, path, json!({"text": text})).await;
    assert_eq!(status, 204, "{body}");
}

/// Waits until all of a folder is indexed, and returns the report on it.
pub async fn indexed(api: &Api, folder: &str) -> Value {
    until("the folder to be indexed", async || {
        let (_, report) = answer(api.request(Method::GET, &format!("{folder}/index"))).await;
        (report["current"] == true).then_some(report)
    })
    .await
}

/// Stores a message that is not answered.
pub async fn note(api: &Api, conversation: &str, text: &str, principal: Value) {
    let path = format!("conversations/{}/messages", encode(conversation));
    let (status, turn) = api
        .call(Method::POST, &path, json!({"text": text, "policy": "context", "principal": principal}))
        .await;
    assert!(status < 300, "{turn}");
}
