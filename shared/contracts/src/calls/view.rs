//! One tool call as the API shows it. This view depends on no event before the call's request.

use everturn_base::{Payload, Recorded, Timestamp, obligation::Outcome};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{APPROVAL_EXPIRED, CallEvent, Origin, Progress};
use crate::{
    account,
    approval::{Decider, Needed, Reason, Verdict},
    conversation::{ConversationEvent, File, Principal},
    is_false,
    question::Question,
    turns::TurnError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// The call is waiting for a person's approval, or for its user to answer a question or connect an account.
    Waiting,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// Nobody knows whether it happened.
    Uncertain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Rejected,
    Expired,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub status: CallStatus,
    pub turns: Vec<String>,
    /// Null if the call was refused.
    #[serde(default)]
    #[schema(value_type = Value)]
    pub arguments: Payload,
    /// The arguments that the caller wrote, if a guard or an approver has changed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub original_arguments: Option<Payload>,
    /// Its turn does not wait for it, and its result starts another.
    #[serde(default, skip_serializing_if = "is_false")]
    pub background: bool,
    /// It was cancelled in the background, so its result starts no turn. It may still be running.
    #[serde(default, skip_serializing_if = "is_false")]
    pub abandoned: bool,
    /// What it last reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// The question that the call is waiting for the user to answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    /// The result is the user's to see.
    #[serde(default, skip_serializing_if = "is_false")]
    pub show_result: bool,
    /// The call is a guard's, or a person's review that a guard has asked for.
    #[serde(default, skip_serializing_if = "is_false")]
    pub guard: bool,
    /// The result, or the beginning of a large one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// The size of a result that is not shown whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_bytes: Option<u64>,
    /// The images and other files in the result. Each can be downloaded by its index, from 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<CallFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The account that the call is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<account::Request>,
    /// Who resolved the call, if it was uncertain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_by: Option<Decider>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// The id of the script's call that made this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The model's provider ran it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub hosted: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CallFile {
    pub name: String,
    pub media_type: String,
    pub bytes: u64,
}

impl From<&File> for CallFile {
    fn from(file: &File) -> Self {
        Self { name: file.name.clone(), media_type: file.media_type.clone(), bytes: file.blob.bytes }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CallApproval)]
pub struct Approval {
    /// The approval's id. It is set once a person can answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub status: ApprovalStatus,
    pub reason: Reason,
    /// Why a guard asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub user_may_approve: bool,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<Decider>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl From<&Needed> for Approval {
    fn from(needed: &Needed) -> Self {
        Self {
            id: None,
            status: ApprovalStatus::Pending,
            reason: needed.reason,
            note: needed.note.clone(),
            user_may_approve: needed.user_may_approve,
            expires_at: needed.expires_at,
            decided_by: None,
            comment: None,
        }
    }
}

impl Call {
    /// Returns the call that begins with this event, if one does.
    pub fn begun_by(recorded: &Recorded<ConversationEvent>) -> Option<Self> {
        let begun = |tool: &str, turns: &[u64], origin: Option<Origin>| Self {
            id: recorded.offset.to_string(),
            tool: tool.to_owned(),
            status: CallStatus::Running,
            turns: turns.iter().map(u64::to_string).collect(),
            arguments: Payload::default(),
            original_arguments: None,
            background: false,
            abandoned: false,
            progress: None,
            question: None,
            show_result: false,
            guard: matches!(origin, Some(Origin::Guard { .. })),
            result: None,
            result_bytes: None,
            files: Vec::new(),
            error: None,
            approval: None,
            account: None,
            resolved_by: None,
            principal: None,
            script: if let Some(Origin::Script { call, .. }) = origin {
                Some(call.to_string())
            } else {
                None
            },
            hosted: origin.is_none(),
            created_at: recorded.time,
            ended_at: None,
        };
        Some(match &recorded.event {
            ConversationEvent::Call(CallEvent::Requested(request)) => {
                // Nobody is asked before the guards have judged the call.
                let needed = request.approval.as_ref().filter(|_| request.handling.guards.is_empty());
                Self {
                    arguments: request.arguments.clone(),
                    principal: request.principal.clone(),
                    status: if needed.is_some() { CallStatus::Waiting } else { CallStatus::Running },
                    approval: needed.map(Approval::from),
                    background: request.handling.background,
                    show_result: request.handling.show_result,
                    ..begun(&request.tool, &request.turns, Some(request.origin))
                }
            }
            ConversationEvent::Call(CallEvent::Refused(refused)) => Self {
                status: CallStatus::Failed,
                error: Some((&refused.error).into()),
                ended_at: Some(recorded.time),
                ..begun(&refused.tool, &refused.turns, Some(refused.origin))
            },
            ConversationEvent::Hosted(hosted) => {
                Self { arguments: hosted.input.clone(), ..begun(&hosted.tool, &hosted.turns, None) }
            }
            _ => return None,
        })
    }

    /// Returns whether a later event can still change the call.
    pub fn is_open(&self) -> bool {
        matches!(self.status, CallStatus::Waiting | CallStatus::Running | CallStatus::Uncertain)
    }

