//! Calls one of a server's functions.

use std::sync::atomic::Ordering;

use everturn_contracts::{account::CONNECT_FUNCTION, calls::ToolCall};
use everturn_sdk::{
    Failure, Fault,
    host::{self, Reporter},
};
use everturn_tools_contract::limits;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    callers::Caller,
    content,
    endpoint::Endpoint,
    failure,
    health::LONGEST_START,
    listing,
    rounds::Round,
    session::{RequestError, Session},
    unconnected,
};
use crate::{accounts::is_unauthorized, answer::Answer, dispatch::Dispatch, room::Pauses};

/// The model is told this when a turn's calls did not all reach one session.
pub(crate) const SESSION_LOST: &str = "The session with this server was lost since this turn's last call to it, so \
    this call ran in a new session. Whatever the server kept from earlier calls, such as an open page, is gone.";

pub(crate) async fn call(
    dispatch: &mut Dispatch<'_, ToolCall>,
    function: &str,
    is_read_only: bool,
) -> Result<Answer, Failure> {
    let (attempt, is_approved) = (dispatch.attempt, dispatch.is_approved());
    let endpoint = Endpoint::of(&dispatch.tools.servers, &mut dispatch.access, is_approved).await?;
    let session = dispatch.session(&endpoint, attempt.request.principal.as_ref(), LONGEST_START).await?;
    session.conversations.add(attempt.stream(), attempt.incarnation());
    if function == CONNECT_FUNCTION && dispatch.access.tool.account.is_some() {
        let connected = unconnected::connected(dispatch, &session).await?;
        // This is the turn's first call to the server, so it is only noted, and the next one finds the same session.
        let _nothing_to_lose = is_continuous(dispatch, &session);
        return Ok(connected.into());
    }
    learn_headers(&session, &endpoint).await?;

    let ended = match Box::pin(converse(dispatch, &session, &endpoint, function)).await {
        Ok(result) => content::of_result(&session, &dispatch.room, function, result).await,
        // The error has arrived, and a call that is safe to repeat cannot be doubled by trying again.
        Err(RequestError { failure: Failure::Unknown(fault), is_error_reply: true })
            if attempt.request.repeatable =>
        {
            Err(Failure::Permanent(fault))
        }
        // The answer was not read, so it could be an error as well as a result.
        Err(RequestError { failure: Failure::Permanent(fault), .. }) if fault.code == failure::TOO_LARGE => {
            Err(Failure::Unknown(fault))
        }
        Err(error) => Err(error.failure),
    };
    let ended = match ended {
        Err(Failure::Unknown(fault)) if is_read_only => Err(Failure::Permanent(fault)),
        Err(Failure::Transient { .. }) => return ended,
        Err(failure) if is_unauthorized(&failure) => return Err(failure),
        other => other,
    };
    if is_continuous(dispatch, &session) {
        return ended;
    }
    let noted = |fault: Fault| Fault { message: format!("[{SESSION_LOST}] {}", fault.message), ..fault };
    match ended {
        Ok(mut answer) => {
            answer.content.note(SESSION_LOST);
            Ok(answer)
        }
        Err(Failure::Permanent(fault)) => Err(Failure::Permanent(noted(fault))),
        Err(Failure::Unknown(fault)) => Err(Failure::Unknown(noted(fault))),
        other => other,
    }
}

/// Returns the call's last result. Meanwhile it records the server's progress, and puts its questions to the user.
async fn converse(
    dispatch: &Dispatch<'_, ToolCall>,
    session: &Session,
    endpoint: &Endpoint,
    function: &str,
) -> Result<Value, RequestError> {
    let (inquiries, inquired) = mpsc::channel(1);
    let caller = Caller {
        conversation: dispatch.attempt.stream().clone(),
        inquiries,
        asking: Pauses::default(),
        progress: Reporter::default(),
        scrubber: dispatch.access.scrubber.clone(),
    };
    let rounds = Box::pin(send_rounds(dispatch, session, endpoint, function, &caller));
    tokio::select! {
        biased;
        ended = caller.progress.during(dispatch.attempt, rounds) => ended,
        never = Box::pin(dispatch.answer_inquiries(inquired)) => match never {},
    }
}

