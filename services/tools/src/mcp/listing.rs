//! Asks a server for its functions and its instructions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
    time::Duration,
};

use everturn_contracts::{
    conversation::{Message, Principal},
    mounts::{Function, Listing, ServerDescribed},
    overview::Overview,
};
use everturn_sdk::{Backoff, Failure, Recovery, Terms};
use everturn_tool_calls::schema;
use everturn_tools_contract::limits;
use serde_json::{Value, json};

use super::{endpoint::Endpoint, failure, health::Health, session::Session, unconnected};
use crate::{access::Access, accounts, dispatch::Dispatch, room::Room};

/// Returns terms that give up soon, because a turn waits for its listings.
pub(crate) fn listing_terms() -> Terms {
    Terms {
        expires_in: Duration::from_secs(80),
        recovery: Recovery::Repeat,
        backoff: Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(1) },
        max_failures: 3,
        ..Terms::default()
    }
}

pub(crate) async fn list(
    dispatch: &mut Dispatch<'_, Listing>,
) -> Result<(Vec<Function>, ServerDescribed), Failure> {
    let (attempt, principal) = (dispatch.attempt, principal_of(dispatch).await?);
    let (functions, mut described) = loop {
        if !accounts::attach(dispatch.tools, &mut dispatch.access, principal.as_ref()).await? {
            break unconnected::listing(&dispatch.access);
        }
        let listed = ask_server(dispatch, principal.as_ref()).await;
        if !dispatch.access.acting.note_refusal(&listed) {
            break listed?;
        }
    };
    if dispatch.access.tool.account.is_some()
        && (described.lacks_account
            || !accounts::is_users_own(attempt.own_stream(), principal.as_ref()).await?)
    {
        described.only_for_turn = attempt.request.turn;
    }
    Ok((functions, described))
}

async fn ask_server(
    dispatch: &mut Dispatch<'_, Listing>,
    principal: Option<&Principal>,
) -> Result<(Vec<Function>, ServerDescribed), Failure> {
    let (servers, attempt) = (&dispatch.tools.servers, dispatch.attempt);
    // A rule that demands approval applies to the server's calls and not to its listing, without which there
    // would be no call to approve.
    let endpoint = Endpoint::of(servers, &mut dispatch.access, true).await?;
    servers.health.check(&endpoint).await.map_err(as_final)?;
    let wait_limit = servers.health.wait_limit(&endpoint);
    let session = dispatch.session(&endpoint, principal, wait_limit).await.map_err(as_final)?;
    session.conversations.add(attempt.stream(), attempt.incarnation());
    // A session that had been open may have died since, and for that another try is worth it.
    read(&session, &endpoint, &servers.health, &dispatch.access).await
}

/// Makes a failure permanent if the server is down or asks for a pause, so that the turn does not wait. The
/// next turn asks again.
fn as_final(failure: Failure) -> Failure {
    match failure {
        Failure::Transient { fault, retry_after }
            if fault.code == "tool_unreachable" || retry_after.is_some() =>
        {
            Failure::Permanent(fault)
        }
        other => other,
    }
}

/// Returns the principal whose session the turn's calls will use. It chooses as the agent does.
async fn principal_of(dispatch: &Dispatch<'_, Listing>) -> Result<Option<Principal>, Failure> {
    let attempt = dispatch.attempt;
    // A schedule's script belongs to no turn, so its listing names the script's call.
    if let Some(script) = attempt.request.turn.and_then(|offset| attempt.state.calls.open.get(&offset)) {
        return Ok(script.request.principal.clone());
    }
    let bound = attempt.own_stream().view::<Overview>("overview").await?.state.principal.clone();
    match (bound, attempt.request.turn) {
        (None, Some(turn)) => Ok(attempt.event::<Message>(turn).await?.and_then(|message| message.principal)),
        (bound, _) => Ok(bound),
    }
}

