//! Azure, Bedrock and Vertex. Every address here, of a service or of a token endpoint, is a mock's.

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::{Json, http::StatusCode};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_fakes::Reply;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Keyed, assert_answered, assert_failed, assert_refused,
    mock_cloud::{MockCloud, frame, frames},
    turn_with, with,
};

const LOCATION: &str = "/v1/projects/shop/locations/us-east5";

fn provider(mock: &MockCloud, api: &str, path: &str, cloud: &Value) -> Value {
    json!({"api": api, "base_url": format!("{}{path}", mock.url), "cloud": cloud})
}

fn application(authority: &MockCloud) -> Value {
    json!({
        "kind": "azure", "tenant_id": "tenant", "client_id": "client", "client_secret": "sesame~secret",
        "authority_url": authority.url,
    })
}

fn access_key(kind: &str) -> Value {
    json!({
        "kind": kind, "region": "eu-west-1", "access_key_id": "AKIDEXAMPLE", "secret_access_key": "sesame-secret",
        "session_token": "sesame-session",
    })
}

fn service_account(mock: &MockCloud, private_key: &str) -> Value {
    json!({
        "type": "service_account", "client_email": "agent@shop.example", "private_key": private_key,
        "token_uri": format!("{}/token", mock.url),
    })
}

#[tokio::test]
async fn azure_gets_one_token_for_many_calls_and_a_new_one_before_it_expires() {
    let (Keyed { api, .. }, mock) = (&Keyed::start().await, &MockCloud::start().await);
    let read = api.put("providers/own", provider(mock, "openai", "/openai/v1", &application(mock))).await;
    assert_eq!(read["credentials"], json!(["cloud.client_secret"]));
    assert_eq!(api.put("providers/own", read.clone()).await, read);
    for _ in 0..2 {
        assert_answered(&turn_with(api, "own/deployment").await);
    }
    let ([exchange], call) = (&mock.exchanges()[..], mock.last_call()) else { panic!("not one exchange") };
    assert_eq!(exchange.path, "/tenant/oauth2/v2.0/token");
    let grant = json!({
        "grant_type": "client_credentials", "client_id": "client", "client_secret": "sesame~secret",
        "scope": "https://cognitiveservices.azure.com/.default",
    });
    assert_eq!(exchange.form(), grant);
    assert_eq!(
        (&*call.path, call.header("authorization")),
        ("/openai/v1/chat/completions", "Bearer short-lived-1")
    );

    // A token this short is due for renewal as soon as it has been used.
    *mock.state.token_seconds.lock() = 19;
    api.put("providers/own", provider(mock, "anthropic", "/anthropic", &application(mock))).await;
    for token in ["Bearer short-lived-2", "Bearer short-lived-3"] {
        assert_answered(&turn_with(api, "own/deployment").await);
        let call = mock.last_call();
        assert_eq!((&*call.path, call.header("authorization")), ("/anthropic/v1/messages", token));
    }
    assert_eq!(mock.exchanges()[1].form()["scope"], "https://ai.azure.com/.default");
}

#[tokio::test]
async fn a_token_endpoint_obeys_the_egress_rules_and_its_failures_are_told_apart() {
    let (stack, mock, elsewhere) =
        (&Keyed::start().await, &MockCloud::start().await, &MockCloud::start().await);
    let api = &stack.api;
    let read = api.put("providers/own", provider(mock, "openai", "/openai/v1", &application(mock))).await;
    let mut moved = read.clone();
    moved["cloud"]["authority_url"] = json!(elsewhere.url);
    assert_refused(api, "providers/own", moved, "cloud.client_secret").await;

    api.put("egress", json!({"rules": [{"action": "deny", "host": "*", "path": "/tenant"}]})).await;
    assert_failed(&turn_with(api, "own/m").await, "egress_denied", &mock.url);
    assert!(mock.exchanges().is_empty());
    api.put("egress", json!({"rules": []})).await;

    mock.answer_next((StatusCode::TEMPORARY_REDIRECT, [("location", format!("{}/token", elsewhere.url))]));
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "307");
    assert!(elsewhere.exchanges().is_empty());
    mock.answer_next((
        StatusCode::UNAUTHORIZED,
        Json(json!({"error_description": "sesame~secret has expired"})),
    ));
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "[key] has expired");
    mock.answer_next(StatusCode::SERVICE_UNAVAILABLE);
    assert_answered(&turn_with(api, "own/m").await);
    mock.answer_next((StatusCode::FORBIDDEN, "short-lived-4 has no role"));
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "[key] has no role");
    stack.assert_nothing_shows(&["sesame", "short-lived"]).await;
}