async fn send_rounds(
    dispatch: &Dispatch<'_, ToolCall>,
    session: &Session,
    endpoint: &Endpoint,
    function: &str,
    caller: &Caller,
) -> Result<Value, RequestError> {
    let (attempt, mut round) = (dispatch.attempt, Round::resumed(dispatch));
    for sent in 0..=limits::MCP_QUESTIONS {
        let sending = async {
            let mut params = round.params_or_park(dispatch).await?;
            params.insert("name".to_owned(), function.into());
            params.insert("_meta".to_owned(), meta(dispatch, endpoint).await?);
            host::may_act(attempt).await?;
            session.call(params, &attempt.request.arguments, caller, dispatch.timeout(), &dispatch.room).await
        };
        let result = match sending.await {
            Err(error) if sent > 0 && !attempt.request.repeatable => {
                return Err(without_retry(error.failure).into());
            }
            result => result?,
        };
        match Round::after(dispatch, &result)? {
            Some(next) => round = next,
            None => return Ok(result),
        }
    }
    let reason = format!("the server still wanted input after {} rounds", limits::MCP_QUESTIONS);
    Err(Failure::permanent("tool_refused", reason).into())
}

/// Keeps a call from being tried again after a round that is not stored, because that would repeat the rounds before it.
fn without_retry(failure: Failure) -> Failure {
    let is_refused = is_unauthorized(&failure);
    match failure {
        Failure::Transient { fault, .. } if fault.code != Failure::PARKED => Failure::Unknown(fault),
        Failure::Permanent(fault) if is_refused => Failure::Unknown(fault),
        other => other,
    }
}

/// Returns whether the server still has all that this turn's earlier calls left there. The journal says
/// whether there were any, so this holds after a worker has died too.
fn is_continuous(dispatch: &Dispatch<ToolCall>, session: &Session) -> bool {
    let (attempt, generation) = (dispatch.attempt, session.generation());
    let Some(turn) = attempt.request.turns.first() else { return true };
    let is_same_session = session.conversations.note_call(attempt.stream(), *turn, generation);
    is_same_session || generation == 0 || attempt.state.servers_used.get(&dispatch.access.name) != Some(turn)
}

/// Lists the functions once in a session that needs it. Since the revision 2026-07-28, a function's schema
/// may ask for arguments to be repeated in headers, and rmcp does that only for functions that it has seen
/// listed.
async fn learn_headers(session: &Session, endpoint: &Endpoint) -> Result<(), Failure> {
    let is_needed =
        !endpoint.is_program() && session.info().is_some_and(|it| !it.protocol_version.has_initialize());
    let mut cursor = None;
    for _ in 0..limits::MCP_PAGES {
        if !is_needed || session.has_listed.load(Ordering::Relaxed) {
            break;
        }
        cursor = listing::page(session, cursor, LONGEST_START).await.map_err(failure::before_call)?.next;
        session.has_listed.fetch_or(cursor.is_none(), Ordering::Relaxed);
    }
    Ok(())
}

async fn meta(dispatch: &Dispatch<'_, ToolCall>, endpoint: &Endpoint) -> Result<Value, Failure> {
    let key = host::call_key(dispatch.attempt);
    let mut meta = json!({"everturn/idempotency-key": key});
    if let Some(trace) = everturn_telemetry::current_trace() {
        meta["traceparent"] = trace.traceparent.into();
    }
    if let Some(signer) = dispatch.signer().await? {
        // A receiver sees the arguments only after its library has parsed them, so their canonical form is signed.
        let body = dispatch.attempt.request.arguments.canonical();
        let body = body.map_err(|error| Failure::permanent("invalid_arguments", error))?;
        meta["everturn/signature"] =
            dispatch.signature(&signer, ("POST", &endpoint.audience), &key, &body).into();
    }
    Ok(meta)
}
