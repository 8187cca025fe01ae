//! Who may use which route, for every route that there is.

use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{
    api::{Api, answer},
    installation::Stack,
};

const WITHOUT_TOKEN: &str = "get_jwks call_back receive_hook";
/// What each scope adds to the one before. Whatever is not named is for the root token alone.
const SCOPES: [(&str, &str); 3] = [
    ("chat", "send_ui_message resume_ui_message send_message list_turns get_turn stream_turn cancel_turn retry_turn list_approvals get_approval decide_approval"),
    (
        "operate",
        "list_conversations get_conversation put_conversation remove_conversation pause_conversation
         resume_conversation clear_context_exhausted list_mounts get_mount list_uncertain_calls list_calls get_call
         get_call_result report_call resolve_call get_egress list_secrets get_secret list_tokens issue_token get_token
         revoke_token list_streams read_stream append_to_stream remove_stream list_agents get_agent
         fork_conversation push_delta end_turn list_processors get_state
         get_feed get_timeline get_model_request list_stopped_streams resume_stream
         list_notifications get_notification list_devices get_device put_device delete_device
         list_openai_models get_openai_model create_openai_completion
         create_openai_response get_openai_response cancel_openai_response
         get_retention list_schedules get_schedule list_firings trigger_schedule
         list_conversation_files read_conversation_file write_conversation_file edit_conversation_file
         delete_conversation_file get_mount_table get_sandbox patch_sandbox destroy_sandbox
         list_folders get_folder list_folder_files read_folder_file list_repositories get_repository sync_repository
         list_agent_revisions list_tools get_tool list_tool_revisions list_connections get_connection open_thread redeliver",
    ),
    (
        "admin",
        "put_agent delete_agent roll_back_agent put_tool delete_tool roll_back_tool put_mount delete_mount
         list_webhooks get_webhook put_webhook delete_webhook resume_webhook
         put_schedule delete_schedule put_retention delete_retention request_erasure get_erasure
         put_repository delete_repository
         patch_mount_table put_folder delete_folder write_folder_file edit_folder_file delete_folder_file
         put_egress delete_egress put_secret delete_secret list_secret_uses put_connection delete_connection",
    ),
];

/// Each operation's id, method and path, in the project `default` and the conversation `c`.
async fn routes(api: &Api) -> Vec<(String, Method, String)> {
    let mut routes = Vec::new();
    for (path, item) in api.get("/v1/openapi.json").await["paths"].as_object().unwrap() {
        let path = path.replace("{project}", "default").replace("{id}", "c").replace("{path}", "app/s");
        for (method, operation) in item.as_object().unwrap() {
            let (id, method) =
                (text(&operation["operationId"]).to_owned(), method.to_uppercase().parse().unwrap());
            routes.push((id, method, path.replace(['{', '}'], "")));
        }
    }
    routes.retain(|(id, ..)| !WITHOUT_TOKEN.split(' ').any(|open| open == id));
    assert!(routes.len() > 50);
    routes
}

async fn issue(api: &Api, project: &str, scope: &str, conversation: &str) -> Api {
    let conversation = if scope == "chat" { json!(conversation) } else { Value::Null };
    let wanted = json!({"scope": scope, "conversation": conversation});
    holding(api, &api.done(Method::POST, &format!("/v1/projects/{project}/tokens"), wanted).await)
}

#[tokio::test]
async fn every_route_is_open_to_exactly_its_scopes_and_to_no_other_project() {
    let Stack { api, .. } = &Stack::start().await;
    api.put("/v1/projects/other", json!({})).await;
    let (routes, mut allowed) = (routes(api).await, Vec::new());
    for (scope, added) in SCOPES {
        allowed.extend(added.split_whitespace());
        let (own, foreign) = (issue(api, "default", scope, "c").await, issue(api, "other", scope, "c").await);
        for (id, method, path) in &routes {
            let (status, _) = answer(own.request(method.clone(), path)).await;
            assert!(status != 401 && status < 500, "{scope} {id}: {status}");
            assert_eq!(status != 403, allowed.contains(&id.as_str()), "{scope} {id}: {status}");
            assert_eq!(
                answer(foreign.request(method.clone(), path)).await.0,
                403,
                "another project's {scope} {id}"
            );
        }
    }
    let elsewhere = issue(api, "default", "chat", "d").await;
    for (id, method, path) in routes.iter().filter(|(_, _, path)| path.contains("/conversations")) {
        assert_eq!(answer(elsewhere.request(method.clone(), path)).await.0, 403, "{id}");
    }
}

#[tokio::test]
async fn every_route_but_the_probes_and_the_tools_own_needs_a_token() {
    let Stack { api, .. } = &Stack::start().await;
    let real = issue(api, "default", "admin", "").await.token;
    let others = ["/v1/openapi.json", "/nowhere"].map(|path| (String::new(), Method::GET, path.to_owned()));
    for (_, method, path) in routes(api).await.into_iter().chain(others) {
        let request = || api.http.request(method.clone(), format!("{}{path}", api.url));
        for request in [
            request(),
            request().bearer_auth("test-toke"),
            request().bearer_auth(""),
            request().bearer_auth(&real[..real.len() - 1]),
            request().basic_auth("test-token", None::<&str>),
        ] {
            assert_eq!(answer(request).await.0, 401, "{method} {path}");
        }
    }
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/jwks/default", 200), ("/jwks/other", 404)]
    {
        assert_eq!(api.probe(path).await, status, "{path}");
    }
}

#[tokio::test]
async fn operate_manages_only_chat_tokens_and_reads_only_conversations_and_app_streams() {
    let Stack { api, .. } = &Stack::start().await;
    let admin = api.done(Method::POST, "tokens", json!({"scope": "admin"})).await;
    let operator = issue(api, "default", "operate", "").await;
    for scope in ["admin", "operate"] {
        assert_eq!(operator.refused(Method::POST, "tokens", json!({"scope": scope})).await, "forbidden");
    }
    for (method, kind) in
        [(Method::GET, "tokens"), (Method::DELETE, "tokens"), (Method::GET, "streams/tokens")]
    {
        assert_eq!(
            operator.refused(method, &format!("{kind}/{}", text(&admin["id"])), json!({})).await,
            "forbidden"
        );
    }
    let chat = operator.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "c"})).await;
    assert_eq!(operator.each("tokens", "id").await, [chat["id"].clone()]);
    operator.done(Method::DELETE, &format!("tokens/{}", text(&chat["id"])), json!({})).await;
    assert_eq!(api.each("tokens", "scope").await, ["operate", "admin"]);

    let stored = [api.get("tokens").await, api.get(&format!("streams/tokens/{}", text(&admin["id"]))).await];
    let secret = text(&admin["token"]).rsplit('.').next().unwrap();
    assert!(
        stored[1]["items"][0]["payload"]["digest"].is_string() && !json!(stored).to_string().contains(secret)
    );
}