#[tokio::test]
async fn claude_on_bedrock_is_signed_and_read_from_binary_frames() {
    let (stack, mock) = (&Keyed::start().await, &MockCloud::start().await);
    let (api, model) = (&stack.api, "own/eu.anthropic.claude-v1:0");
    let betas = json!({"headers": {"anthropic-beta": "one, two"}});
    api.put("providers/own", with(provider(mock, "anthropic", "", &access_key("bedrock")), betas)).await;
    mock.state.model.script(Reply::stream().delta("Grüß ").delta("dich").usage(20, 3).finish());
    let turn = turn_with(api, model).await;
    assert_eq!((&turn["text"], &turn["usage"]["output_tokens"]), (&json!("Grüß dich"), &json!(3)), "{turn}");
    let (call, body) = (mock.last_call(), mock.last_call().json());
    assert_eq!(call.path, "/model/eu.anthropic.claude-v1:0/invoke-with-response-stream");
    assert_eq!((body.get("model"), body.get("stream"), call.header("anthropic-beta")), (None, None, ""));
    assert_eq!(
        (&body["anthropic_version"], &body["anthropic_beta"]),
        (&json!("bedrock-2023-05-31"), &json!(["one", "two"]))
    );
    let signature = call.header("authorization");
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/"), "{signature}");
    assert!(signature.contains("/eu-west-1/bedrock/aws4_request"), "{signature}");
    assert_eq!(call.header("x-amz-content-sha256"), hex::encode(Sha256::digest(&call.body)));
    assert_eq!(call.header("x-amz-security-token"), "sesame-session");

    let exception = |name| frames(frame(("exception", name), &json!({"message": "not today"})));
    mock.answer_next(exception("validationException"));
    assert_failed(&turn_with(api, model).await, "model_rejected", "not today");
    for passing in [exception("throttlingException"), frames(vec![0xff; 64])] {
        mock.answer_next(passing);
        assert_answered(&turn_with(api, model).await);
    }
    mock.answer_next((StatusCode::FORBIDDEN, "the canonical string has x-amz-security-token:sesame-session"));
    assert_failed(&turn_with(api, model).await, "model_unauthorized", "x-amz-security-token:[key]");
    stack.assert_nothing_shows(&["sesame"]).await;
}

#[tokio::test]
async fn bedrocks_other_addresses_take_each_format_as_it_is() {
    let (Keyed { api, .. }, mock) = (&Keyed::start().await, &MockCloud::start().await);
    for (kind, format, base, path) in [
        ("bedrock", "openai", "/openai/v1", "/openai/v1/chat/completions"),
        ("bedrock-mantle", "openai-responses", "/openai/v1", "/openai/v1/responses"),
        ("bedrock-mantle", "anthropic", "/anthropic", "/anthropic/v1/messages"),
    ] {
        api.put("providers/own", provider(mock, format, base, &access_key(kind))).await;
        assert_answered(&turn_with(api, "own/m").await);
        let call = mock.last_call();
        assert_eq!((&*call.path, &call.json()["model"]), (path, &json!("m")));
        assert!(call.header("authorization").contains(&format!("/eu-west-1/{kind}/aws4_request")));
    }
}

#[tokio::test]
async fn a_service_account_signs_for_one_token_with_which_vertex_serves_gemini_and_claude() {
    let (Keyed { api, .. }, mock) = (&Keyed::start().await, &MockCloud::start().await);
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let account = service_account(mock, &key.serialize_pem());
    let as_file = json!({"kind": "vertex", "service_account": format!("{account:#}\n")});
    let read = api.put("providers/own", provider(mock, "gemini", LOCATION, &as_file)).await;
    assert_eq!(read["cloud"], json!({"kind": "vertex"}));
    for _ in 0..2 {
        assert_answered(&turn_with(api, "own/gemini-x").await);
    }
    let ([exchange], call) = (&mock.exchanges()[..], mock.last_call()) else { panic!("not one exchange") };
    assert_eq!(
        call.path,
        format!("{LOCATION}/publishers/google/models/gemini-x:streamGenerateContent?alt=sse")
    );
    assert_eq!(call.header("authorization"), "Bearer short-lived-1");
    let (form, decode) = (exchange.form(), |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap());
    let (signed, signature) = form["assertion"].as_str().unwrap().rsplit_once('.').unwrap();
    let public_key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key_raw());
    public_key.verify(signed.as_bytes(), &decode(signature)).unwrap();
    let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
    assert_eq!((&claims["iss"], &claims["aud"]), (&account["client_email"], &account["token_uri"]));
    assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");

    *mock.state.token_seconds.lock() = 100;
    let as_object = json!({"kind": "vertex", "service_account": account});
    api.put("providers/own", provider(mock, "anthropic", LOCATION, &as_object)).await;
    for token in ["Bearer short-lived-2", "Bearer short-lived-3"] {
        assert_answered(&turn_with(api, "own/claude-x@20260101").await);
        assert_eq!(mock.last_call().header("authorization"), token);
    }
    let (call, body) = (mock.last_call(), mock.last_call().json());
    assert_eq!(
        call.path,
        format!("{LOCATION}/publishers/anthropic/models/claude-x@20260101:streamRawPredict")
    );
    assert_eq!((body.get("model"), &body["stream"]), (None, &json!(true)));
    assert_eq!(body["anthropic_version"], "vertex-2023-10-16");

    mock.answer_next((StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))));
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "invalid_grant");
    api.put("egress", json!({"rules": [{"action": "hold", "host": "*", "path": "/token"}]})).await;
    assert_failed(&turn_with(api, "own/m").await, "egress_denied", &mock.url);
    assert_eq!(mock.exchanges().len(), 4);
}

