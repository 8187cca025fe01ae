//! Tests which tokens may use each route of the API.

use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{
    api::{Api, answer},
    installation::Stack,
};

const WITHOUT_TOKEN: &str =
    "get_jwks call_back report_progress receive_hook show_connect_page submit_connect_page finish_sign_in";
/// What each scope adds to the one before. Whatever is not named is for the root token alone.
const SCOPES: [(&str, &str); 3] = [
    ("chat", "send_ui_message resume_ui_message send_message list_turns get_turn stream_turn cancel_turn retry_turn list_approvals get_approval decide_approval
     give_feedback take_back_feedback list_feedback upload_file get_own_token list_messages get_message_file stream_messages run_ag_ui"),
    (
        "operate",
        "list_conversations get_conversation put_conversation remove_conversation pause_conversation
         send_reply hand_off_conversation resume_conversation clear_context_exhausted list_mounts get_mount list_uncertain_calls list_calls get_call
         get_call_file get_tool_server list_usage
         list_accounts get_account put_account delete_account link_account
         get_memory delete_memory write_memory_file edit_memory_file delete_memory_file
         list_integrations get_integration list_integration_revisions
         get_call_result report_call resolve_call get_egress list_secrets get_secret list_tokens issue_token get_token
         revoke_token list_streams read_stream append_to_stream remove_stream list_agents get_agent
         send_signal list_workers fork_conversation push_delta end_turn list_processors get_state
         get_feed get_timeline get_model_request list_stopped_streams resume_stream
         list_notifications get_notification list_devices get_device put_device delete_device
         list_providers get_provider list_tenants get_tenant list_tenant_revisions list_resource_kinds
         list_openai_models get_openai_model create_openai_completion
         create_openai_response get_openai_response cancel_openai_response
         get_retention list_schedules get_schedule list_firings trigger_schedule
         list_conversation_files read_conversation_file write_conversation_file edit_conversation_file
         delete_conversation_file get_mount_table get_sandbox patch_sandbox destroy_sandbox
         search get_folder_index list_agent_drafts
         list_datasets get_dataset import_cases delete_dataset add_case list_cases get_case change_case delete_case
         start_evaluation list_evaluations get_evaluation cancel_evaluation delete_evaluation list_evaluation_results
         list_folders get_folder list_folder_files list_folder_skills read_folder_file list_repositories get_repository sync_repository
         list_agent_revisions list_tools get_tool list_tool_revisions list_connections get_connection open_thread redeliver",
    ),
    (
        "admin",
        "add_agent_draft promote_agent_draft
         put_agent delete_agent roll_back_agent put_tool delete_tool roll_back_tool put_mount delete_mount
         list_webhooks get_webhook put_webhook delete_webhook resume_webhook
         report_step_progress get_lease_message_file
         declare_work claim_work record_steps push_step_delta wait_for_steps end_lease get_lease_file
         put_provider delete_provider get_limits put_tenant delete_tenant roll_back_tenant
         put_schedule delete_schedule put_retention delete_retention request_erasure get_erasure get_storage
         put_repository delete_repository list_audit put_integration delete_integration roll_back_integration
         patch_mount_table put_folder delete_folder write_folder_file edit_folder_file delete_folder_file
         put_egress delete_egress put_secret delete_secret list_secret_uses put_connection delete_connection",
    ),
];

/// All that the scope `run` may use.
const RUN: &str = "give_feedback take_back_feedback list_feedback
    send_message upload_file list_messages get_message_file stream_messages run_ag_ui
    list_turns get_turn stream_turn cancel_turn retry_turn send_ui_message resume_ui_message
    list_openai_models get_openai_model create_openai_completion create_openai_response get_openai_response
    cancel_openai_response list_messages get_message_file stream_messages run_ag_ui";
/// All that the scope `work` may use.
const WORK: &str =
    "declare_work claim_work record_steps push_step_delta wait_for_steps end_lease get_lease_file
    report_step_progress get_lease_message_file list_workers read_stream append_to_stream remove_stream";
/// What a tenant's token with the scope `operate` may use besides.
const TENANT: &str = "get_own_token list_conversations get_conversation put_conversation remove_conversation fork_conversation
    send_reply hand_off_conversation pause_conversation resume_conversation clear_context_exhausted push_delta end_turn get_feed get_timeline
    search list_approvals get_approval decide_approval list_usage send_signal
    list_accounts get_account put_account delete_account link_account
    get_memory delete_memory write_memory_file edit_memory_file delete_memory_file
    list_uncertain_calls list_calls get_call get_call_file get_call_result report_call resolve_call
    list_conversation_files read_conversation_file write_conversation_file edit_conversation_file delete_conversation_file
    read_stream append_to_stream remove_stream list_tokens issue_token get_token revoke_token";

/// An operation of the OpenAPI document, with a path in the project `default` and the conversation `c`.
struct Route {
    id: String,
    method: Method,
    path: String,
    operation: Value,
}

impl Route {
    fn is_in(&self, list: &str) -> bool {
        list.split_whitespace().any(|id| id == self.id)
    }

    /// Checks that a valid token is let in or forbidden. The request is empty, so it may still be refused as invalid.
    async fn check(&self, who: &str, api: &Api, is_allowed: bool) {
        // A transcript's stream never ends, so this one gets a parameter that it refuses.
        let query = if self.id == "stream_messages" { "?after=x" } else { "" };
        let (status, body) = answer(api.request(self.method.clone(), &format!("{}{query}", self.path))).await;
        // No search service runs here, and only a request that was let in finds that out.
        assert!(
            status != 401 && (status < 500 || body["code"] == "search_unavailable"),
            "{who} {}: {status}",
            self.id
        );
        assert_eq!(status != 403, is_allowed, "{who} {}: {status}", self.id);
    }
}

/// Returns every operation that takes a token. `stream` stands for any `{path}`.
async fn routes(api: &Api, stream: &str) -> Vec<Route> {
    let mut routes = Vec::new();
    for (path, item) in api.get("/v1/openapi.json").await["paths"].as_object().unwrap() {
        let path = path.replace("{project}", "default").replace("{id}", "c").replace("{path}", stream);
        for (method, operation) in item.as_object().unwrap() {
            let (id, method) =
                (text(&operation["operationId"]).to_owned(), method.to_uppercase().parse().unwrap());
            routes.push(Route {
                id,
                method,
                path: path.replace(['{', '}'], ""),
                operation: operation.clone(),
            });
        }
    }
    routes.retain(|route| !route.is_in(WITHOUT_TOKEN));
    assert!(routes.len() > 100);
    routes
}

async fn issue(api: &Api, project: &str, scope: &str, conversation: &str) -> Api {
    let conversation = if scope == "chat" { json!(conversation) } else { Value::Null };
    let wanted = json!({"scope": scope, "conversation": conversation});
    holding(api, &api.done(Method::POST, &format!("/v1/projects/{project}/tokens"), wanted).await)
}

#[tokio::test]
async fn every_route_is_open_to_exactly_its_scopes_and_to_no_other_project() {
    let Stack { api, site, .. } = &Stack::start().await;
    let _workers = site.service("workers");
    api.owned_by("workers", 1).await;
    api.put("/v1/projects/other", json!({})).await;
    let routes = routes(api, "app/checkpoints/s").await;
    for (rank, (scope, _)) in SCOPES.iter().enumerate() {
        let (own, foreign) = (issue(api, "default", scope, "c").await, issue(api, "other", scope, "c").await);
        for route in &routes {
            route.check(scope, &own, SCOPES[..=rank].iter().any(|(_, added)| route.is_in(added))).await;
            route.check("another project's token", &foreign, false).await;
        }
    }
    let (runner, foreign) = (issue(api, "default", "run", "").await, issue(api, "other", "run", "").await);
    let elsewhere = issue(api, "default", "chat", "d").await;
    let worker = issue(api, "default", "work", "").await;
    for stream in ["app/s", "app/checkpoints", "conversations/c"] {
        assert_eq!(worker.refused(Method::GET, &format!("streams/{stream}"), json!({})).await, "forbidden");
    }
    for route in &routes {
        route.check("work", &worker, route.is_in(WORK)).await;
        assert_eq!(route.operation["x-work"] == true, route.is_in(WORK), "{}", route.id);
        route.check("run", &runner, route.is_in(RUN)).await;
        route.check("another project's token", &foreign, false).await;
        route.check("root", api, true).await;
        if route.path.contains("/conversations") {
            route.check("another conversation's token", &elsewhere, false).await;
        }
        let least = SCOPES.iter().find(|(_, added)| route.is_in(added)).map_or("root", |(scope, _)| scope);
        // A chat token may list conversations only if it is a user's.
        let least = if route.id == "list_conversations" { "chat" } else { least };
        let documented = |name: &str| route.operation[name] == true;
        assert_eq!(
            (text(&route.operation["x-scope"]), documented("x-run"), documented("x-tenant")),
            (least, route.is_in(RUN), route.is_in(RUN) || route.is_in(TENANT)),
            "{}",
            route.id
        );
    }
}

#[tokio::test]
async fn a_tenants_token_reaches_only_the_routes_that_opt_in_and_no_other_tenants_conversation() {
    let Stack { api, .. } = &Stack::start().await;
    let limited = async |scope: &str, tenant: &str| {
        holding(api, &api.done(Method::POST, "tokens", json!({"scope": scope, "tenant": tenant})).await)
    };
    let (own, runner) = (limited("operate", "acme").await, limited("run", "acme").await);
    let (rival, routes) = (limited("operate", "rival").await, routes(api, "conversations/c").await);
    own.ask("c", json!({"text": "hi"})).await;
    let before = api.get("streams/conversations/c").await;
    // A memory's file may have any path, also one that looks like a conversation's.
    let names_it =
        |path: &str| path.split('/').any(|segment| segment == "c") && !path.contains("/memory/files/");
    let in_conversation = routes.iter().filter(|route| names_it(&route.path));
    for route in in_conversation.filter(|route| route.is_in(RUN) || route.is_in(TENANT)) {
        let code = rival.refused(route.method.clone(), &route.path, json!({})).await;
        assert_eq!(code, "conversation_not_found", "{}", route.id);
    }
    assert_eq!(api.get("streams/conversations/c").await, before);
    for route in &routes {
        route.check("a tenant's run", &runner, route.is_in(RUN)).await;
        route.check("a tenant's operate", &own, route.is_in(RUN) || route.is_in(TENANT)).await;
        if route.method == Method::DELETE {
            own.put("conversations/c", json!({})).await;
        }
    }
}

#[tokio::test]
async fn every_route_but_the_probes_and_the_tools_own_needs_a_token() {
    let Stack { api, .. } = &Stack::start().await;
    let real = issue(api, "default", "admin", "").await.token;
    let revoked = api.done(Method::POST, "tokens", json!({"scope": "admin"})).await;
    let orphan = issue(&holding(api, &revoked), "default", "admin", "").await.token;
    api.done(Method::DELETE, &format!("tokens/{}", text(&revoked["id"])), json!({})).await;
    let others = ["/v1/openapi.json", "/nowhere"].map(|path| (Method::GET, path.to_owned()));
    let routes = routes(api, "app/s").await.into_iter().map(|route| (route.method, route.path));
    for (method, path) in routes.chain(others) {
        let request = || api.http.request(method.clone(), format!("{}{path}", api.url));
        for request in [
            request(),
            request().bearer_auth("test-toke"),
            request().bearer_auth(""),
            request().bearer_auth(&real[..real.len() - 1]),
            request().bearer_auth(text(&revoked["token"])),
            request().bearer_auth(&orphan),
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
