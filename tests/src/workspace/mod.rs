//! Tests files and sandboxes through the real programs.

mod api;
mod command;
mod sandbox;
mod skills;

use reqwest::Method;

use crate::support::api::{Api, answer};

async fn store(api: &Api, path: &str, bytes: impl Into<reqwest::Body>) {
    let (status, body) = answer(api.request(Method::PUT, path).body(bytes)).await;
    assert_eq!(status, 200, "{path}: {body}");
}

async fn fetch(api: &Api, path: &str) -> Vec<u8> {
    let response = api.request(Method::GET, path).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(response.headers()["content-type"], "application/octet-stream");
    response.bytes().await.unwrap().into()
}
