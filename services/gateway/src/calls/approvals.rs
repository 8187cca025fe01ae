//! Showing a person the calls that wait for them, and taking their verdict.

use axum::Json;
use everturn_base::{Invalid, Payload, StreamId, Timestamp, check_id};
use everturn_contracts::{
    approval::{self, Decided, Decider, Reason, Verdict},
    audit::Act,
    calls::{ApprovalStatus, Call},
    conversation::Principal,
    limits,
};
use everturn_descriptor::api::{Page, limit};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_projects_contract::inbox::Inbox;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{edits, inbox::Search, track::Tracked};
use crate::{
    conversations,
    http::{
        audit,
        caller::Caller,
        input::{At, Body, ProjectPath, Query, check_size},
        problem::{Code, Problem, Result, forbidden},
        store::{Store, append, gateway},
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ApprovalPath {
    pub project: String,
    /// The approval's `id`.
    pub approval: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    status: Option<ApprovalStatus>,
    conversation: Option<String>,
    user: Option<String>,
    tenant: Option<String>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Decision {
    pub verdict: Verdict,
    /// A comment on the decision. If the call is rejected, the model reads it.
    pub comment: Option<String>,
    /// The person who decided.
    pub by: Option<String>,
    /// With `approve`, the tool gets these in place of the call's arguments. A chat token cannot set them.
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Payload>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Approval {
    id: String,
    status: ApprovalStatus,
    conversation: String,
    /// The channel, such as `slack`, if the conversation is a thread in one. Pass it as `?channel=` to reach that
    /// conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    call: String,
    turns: Vec<String>,
    tool: String,
    /// Exactly what the tool gets if the call is approved.
    #[schema(value_type = Value)]
    arguments: Payload,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<Principal>,
    /// The arguments that the caller wrote, if a guard or the approver has changed them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    original_arguments: Option<Payload>,
    reason: Reason,
    /// Why a guard asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    user_may_approve: bool,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<Decider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
}

impl Approval {
    /// Returns the call's approval, or `None` until a person has been asked.
    fn of(conversation: &StreamId, call: Call, now: Timestamp) -> Option<Self> {
        let approval = call.approval?;
        let is_overdue = approval.status == ApprovalStatus::Pending && approval.expires_at <= now;
        Some(Self {
            id: approval.id?,
            status: if is_overdue { ApprovalStatus::Expired } else { approval.status },
            conversation: conversations::id_of(conversation),
            channel: conversations::channel_of(conversation),
            call: call.id,
            turns: call.turns,
            tool: call.tool,
            arguments: call.arguments,
            principal: call.principal,
            original_arguments: call.original_arguments,
            reason: approval.reason,
            note: approval.note,
            user_may_approve: approval.user_may_approve,
            created_at: call.created_at,
            expires_at: approval.expires_at,
            decided_by: approval.decided_by,
            comment: approval.comment,
        })
    }

    /// Returns the approval as this caller may see it. A chat token sees only what its user may approve, and never the
    /// principal, who decided, or their comment.
    fn shown_to(self, caller: &Caller) -> Option<Self> {
        match caller.pin() {
            None => Some(self),
            Some(_) => self.user_may_approve.then_some(Self {
                principal: None,
                original_arguments: None,
                decided_by: None,
                comment: None,
                ..self
            }),
        }
    }
}

fn is_undecided(call: &Call) -> bool {
    match &call.approval {
        Some(approval) => approval.status == ApprovalStatus::Pending || approval.id.is_none(),
        // A user's worker may yet find that the call needs approval.
        None => call.is_open(),
    }
}

fn not_found() -> Problem {
    Problem::new(Code::APPROVAL_NOT_FOUND, "there is no such approval")
}

fn not_the_users() -> Problem {
    forbidden("this call is not for the conversation's user to approve")
}

/// Where an approval is.
struct Located {
    stream: Stream,
    call: u64,
    /// A chat token's own conversation, which is `stream` or has it as a task.
    own: Option<Stream>,
}

/// Finds an approval. A chat token reaches only the approvals of its own conversations and of their tasks, and a
/// tenant's token only those of the tenant's conversations.
async fn locate(store: &Store, caller: &Caller, at: &ApprovalPath) -> Result<Located> {
    // The AI SDK's route takes verdicts too, and that is open to the scope `run`.
    if caller.only_runs() {
        return Err(forbidden("a token with the scope `run` cannot answer approvals"));
    }
    let (id, call) = approval::parse_id(&at.project, &at.approval).ok_or_else(not_found)?;
    let stream = store.0.stream(&id);
    if caller.pin().is_none() {
        return caller
            .owns(&stream)
            .await?
            .then_some(Located { stream, call, own: None })
            .ok_or_else(not_found);
    }
    // A task may briefly outlast its parent, whose id another user may have taken by then.
    if caller.user().is_some() && !conversations::is_users_own(&stream, caller.user()).await? {
        return Err(not_found());
    }
    let mut above = stream.clone();
    for _ in 0..=limits::TASK_DEPTH {
        let is_own = match caller.pinned_conversation() {
            Some(own) => above.id() == store.conversation(&at.project, own)?.id(),
            None => caller.owns(&above).await?,
        };
        if is_own {
            return Ok(Located { stream, call, own: Some(above) });
        }
        let Some(task) = conversations::overview(&above).await?.state.task.clone() else { break };
        above = store.0.stream(&task.parent);
    }
    Err(if caller.user().is_some() {
        not_found()
    } else {
        forbidden("this token is for another conversation")
    })
}

/// Checks that a chat token's user may decide. A user may answer only for their own calls, and not while the tool has
/// an uncertain call, whose outcome they cannot know.
async fn check_user(own: &Stream, stream: &Stream, approval: &Approval) -> Result<()> {
    let has_uncertain_call =
        conversations::overview(stream).await?.state.calls.doubted().any(|tool| tool == approval.tool);
    let is_own = conversations::is_users_own(own, approval.principal.as_ref()).await?;
    if is_own && !(has_uncertain_call && approval.status == ApprovalStatus::Pending) {
        Ok(())
    } else {
        Err(not_the_users())
    }
}

/// Returns the approval, and the offset up to which its stream was read.
async fn read(stream: &Stream, call: u64) -> Result<(Approval, u64)> {
    let Tracked { call, position, .. } =
        Tracked::read(stream, call, is_undecided).await?.ok_or_else(not_found)?;
    Ok((Approval::of(stream.id(), call, stream.journal().host().now()).ok_or_else(not_found)?, position))
}

/// List approvals, newest first
///
/// A chat token sees those of its conversations that its user may give.
#[utoipa::path(get, path = "/v1/projects/{project}/approvals", operation_id = "list_approvals",
    params(ProjectPath, Filter), responses((status = 200, description = "A page", body = Page<Approval>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Approval>>> {
    let own = caller.pinned_conversation().map(|own| store.conversation(&at.project, own)).transpose()?;
    let search = Search {
        caller: &caller,
        inbox: Inbox::Approvals,
        is_open: filter.status == Some(ApprovalStatus::Pending),
        conversation: caller.pinned_conversation().or(filter.conversation.as_deref()),
        user: filter.user.as_deref(),
        tenant: filter.tenant.as_deref(),
        before: filter.cursor,
        limit: limit(filter.limit)?,
        may_matter: is_undecided,
    };
    let show = |conversation: &StreamId, call| {
        let approval = Approval::of(conversation, call, store.0.host().now())?;
        let is_wanted = filter.status.is_none_or(|status| approval.status == status)
            && own.as_ref().is_none_or(|own| own.id() == conversation);
        approval.shown_to(&caller).filter(|_| is_wanted)
    };
    search.run(&store, &at.project, show).await.map(Json)
}

/// Read an approval
#[utoipa::path(get, path = "/v1/projects/{project}/approvals/{approval}", operation_id = "get_approval",
    params(ApprovalPath), responses((status = 200, description = "The approval", body = Approval)))]
pub(crate) async fn get(store: Store, caller: Caller, At(at): At<ApprovalPath>) -> Result<Json<Approval>> {
    let Located { stream, call, .. } = store.with_deadline(locate(&store, &caller, &at)).await?;
    let (approval, _) = store.with_deadline(read(&stream, call)).await?;
    approval.shown_to(&caller).map(Json).ok_or_else(not_the_users)
}

/// Approve or reject a call
///
/// The first verdict wins. The same verdict again is harmless, and another gets 409.
#[utoipa::path(post, path = "/v1/projects/{project}/approvals/{approval}", operation_id = "decide_approval",
    params(ApprovalPath), request_body = Decision, responses((status = 200, description = "The approval", body = Approval)))]
pub(crate) async fn decide(
    store: Store,
    caller: Caller,
    At(at): At<ApprovalPath>,
    body: Body,
) -> Result<Json<Approval>> {
    record(&store, &caller, &at, body.parse()?).await
}

pub(crate) async fn record(
    store: &Store,
    caller: &Caller,
    at: &ApprovalPath,
    decision: Decision,
) -> Result<Json<Approval>> {
    let Located { stream, call, own } = store.with_deadline(locate(store, caller, at)).await?;
    let Decision { verdict, comment, by, arguments } = decision;
    check_size("comment", comment.as_deref(), limits::COMMENT_BYTES)?;
    by.as_ref().map_or(Ok(()), |by| check_id("by", by))?;
    if by.is_some() && caller.pin().is_some() {
        return Err(forbidden("a chat token speaks for its conversation's principal").field("by"));
    }
    if arguments.is_some() && caller.pin().is_some() {
        return Err(forbidden("a chat token cannot change a call's arguments").field("arguments"));
    }
    if arguments.is_some() && verdict == Verdict::Reject {
        return Err(Invalid::new("arguments", "need the verdict `approve`").into());
    }
    let deciding = async {
        loop {
            let (approval, position) = read(&stream, call).await?;
            if let Some(own) = &own {
                check_user(own, &stream, &approval).await?;
            }
            let user = caller.pin().and(approval.principal.as_ref()).map(|principal| principal.user.clone());
            let approval = approval.shown_to(caller).ok_or_else(not_the_users)?;
            let arguments = arguments
                .as_ref()
                .filter(|wanted| wanted.canonical().ok() != approval.arguments.canonical().ok());
            let closed_as = match (approval.status, verdict) {
                (ApprovalStatus::Approved, _) if arguments.is_some() => {
                    Some("was approved with other arguments")
                }
                (ApprovalStatus::Approved, Verdict::Approve)
                | (ApprovalStatus::Rejected, Verdict::Reject) => {
                    return Ok(Json(approval));
                }
                (ApprovalStatus::Pending, _) => None,
                (ApprovalStatus::Approved, _) => Some("was approved"),
                (ApprovalStatus::Rejected, _) => Some("was rejected"),
                (ApprovalStatus::Expired, _) => Some("has expired"),
                (ApprovalStatus::Cancelled, _) => Some("was cancelled"),
            };
            if let Some(closed_as) = closed_as {
                return Err(Problem::new(Code::APPROVAL_CLOSED, format!("this request {closed_as}")));
            }
            let arguments = match arguments {
                Some(arguments) => Some(Box::pin(edits::checked(&stream, call, arguments)).await?),
                None => None,
            };
            let by = caller.decider(user.or(by.clone()));
            let decided = Decided { call, verdict, by, comment: comment.clone(), arguments };
            let decision =
                Append { expect_offset: Some(position), ..Append::of([NewEvent::new(gateway(), &decided)?]) };
            let _read_again: Outcome = append(&stream, decision).await?;
        }
    };
    let act = Act::verdict(&at.approval, verdict, audit::actor(caller));
    audit::recorded(store, &at.project, act, store.with_deadline(deciding)).await
}
