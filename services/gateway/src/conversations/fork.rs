//! Starting a conversation from a past turn of another.

use axum::Json;
use everturn_base::{Invalid, check_id};
use everturn_contracts::{conversation, fork::Forked, model::ModelName};
use everturn_copying::{Fork, Forking};
use everturn_journal::Stream;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::{Conversation, ConversationPath};
use crate::{
    access::{Caller, Level},
    input::{At, Body, offset_id},
    problem::{Code, Problem, Result},
    store::Store,
    turns,
};

#[derive(Default, Deserialize, ToSchema)]
pub(crate) struct NewFork {
    /// The last turn that the fork has. It must have ended.
    pub turn: String,
    /// The fork's id, which has never been used. With one, repeats are harmless.
    pub conversation: Option<String>,
    /// In place of the agent's model and its fallbacks.
    #[schema(value_type = Option<String>)]
    pub model: Option<ModelName>,
    /// In place of the agent's.
    pub instructions: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ForkOrigin)]
pub(super) struct Origin {
    conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    turn: String,
    /// The one that the fork chose.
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

/// Returns the fork's stream, in which turns have the ids that they have in `source`.
///
/// It takes as long as the past is large, and goes on if the caller hangs up.
pub(crate) async fn fork(source: &Stream, wanted: NewFork) -> Result<Stream> {
    let NewFork { turn, conversation, model, instructions } = wanted;
    conversation.as_ref().map_or(Ok(()), |id| check_id("conversation", id))?;
    let turn = offset_id(&turn).ok_or_else(turns::not_found)?;
    let fork = Fork { source: source.clone(), turn, model, instructions };
    let (sender, made) = oneshot::channel();
    source.journal().host().spawn(async move { drop(sender.send(place(fork, conversation).await)) }).detach();
    made.await
        .map_err(|_| Problem::new(Code::BrokerUnavailable, "the fork was cut off; repeat the request"))?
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
            Forking::Made | Forking::Exists => return Ok(target),
            Forking::Taken => {
                let detail = "another conversation has this id, or had it; choose a new one";
                return Err(Problem::new(Code::ConversationExists, detail).field("conversation"));
            }
            Forking::NoSuchTurn => return Err(turns::not_found().field("turn")),
            Forking::TurnIsOpen => {
                let detail = "this turn has not ended; wait for it, or cancel it";
                return Err(Problem::new(Code::TurnNotEnded, detail).field("turn"));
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
    let made = fork(&store.conversation(&at.project, &at.id)?, wanted).await?;
    Conversation::answer(&store, &made).await
}
