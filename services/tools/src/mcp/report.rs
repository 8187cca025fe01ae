//! Answers the gateway's questions about a server's health and functions.

use std::time::Duration;

use everturn_contracts::tool::Kind;
use everturn_sdk::{Failure, Store};
use everturn_tool_calls::{
    served_name,
    server_report::{Question, ServedFunction, ServerReport, ServerStatus, TOPIC},
};

use serde_json::json;

use super::{endpoint::Endpoint, listing};
use crate::{
    access::{Access, Purpose},
    openapi,
    processor::Tools,
    room::Room,
};

/// Few questions are answered at once, because each may start a program and hold a whole listing.
const ANSWERED_AT_ONCE: usize = 16;
/// A report gives up after this time. The gateway waits a little longer.
const TIME: Duration = Duration::from_secs(22);

/// Answers the gateway's questions until the future is dropped.
pub(crate) async fn serve_reports(tools: &Tools, store: &Store) {
    let answering = store.answer_questions(TOPIC, ANSWERED_AT_ONCE, |question| async move {
        let report = match serde_json::from_slice(&question) {
            Ok(question) => Box::pin(report(tools, store, question)).await,
            Err(error) => failed_report(ServerStatus::Unknown, Failure::permanent("invalid_request", error)),
        };
        json!(report).to_string().into_bytes()
    });
    answering.await;
}

async fn report(tools: &Tools, store: &Store, Question { project, name, tool }: Question) -> ServerReport {
    if tool.lists_for_each_user() {
        let reason = "it lists its functions for each user, with that user's account";
        return failed_report(ServerStatus::Unknown, Failure::permanent("principal_required", reason));
    }
    let key = hex::encode(store.host().random::<16>());
    let purpose = Purpose { stream: format!("tools/{name}"), offset: 0, key };
    let mut access = match Access::new(store, &tools.keyring, &project, (&name, tool), purpose).await {
        Ok(access) => access,
        Err(failure) => return failed_report(ServerStatus::Unknown, failure),
    };
    let late = |_| {
        Failure::permanent("tool_timeout", format!("it did not list its functions in {} s", TIME.as_secs()))
    };
    match tokio::time::timeout(TIME, probe(tools, &mut access)).await.map_err(late).flatten() {
        Ok(report) => report,
        Err(failure) => failed_report(ServerStatus::Down, access.scrub_failure(failure)),
    }
}

async fn probe(tools: &Tools, access: &mut Access) -> Result<ServerReport, Failure> {
    let ((functions, described), protocol_version) = if access.tool.kind == Kind::Openapi {
        let room = Room::new(access.store.host(), &access.project);
        (openapi::list(tools, access, &room).await?, None)
    } else {
        let (endpoint, health) = (Endpoint::of(&tools.servers, access, true).await?, &tools.servers.health);
        health.check(&endpoint).await?;
        let session = health.within(&endpoint, health.wait_limit(&endpoint), endpoint.connect()).await?;
        let listed = listing::read(&session, &endpoint, health, access).await?;
        (listed, session.info().map(|info| info.protocol_version.as_str().to_owned()))
    };
    let functions = functions.into_iter().map(|function| ServedFunction {
        name: served_name(&access.name, &function.name),
        read_only: described.read_only.contains(&function.name),
        description: function.description,
        parameters: function.parameters,
    });
    Ok(ServerReport {
        status: ServerStatus::Up,
        error: None,
        protocol_version,
        functions: functions.collect(),
        instructions: described.instructions,
        left_out: described.left_out,
    })
}

fn failed_report(status: ServerStatus, failure: Failure) -> ServerReport {
    ServerReport { status, error: failure.fault().map(Into::into), ..ServerReport::default() }
}
