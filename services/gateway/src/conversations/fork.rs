//! Starting a conversation from a past turn of another.

use axum::Json;
use everturn_base::{Invalid, check_id};
use everturn_contracts::{agent::Agent, conversation, fork::Forked, model::ModelName, turns::Turn};
use everturn_conversation::{
    copying::{Fork, Forking},
    output::Turns,
};
use everturn_descriptor::api::Level;
use everturn_journal::Stream;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::{Conversation, ConversationPath, user_lists};
use crate::{
    admission::{Work, admit},
    conversations::turns,
    http::{
        caller::Caller,
        input::{At, Body, offset_id},
        problem::{Code, Problem, Result},
        store::Store,
    },
};

#[derive(Default, Deserialize, ToSchema)]
pub(crate) struct NewFork {
    /// The last turn that the fork has. It must have ended.
    pub turn: String,
    /// An id for the fork, which must never have been used. If it is given, repeats of the request are harmless.
    pub conversation: Option<String>,
    /// A model that replaces the agent's model and its fallbacks.
    #[schema(value_type = Option<String>)]
    pub model: Option<ModelName>,
    /// Instructions that replace the agent's.
    pub instructions: Option<String>,
    /// No call of the fork reaches a tool. One that matches a later call of the source gets that one's result, and any other an error.
    #[serde(default)]
    pub recorded_tools: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ForkOrigin)]
pub(super) struct Origin {
    conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    turn: String,
    /// The model that was chosen for the fork, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
}

impl From<&Forked> for Origin {
    fn from(forked: &Forked) -> Self {
        Self {
            conversation: forked.conversation.clone(),
            channel: forked.channel.clone(),
            turn: forked.turn.to_string(),
            model: forked.model.as_ref().map(ToString::to_string),
        }
    }
}

/// Makes a fork and returns its stream, in which turns have the ids that they have in `source`.
///
/// The time that it takes grows with the history, and it continues if the caller disconnects.
pub(crate) async fn fork(source: &Stream, wanted: NewFork) -> Result<Stream> {
    let NewFork { turn, conversation, model, instructions, recorded_tools } = wanted;
    conversation.as_ref().map_or(Ok(()), |id| check_id("conversation", id))?;
    if let Some(model) = &model {
        everturn_agent_contract::check_model(source.journal(), source.id().project(), "model", model).await?;
    }
    let turn = offset_id(&turn).ok_or_else(turns::not_found)?;
    let changed = [("model", model.is_some()), ("instructions", instructions.is_some())];
    if let Some((field, _)) = changed.into_iter().find(|(_, is_changed)| *is_changed)
        && is_answered_by_code(source, turn).await?
    {
        return Err(Invalid::new(field, "cannot be changed for an agent that a worker runs").into());
    }
    let fork = Fork { source: source.clone(), turn, model, instructions, has_recorded_tools: recorded_tools };
    let (sender, made) = oneshot::channel();
    let placing = async move { drop(sender.send(place(fork, conversation).await)) };
    source.journal().host().spawn(everturn_journal::memory::inherit(placing)).detach();
    made.await
        .map_err(|_| Problem::new(Code::BROKER_UNAVAILABLE, "the fork was cut off; repeat the request"))?
}

async fn is_answered_by_code(source: &Stream, turn: u64) -> Result<bool> {
    source.refresh().await?;
    let Some(Turn { agent: Some(agent), revision: Some(revision @ 1..), .. }) =
        Turns(source.clone()).get(turn).await?
    else {
        return Ok(false);
    };
    let revisions = source.journal().definition::<Agent>(source.id().project(), &agent)?;
    revisions.refresh().await?;
    Ok(revisions.revision::<Agent>(revision).await?.is_some_and(|found| found.definition.worker))
}

fn taken() -> Problem {
    let detail = "another conversation has this id, or had it; choose a new one";
    Problem::new(Code::CONVERSATION_EXISTS, detail).field("conversation")
}

/// An unnamed fork takes the first of a fixed series of ids that is free or half made, so that a repeat
/// finishes what a crash left.
async fn place(fork: Fork, named: Option<String>) -> Result<Stream> {
    let source = fork.source.id();
    let series = hex::encode(&Sha256::digest(source.path())[..6]);
    let mut number = 0;
    loop {
        number += 1;
        let id = named.clone().unwrap_or_else(|| format!("fork-{series}-{}-{number}", fork.turn));
        let target = fork.source.journal().stream(&conversation::stream(source.project(), &id)?);
        if target.id() == source {
            return Err(Invalid::new("conversation", "is the one that is being forked").into());
        }
        match fork.make(&target).await? {
            Forking::Exists | Forking::Taken if named.is_none() => target.release().await,
            Forking::Made | Forking::Exists => return user_lists::add_fork(&target).await.map(|()| target),
            Forking::Taken => return Err(taken()),
            Forking::NoSuchTurn => return Err(turns::not_found().field("turn")),
            Forking::TurnIsOpen => {
                let detail = "this turn has not ended; wait for it, or cancel it";
                return Err(Problem::new(Code::TURN_NOT_ENDED, detail).field("turn"));
            }
        }
    }
}

/// Fork a conversation
///
/// The new one has the past up to the end of `turn`, of which nothing runs again. Choosing `model` or
/// `instructions` needs the scope `admin`, as changing an agent does.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/fork", operation_id = "fork_conversation",
    params(ConversationPath), request_body = NewFork, responses((status = 200, description = "The fork", body = Conversation)))]
pub(crate) async fn post(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    body: Body,
) -> Result<Json<Conversation>> {
    let wanted: NewFork = body.parse()?;
    if wanted.model.is_some() || wanted.instructions.is_some() {
        caller.require(Level::Admin)?;
    }
    if let Some(Ok(target)) = wanted.conversation.as_ref().map(|id| conversation::stream(&at.project, id)) {
        caller.check_new_id("conversation", &target)?;
    }
    let source = store.conversation(&at.project, &at.id)?;
    let admission = store.with_deadline(admit(&caller, &source, Work::Conversation)).await?;
    let made = fork(&source, wanted).await.inspect_err(|_| admission.refund())?;
    // The source's id may once have been another tenant's, whose fork of it then looks like a repeat of this one.
    if !store.with_deadline(caller.owns(&made)).await? {
        return Err(taken());
    }
    Conversation::answer(&store, &made).await
}