#[tokio::test]
async fn a_clouds_api_key_goes_in_the_header_that_the_cloud_reads() {
    let (Keyed { api, .. }, mock) = (&Keyed::start().await, &MockCloud::start().await);
    let (versioned, called) =
        ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1");
    for (kind, format, base, path, header, value) in [
        ("azure", "openai", versioned, called, "api-key", "k"),
        ("azure", "anthropic", "/anthropic/", "/anthropic/v1/messages", "x-api-key", "k"),
        ("bedrock", "anthropic", "", "/model/m/invoke-with-response-stream", "authorization", "Bearer k"),
        (
            "vertex",
            "gemini",
            "/v1",
            "/v1/publishers/google/models/m:streamGenerateContent?alt=sse",
            "x-goog-api-key",
            "k",
        ),
    ] {
        api.put(
            "providers/own",
            with(provider(mock, format, base, &json!({"kind": kind})), json!({"api_key": "k"})),
        )
        .await;
        assert_answered(&turn_with(api, "own/m").await);
        let call = mock.last_call();
        assert_eq!((&*call.path, call.header(header)), (path, value));
    }
}

#[tokio::test]
async fn a_cloud_that_is_incomplete_or_contradictory_is_refused_with_its_field() {
    let (Keyed { api, .. }, mock) = (&Keyed::start().await, &MockCloud::start().await);
    let (azure, aws) = (|more| with(application(mock), more), |more| with(access_key("bedrock"), more));
    let vertex = |account| json!({"kind": "vertex", "service_account": account});
    let account = |more| with(service_account(mock, "-----BEGIN PRIVATE KEY-----sesame"), more);
    for (change, field) in [
        (json!({"cloud": "sesame"}), "cloud"),
        (json!({"cloud": {"kind": "oracle"}}), "cloud.kind"),
        (json!({"cloud": azure(json!({"secret": "sesame"}))}), "cloud.secret"),
        (json!({"cloud": azure(json!({"client_id": null}))}), "cloud.client_id"),
        (json!({"cloud": azure(json!({"tenant_id": "../other"}))}), "cloud.tenant_id"),
        (
            json!({"cloud": azure(json!({"authority_url": "http://a:sesame@127.0.0.1"}))}),
            "cloud.authority_url",
        ),
        (json!({"cloud": azure(json!({"session_token": "sesame"}))}), "cloud.session_token"),
        (json!({"cloud": azure(json!({})), "api_key": "sesame"}), "api_key"),
        (json!({"cloud": azure(json!({})), "api": "gemini"}), "api"),
        (json!({"cloud": aws(json!({"secret_access_key": null}))}), "cloud.secret_access_key"),
        (json!({"cloud": aws(json!({"secret_access_key": "{{secret:aws}}"}))}), "cloud.secret_access_key"),
        (json!({"cloud": aws(json!({"region": null}))}), "cloud.region"),
        (json!({"cloud": aws(json!({"region": "Ireland"}))}), "cloud.region"),
        (json!({"cloud": aws(json!({"operator_identity": true}))}), "cloud.operator_identity"),
        (json!({"cloud": aws(json!({})), "headers": {"X-Amz-Date": "1"}}), "headers.x-amz-date"),
        (json!({"cloud": vertex(json!("sesame"))}), "cloud.service_account"),
        (json!({"cloud": vertex(account(json!({"type": "external_account"})))}), "cloud.service_account"),
        (json!({"cloud": vertex(account(json!({}))), "base_url": mock.url}), "base_url"),
        (json!({"cloud": {"kind": "vertex", "operator_identity": true}}), "base_url"),
    ] {
        let body = with(provider(mock, "anthropic", LOCATION, &Value::Null), change);
        let problem = assert_refused(api, "providers/own", body, field).await;
        assert!(!problem.to_string().contains("sesame"), "{problem}");
    }
}