    /// Folds a later event, and says whether that changed the call.
    pub fn advance(&mut self, recorded: &Recorded<ConversationEvent>) -> bool {
        let is_mine = |call: u64| self.id.parse() == Ok(call);
        let is_unsettled = self.ended_at.is_none();
        match &recorded.event {
            ConversationEvent::Call(event) if is_mine(event.call(recorded.offset)) => {
                self.apply(recorded.offset, recorded.time, event)
            }
            ConversationEvent::HostedSettled(settled) if is_mine(settled.request) && is_unsettled => {
                self.settle(recorded.time, &settled.outcome);
                true
            }
            ConversationEvent::CancelRequested(cancel) if self.turns.contains(&cancel.turn.to_string()) => {
                let has_ended = self.close_approval(ApprovalStatus::Cancelled).is_some()
                    || self.unpark(CallStatus::Cancelled);
                has_ended
                    || (self.background && is_unsettled && !std::mem::replace(&mut self.abandoned, true))
            }
            _ => false,
        }
    }

    fn apply(&mut self, offset: u64, time: Timestamp, event: &CallEvent) -> bool {
        match event {
            CallEvent::Passed(passed) if self.ended_at.is_none() => {
                self.edit(passed.arguments.as_ref());
                if let Some(needed) = &passed.approval {
                    (self.status, self.approval) = (CallStatus::Waiting, Some(needed.into()));
                }
                passed.arguments.is_some() || passed.approval.is_some()
            }
            CallEvent::QuestionAsked(asked) if self.status == CallStatus::Running => {
                (self.status, self.question) = (CallStatus::Waiting, Some(asked.shown(offset)));
                true
            }
            CallEvent::QuestionClosed(_) => self.unpark(CallStatus::Running),
            CallEvent::Progressed(progressed) if self.ended_at.is_none() => {
                self.progress = Some(progressed.progress.clone());
                true
            }
            CallEvent::Required(required) if self.approval.is_none() && self.ended_at.is_none() => {
                (self.status, self.approval) = (CallStatus::Waiting, Some((&required.needed).into()));
                true
            }
            CallEvent::Asked(asked) => {
                self.approval.as_mut().map(|approval| approval.id = Some(asked.id.clone())).is_some()
            }
            CallEvent::Decided(decided) => {
                let is_approved = decided.verdict == Verdict::Approve;
                let status = if is_approved { ApprovalStatus::Approved } else { ApprovalStatus::Rejected };
                let Some(approval) = self.close_approval(status) else { return false };
                (approval.decided_by, approval.comment) = (Some(decided.by.clone()), decided.comment.clone());
                self.edit(decided.arguments.as_ref().filter(|_| is_approved));
                true
            }
            CallEvent::AccountNeeded(needed) if self.status == CallStatus::Running => {
                (self.status, self.account) = (CallStatus::Waiting, Some(needed.request.clone()));
                true
            }
            CallEvent::AccountConnected(_) => self.unpark(CallStatus::Running),
            CallEvent::Settled(settled) if self.ended_at.is_none() => {
                let has_expired = match &settled.outcome {
                    Outcome::Failed(fault) => fault.code == APPROVAL_EXPIRED,
                    outcome => matches!(outcome, Outcome::Expired { .. }),
                };
                self.close_approval(if has_expired {
                    ApprovalStatus::Expired
                } else {
                    ApprovalStatus::Cancelled
                });
                self.settle(time, &settled.outcome);
                true
            }
            CallEvent::Resolved(resolved) if self.status == CallStatus::Uncertain => {
                self.status = if resolved.happened { CallStatus::Succeeded } else { CallStatus::Failed };
                self.error.take_if(|_| resolved.happened);
                (self.result, self.resolved_by) = (resolved.result.clone(), Some(resolved.by.clone()));
                true
            }
            _ => false,
        }
    }

    fn edit(&mut self, arguments: Option<&Payload>) {
        if let Some(arguments) = arguments {
            let before = std::mem::replace(&mut self.arguments, arguments.clone());
            self.original_arguments.get_or_insert(before);
        }
    }

    /// Ends the wait for an account or an answer, and returns whether there was one.
    fn unpark(&mut self, status: CallStatus) -> bool {
        let was_parked = self.account.take().is_some() | self.question.take().is_some();
        if was_parked {
            self.status = status;
        }
        was_parked
    }

    fn close_approval(&mut self, status: ApprovalStatus) -> Option<&mut Approval> {
        let approval =
            self.approval.as_mut().filter(|approval| approval.status == ApprovalStatus::Pending)?;
        approval.status = status;
        self.status = match status {
            ApprovalStatus::Approved => CallStatus::Running,
            ApprovalStatus::Cancelled => CallStatus::Cancelled,
            _ => CallStatus::Failed,
        };
        Some(approval)
    }

    fn settle(&mut self, time: Timestamp, outcome: &Outcome<super::ToolResult>) {
        (self.ended_at, self.account, self.question) = (Some(time), None, None);
        self.error = TurnError::of(outcome);
        self.status = match outcome {
            Outcome::Succeeded(result) => {
                self.result = Some(result.text.clone());
                self.show_result |= result.for_user;
                self.result_bytes = result.whole.as_ref().map(|blob| blob.bytes);
                self.files = result.files.iter().map(CallFile::from).collect();
                CallStatus::Succeeded
            }
            Outcome::Failed(_) | Outcome::Expired { .. } => CallStatus::Failed,
            Outcome::Cancelled { .. } => CallStatus::Cancelled,
            Outcome::Uncertain(_) => CallStatus::Uncertain,
        };
    }
}
