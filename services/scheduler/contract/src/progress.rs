//! What became of the turn or the script that a firing began. It is read from their conversation when
//! somebody needs to know, so no turn has to tell the scheduler, and none can fail to.

use everturn_base::{Event, Recorded, limits, system::Removed};
use everturn_contracts::{
    calls::{Call, CallEvent, CallStatus, Origin, Refused, ToolCall},
    conversation::ConversationEvent,
    turns::{Status, Turn},
};
use everturn_conversation::output::Turns;
use everturn_journal::{Journal, Result, Stream};

use crate::schedule::{ScriptDue, Work};

/// Enough for most scripts, so that looking one up is one read.
const FIRST_READ: usize = 32;

pub enum Progress {
    Turn(Box<Turn>),
    /// The script's call is about to be requested.
    ScriptDue,
    Script(Box<Call>),
    /// The turn or the script was removed together with its conversation.
    Removed,
}

impl Progress {
    pub async fn of(journal: &Journal, work: &Work) -> Result<Self> {
        let stream = journal.stream(&work.conversation);
        stream.refresh().await?;
        match stream.event_at(work.offset).await? {
            Some(event) if event.event_type == ScriptDue::TYPE => follow_script(&stream, work.offset).await,
            _ => Ok(Turns(stream)
                .get(work.offset)
                .await?
                .map_or(Self::Removed, |turn| Self::Turn(turn.into()))),
        }
    }

    pub fn status(&self) -> Option<CallStatus> {
        Some(match self {
            Self::Turn(turn) => match turn.status {
                Status::Queued | Status::Running => CallStatus::Running,
                Status::Waiting => CallStatus::Waiting,
                Status::Succeeded => CallStatus::Succeeded,
                Status::Failed => CallStatus::Failed,
                Status::Cancelled => CallStatus::Cancelled,
            },
            Self::ScriptDue => CallStatus::Running,
            Self::Script(call) => call.status,
            Self::Removed => return None,
        })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status(), Some(CallStatus::Running | CallStatus::Waiting))
    }
}

async fn follow_script(stream: &Stream, firing: u64) -> Result<Progress> {
    let (mut progress, mut position, mut limit) = (Progress::ScriptDue, firing, FIRST_READ);
    while progress.is_open() {
        let events = stream.read(position, limit).await?;
        let Some(last) = events.last() else { break };
        if events.iter().any(|event| event.event_type == Removed::TYPE) {
            return Ok(Progress::Removed);
        }
        (position, limit) = (last.offset, limits::PAGE_ITEMS);
        for recorded in events.iter().filter_map(|event| Recorded::decode(event)?.ok()) {
            match &mut progress {
                Progress::Script(call) => {
                    call.advance(&recorded);
                }
                _ => {
                    progress = call_for(firing, &recorded)
                        .map_or(Progress::ScriptDue, |call| Progress::Script(call.into()))
                }
            }
        }
    }
    Ok(progress)
}

fn call_for(firing: u64, recorded: &Recorded<ConversationEvent>) -> Option<Call> {
    match &recorded.event {
        ConversationEvent::Call(
            CallEvent::Requested(ToolCall { origin, .. }) | CallEvent::Refused(Refused { origin, .. }),
        ) if *origin == (Origin::Schedule { firing }) => Call::begun_by(recorded),
        _ => None,
    }
}
