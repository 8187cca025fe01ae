//! Problems, with the member `error` that OpenAI's clients read.

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderValue, Method, StatusCode, header::CONTENT_LENGTH},
    middleware::Next,
    response::{Response, sse::Event},
};
use everturn_contracts::{conversation::TOO_LARGE, turns::Turn};
use everturn_descriptor::api::KEY_HEADER;
use serde_json::{Value, json};

use crate::http::{
    problem::{Code, Problem},
    sse::with_json,
};

fn error_of(problem: &Value) -> Value {
    let is_ours = problem["status"].as_u64().is_some_and(|status| status >= 500);
    json!({
        "message": problem["detail"],
        "type": if is_ours { "server_error" } else { "invalid_request_error" },
        "param": problem["field"],
        "code": problem["code"],
    })
}

/// Returns whether a client may safely repeat a request. A write that timed out may still be stored, so without a key a
/// repeat could start a second turn.
fn is_repeatable(request: &Request) -> bool {
    request.method() != Method::POST
        || request.uri().path().ends_with("/cancel")
        || request.headers().contains_key(KEY_HEADER)
}

pub(crate) async fn in_openai_shape(request: Request, next: Next) -> Response {
    let under_project = request.uri().path().strip_prefix("/v1/projects/");
    let is_openai = under_project.is_some_and(|path| path.split('/').nth(1) == Some("openai"));
    let may_repeat = is_repeatable(&request);
    let response = next.run(request).await;
    if !is_openai || response.status().as_u16() < 400 {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let Ok(mut problem @ Value::Object(_)) = serde_json::from_slice(&body) else {
        return Response::from_parts(head, Body::from(body));
    };
    problem["error"] = error_of(&problem);
    head.headers.remove(CONTENT_LENGTH);
    // OpenAI's clients retry many errors by themselves, so they are told when not to. A conflict would recur, and a
    // turn that failed may have had effects.
    let may_pass = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&head.status)
        || (head.status == StatusCode::SERVICE_UNAVAILABLE && may_repeat);
    if !may_pass {
        head.headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    Response::from_parts(head, Body::from(problem.to_string()))
}

/// Returns the last event of a stream that has failed. Some clients read the error from its top level, and some from
/// its `error`.
pub(super) fn last_event(problem: Problem) -> Event {
    let error = error_of(&json!(problem.document()));
    let mut event = error.clone();
    (event["type"], event["error"]) = ("error".into(), error);
    with_json(Event::default().event("error"), &event)
}

/// Returns the error for a caller who waited for a turn that did not succeed.
pub(super) fn of_turn(turn: &Turn) -> Problem {
    match &turn.error {
        Some(error) if error.code == TOO_LARGE => Problem::new(Code::CONTEXT_LENGTH_EXCEEDED, &error.message),
        Some(error) => Problem::new(Code::TURN_FAILED, format!("{}: {}", error.code, error.message)),
        None => Problem::new(Code::TURN_FAILED, "the turn was cancelled"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_starts_a_turn_is_repeatable_only_with_a_key() {
        for (method, path, header, expected) in [
            ("POST", "/openai/responses", "accept", false),
            ("POST", "/openai/chat/completions", "accept", false),
            ("POST", "/openai/responses", "idempotency-key", true),
            ("POST", "/openai/responses/resp_c_2/cancel", "accept", true),
            ("GET", "/openai/responses/resp_c_2", "accept", true),
        ] {
            let request = axum::http::Request::builder().method(method).uri(path).header(header, "x");
            assert_eq!(is_repeatable(&request.body(Body::empty()).unwrap()), expected, "{method} {path}");
        }
    }
}
