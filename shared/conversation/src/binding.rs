//! Decides which principal a conversation belongs to. The first message that names a principal binds the conversation
//! to that principal, unless the conversation is shared.

use everturn_base::{Recorded, Reducer, Skip, StreamId, events};
use everturn_contracts::{
    conversation::{Message, Principal, PrincipalSet, Shared},
    fork::Forked,
};
use everturn_descriptor::api::{Code, Problem, Result};
use everturn_journal::{Folded, Stream};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    /// No message has named a principal.
    #[default]
    Open,
    /// One principal has sent messages, through a schedule or an earlier release, but no event has bound the
    /// conversation. Other principals are refused just as if it were bound.
    Implied(Principal),
    Bound(Principal),
    /// Several principals may send messages, though nobody has declared the conversation shared. Either it belongs to a
    /// channel or is a fork of one that does, or several principals have written in it already.
    Group,
    Shared,
}

events! {
    pub enum BindingEvent { Message(Message), Set(PrincipalSet), Shared(Shared), Forked(Forked) }
}

impl Reducer for Binding {
    type Consumes = BindingEvent;

    fn reduce(&mut self, recorded: &Recorded<BindingEvent>) -> std::result::Result<(), Skip> {
        *self = match (&*self, &recorded.event) {
            (Self::Bound(_), _) => return Ok(()),
            (_, BindingEvent::Set(set)) => Self::Bound(set.principal.clone()),
            (Self::Shared, _) | (_, BindingEvent::Shared(_)) => Self::Shared,
            (_, BindingEvent::Forked(forked)) if forked.channel.is_some() => Self::Group,
            (Self::Open, BindingEvent::Message(Message { principal: Some(first), .. })) => {
                Self::Implied(first.clone())
            }
            (Self::Implied(first), BindingEvent::Message(Message { principal: Some(next), .. }))
                if next != first =>
            {
                Self::Group
            }
            _ => return Ok(()),
        };
        Ok(())
    }
}

impl Binding {
    /// Returns the binding as of the last event that this process knows. Refresh the stream first to see every write.
    pub async fn of(stream: &Stream) -> Result<Folded<Self>> {
        let mut folded = stream.view::<Self>("binding").await?;
        folded.state = folded.state.within(stream.id()).into();
        Ok(folded)
    }

    /// Returns what a fold means for this conversation, since a channel's is a group until it is bound.
    pub fn within(&self, conversation: &StreamId) -> Self {
        match self {
            Self::Open | Self::Implied(_) if conversation.channel().is_some() => Self::Group,
            _ => self.clone(),
        }
    }

    pub fn principal(&self) -> Option<&Principal> {
        match self {
            Self::Implied(principal) | Self::Bound(principal) => Some(principal),
            Self::Open | Self::Group | Self::Shared => None,
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Group | Self::Shared)
    }

    /// Returns the event that binds the conversation to this principal permanently, or `None` if it is bound already.
    pub fn bind(&self, principal: &Principal) -> Result<Option<PrincipalSet>> {
        if *self == Self::Shared {
            return Err(conflict(
                "this conversation is shared, so it cannot be given one principal",
                "principal",
            ));
        }
        if self.principal().is_some_and(|own| own != principal) {
            return Err(another_principal("principal"));
        }
        Ok((!matches!(self, Self::Bound(_))).then(|| PrincipalSet { principal: principal.clone() }))
    }

    /// Returns the event that makes the conversation shared, or `None` if no event is needed. It fails if the
    /// conversation cannot become what `is_shared` asks for.
    pub fn share(&self, is_shared: bool) -> Result<Option<Shared>> {
        match (self, is_shared) {
            (Self::Bound(_), true) => {
                Err(conflict("this conversation has a principal, so it cannot be shared", "shared"))
            }
            (Self::Group | Self::Shared, false) => Err(conflict("a shared conversation stays so", "shared")),
            (Self::Shared, true) | (_, false) => Ok(None),
            (_, true) => Ok(Some(Shared {})),
        }
    }

    /// Checks that these speakers may write in the conversation, and returns the binding event, if any, that must be
    /// stored with their messages.
    pub fn admit(&self, speakers: &[Speaker]) -> Result<Option<PrincipalSet>> {
        let Some(first) = speakers.first().filter(|_| !self.is_shared()) else { return Ok(None) };
        let owner = self.principal().unwrap_or(&first.principal);
        match speakers.iter().find(|speaker| speaker.principal != *owner) {
            Some(stranger) => Err(another_principal(&stranger.field)),
            None => self.bind(owner),
        }
    }
}

fn conflict(detail: &str, field: &str) -> Problem {
    Problem::new(Code::PRINCIPAL_CONFLICT, detail).field(field)
}

fn another_principal(field: &str) -> Problem {
    conflict(
        "this conversation is another principal's; one for several people is created with `shared`",
        field,
    )
}

/// The principal that a message names, and the field that names it.
pub struct Speaker {
    pub principal: Principal,
    pub field: String,
}

impl Speaker {
    pub fn of(message: &Message) -> Option<Self> {
        message.principal.clone().map(|principal| Self { principal, field: "principal".to_owned() })
    }
}

/// Refuses a message from another principal before anything costly is done for it. This is only an early check: the
/// conditional append makes the final decision.
pub async fn check_speaker(stream: &Stream, message: &Message) -> Result<()> {
    let Some(speaker) = Speaker::of(message) else { return Ok(()) };
    stream.refresh().await?;
    Binding::of(stream).await?.state.admit(&[speaker]).map(drop)
}