/// Returns the functions that are wanted and usable, by name, so that their order never varies.
pub(super) async fn read(
    session: &Session,
    endpoint: &Endpoint,
    health: &Health,
    access: &Access,
) -> Result<(Vec<Function>, ServerDescribed), Failure> {
    let too_long =
        |what: String| Failure::permanent("listing_too_long", format!("the server offers more than {what}"));
    let (mut functions, mut described) = (BTreeMap::new(), describe(session, access));
    let (mut bytes, mut cursor) = (0, None);
    let mut missing: BTreeSet<_> = access.tool.functions.iter().map(String::as_str).collect();
    for _ in 0..limits::MCP_PAGES {
        let Page { offered, next, _room } = match page(session, cursor, health.wait_limit(endpoint)).await {
            Err(Failure::Unknown(fault)) if fault.code == failure::TIMEOUT => {
                return Err(as_final(health.note_silence(endpoint)));
            }
            Err(failure @ Failure::Transient { retry_after: Some(_), .. }) => return Err(as_final(failure)),
            other => other?,
        };
        for offered in &offered {
            let name = offered["name"].as_str().unwrap_or_default();
            if !access.tool.functions.is_empty() && !missing.remove(name) {
                continue;
            }
            match usable(access, name, offered) {
                Ok(function) => {
                    bytes += json!(function).to_string().len();
                    if offered["annotations"]["readOnlyHint"] == true {
                        described.read_only.insert(function.name.clone());
                    }
                    functions.insert(function.name.clone(), function);
                }
                Err(reason) if described.left_out.len() < limits::LEFT_OUT_REASONS => {
                    described.left_out.push(reason)
                }
                Err(_) => {}
            }
            // Compiling thousands of schemas must not keep the thread from the worker's other tasks.
            tokio::task::yield_now().await;
        }
        if functions.len() > limits::NAMED_TOOLS || bytes > limits::MCP_LISTING_BYTES {
            let (count, bytes) = (limits::NAMED_TOOLS, limits::MCP_LISTING_BYTES);
            return Err(too_long(format!(
                "{count} functions or {bytes} bytes: choose some with `functions`"
            )));
        }
        cursor = next;
        if cursor.is_none() {
            session.has_listed.store(true, Ordering::Relaxed);
            let missing = missing.into_iter().take(limits::LEFT_OUT_REASONS);
            described
                .left_out
                .extend(missing.map(|name| format!("it has no function {name}, which `functions` names")));
            return Ok((functions.into_values().collect(), described));
        }
    }
    Err(too_long(format!("{} pages of functions", limits::MCP_PAGES)))
}

/// One page of a server's functions.
pub(super) struct Page {
    offered: Vec<Value>,
    /// The cursor of the next page.
    pub next: Option<String>,
    _room: Room,
}

pub(super) async fn page(
    session: &Session,
    cursor: Option<String>,
    timeout: Duration,
) -> Result<Page, Failure> {
    let params = cursor.map_or_else(|| json!({}), |cursor| json!({"cursor": cursor}));
    let (mut page, _room) = session.list(params, timeout).await?;
    let next = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()).map(str::to_owned);
    match page.get_mut("tools").map(Value::take) {
        Some(Value::Array(offered)) => Ok(Page { offered, next, _room }),
        _ => Err(failure::unreadable("it has no tools")),
    }
}

fn describe(session: &Session, access: &Access) -> ServerDescribed {
    let Some(info) = session.info() else { return ServerDescribed::default() };
    let instructions =
        info.instructions.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(|text| {
            let text = access.scrubber.scrub(text);
            match text.floor_char_boundary(limits::MCP_INSTRUCTIONS_BYTES) {
                end if end == text.len() => text,
                end => format!("{}\n[The rest is left out, because it is too long.]", &text[..end]),
            }
        });
    let may_change = info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true));
    ServerDescribed { instructions, may_change, ..ServerDescribed::default() }
}

fn usable(access: &Access, name: &str, offered: &Value) -> Result<Function, String> {
    let (scrubber, name) = (&access.scrubber, access.scrubber.scrub(name));
    let left_out = |why: String| {
        let name = &name[..name.floor_char_boundary(limits::ID_BYTES)];
        format!("its function {name} is left out, because {why}")
    };
    if name.is_empty() {
        return Err("a function is left out, because it has no name".to_owned());
    }
    let mut parameters = scrubber.scrub_json(offered["inputSchema"].clone());
    let kind =
        parameters.as_object_mut().map(|schema| schema.entry("type").or_insert_with(|| "object".into()));
    if kind.is_none_or(|kind| kind != "object") {
        return Err(left_out("inputSchema does not describe an object".to_owned()));
    }
    schema::check("inputSchema", &parameters).map_err(|invalid| left_out(invalid.to_string()))?;
    let description = scrubber.scrub(offered["description"].as_str().unwrap_or_default());
    Ok(Function { name, description, parameters })
}
