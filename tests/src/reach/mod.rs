//! What belongs to the operator is out of a tenant's reach. Every address here is a loopback server of the test's own.

mod addresses;
mod limits;
mod models;
mod sealing;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::Api;

const ACME: &str = "/v1/projects/acme";

fn acme(path: &str) -> String {
    format!("{ACME}/{path}")
}

async fn set_limits(api: &Api, limits: Value) {
    api.put(ACME, json!({"limits": limits})).await;
}

/// Sends a message to the project `acme`, and returns its turn once that has ended.
async fn ask(api: &Api, conversation: &str) -> Value {
    let path = acme(&format!("conversations/{conversation}/messages?wait=true"));
    api.done(Method::POST, &path, json!({"text": "hi"})).await
}

/// Asserts that a request in `acme` is refused with 403, and that the refusal names the field and the limit.
async fn assert_not_allowed(api: &Api, method: Method, path: &str, body: Value, field: &str, limit: &str) {
    let (status, problem) = api.call(method, &acme(path), body).await;
    let named =
        ["code", "field", "limit", "raised_by"].map(|member| problem[member].as_str().unwrap_or_default());
    assert_eq!((status, named), (403, ["not_allowed", field, limit, "root"]), "{path}: {problem}");
}
