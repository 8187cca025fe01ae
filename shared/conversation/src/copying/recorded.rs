//! Reads what a turn was asked and which results it got, so that it can be asked again with no effect.

use std::collections::BTreeMap;

use everturn_base::{Blob, Event, Recorded, StoredEvent, Timestamp, obligation::Outcome, system::Removed};
use everturn_contracts::{
    calls::{CallEvent, Origin, ToolCall},
    conversation::{ConversationEvent, Message, Policy, Principal},
    limits,
    overview::Overview,
    recording::RecordedCall,
    turns::{OpenTurns, Turn},
    work::WorkEvent,
};
use everturn_journal::{Result, Stream};

use crate::copying::{Importer, blobs_in, past::Past};

/// Gathers the calls that agents made, with their outcomes, up to a size.
#[derive(Default)]
pub(crate) struct Recorder {
    open: BTreeMap<u64, ToolCall>,
    /// The calls that have ended, by the offset of their request.
    ended: BTreeMap<u64, RecordedCall>,
    /// The call of each step of an agent's code.
    of_steps: BTreeMap<u64, u64>,
    values: BTreeMap<u64, everturn_base::Payload>,
    bytes: usize,
}

impl Recorder {
    /// Folds an event. Only the calls that are `wanted` are kept.
    pub fn follow(&mut self, offset: u64, event: &ConversationEvent, is_wanted: impl Fn(&ToolCall) -> bool) {
        match event {
            // A script's result stands for the calls that it made.
            ConversationEvent::Call(CallEvent::Requested(call))
                if is_wanted(call) && !matches!(call.origin, Origin::Script { .. }) =>
            {
                if let Origin::Code { step } = call.origin {
                    self.of_steps.insert(step, offset);
                }
                self.open.insert(offset, call.clone());
            }
            ConversationEvent::Call(CallEvent::Settled(settled))
                if let Some(call) = self.open.remove(&settled.request) =>
            {
                let result_bytes =
                    if let Outcome::Succeeded(result) = &settled.outcome { result.text.len() } else { 0 };
                self.bytes += call.tool.len() + call.arguments.json().len() + result_bytes;
                if !self.is_full() && !matches!(settled.outcome, Outcome::Cancelled { .. }) {
                    let ToolCall { tool, arguments, .. } = call;
                    self.ended.insert(
                        settled.request,
                        RecordedCall { tool, arguments, outcome: settled.outcome.clone(), value: None },
                    );
                }
            }
            ConversationEvent::Work(WorkEvent::StepFinished(finished))
                if let (Some(call), Outcome::Succeeded(value)) =
                    (self.of_steps.get(&finished.step), &finished.outcome) =>
            {
                self.bytes += value.json().len();
                self.values.insert(*call, value.clone());
            }
            _ => {}
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > limits::RECORDING_BYTES
    }

    pub fn into_calls(mut self) -> Vec<RecordedCall> {
        self.ended
            .into_iter()
            .map(|(id, call)| RecordedCall { value: self.values.remove(&id), ..call })
            .collect()
    }

    /// Returns the calls of a conversation that were requested after an offset, as many as a recording holds.
    pub async fn calls_after(source: &Stream, position: u64) -> Result<Vec<RecordedCall>> {
        let mut recorder = Self::default();
        recorder.read_on(source, position, true).await?;
        Ok(recorder.into_calls())
    }

    /// Folds the events after an offset. If it takes no new calls, it stops once the open ones have ended.
    async fn read_on(&mut self, source: &Stream, mut position: u64, takes_new: bool) -> Result<()> {
        while !self.is_full() && (takes_new || !self.open.is_empty()) {
            let events = source.read(position, limits::PAGE_ITEMS).await?;
            let Some(last) = events.last() else { break };
            position = last.offset;
            for recorded in events.iter().filter_map(|event| Recorded::decode(event)?.ok()) {
                self.follow(recorded.offset, &recorded.event, |_| takes_new);
            }
        }
        Ok(())
    }
}

/// A turn that has ended, with all that is needed to ask it again.
pub struct RecordedTurn {
    /// The messages that were answered together, and those that steered them.
    pub messages: Vec<Message>,
    pub asked_at: Timestamp,
    pub calls: Vec<RecordedCall>,
    pub turn: Turn,
    pub principal: Option<Principal>,
    /// The conversation is one person's, so its agent had that person's memory.
    pub is_private: bool,
    pub incarnation: u64,
    past: Past,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unrecorded {
    NoSuchTurn,
    TurnIsOpen,
    /// No agent was to answer it.
    NotAnAgents,
    TooLarge,
}

/// What a scan has found of one open turn.
struct Asked {
    message: Message,
    time: Timestamp,
    /// The offset at which an agent took it up.
    begun: Option<u64>,
    is_answer: bool,
}

impl RecordedTurn {
    /// Reads a turn. If it was answered together with others, it reads them all.
    pub async fn read(source: &Stream, turn: u64) -> Result<std::result::Result<Self, Unrecorded>> {
        source.refresh().await?;
        let now = source.view::<Overview>("overview").await?;
        let (mut open, mut asked, mut position) =
            (OpenTurns::default(), BTreeMap::<u64, Asked>::new(), now.incarnation);
        let mut recorder = Recorder::default();
        let (end, ended) = 'scan: loop {
            let events = source.read(position, limits::PAGE_ITEMS).await?;
            if events.is_empty() || events.iter().any(|event| event.event_type == Removed::TYPE) {
                return Ok(Err(if open.0.contains_key(&turn) {
                    Unrecorded::TurnIsOpen
                } else {
                    Unrecorded::NoSuchTurn
                }));
            }
            for event in events {
                position = event.offset;
                let Some(Ok(recorded)) = Recorded::decode(&event) else { continue };
                let Ok(ended) = open.advance(&recorded) else { continue };
                follow(&mut asked, &open, &recorded);
                recorder.follow(position, &recorded.event, |_| true);
                if ended.iter().any(|(id, _)| *id == turn) {
                    break 'scan (position, ended);
                }
                if position >= turn && !open.0.contains_key(&turn) {
                    return Ok(Err(Unrecorded::NoSuchTurn));
                }
                // What an earlier turn has used is of no interest.
                if ended.iter().any(|(id, _)| asked.get(id).is_some_and(|it| it.begun.is_some())) {
                    recorder = Recorder::default();
                }
                asked.retain(|id, _| open.0.contains_key(id));
            }
        };
        asked.retain(|id, asked| ended.iter().any(|(ended, _)| ended == id) && !asked.is_answer);
        let (Some((&first, root)), Some((_, turn))) = (asked.first_key_value(), ended.into_iter().next())
        else {
            return Ok(Err(Unrecorded::NoSuchTurn));
        };
        if matches!(root.message.policy, Policy::Context | Policy::External) {
            return Ok(Err(Unrecorded::NotAnAgents));
        }
        // A background call ends after its turn.
        recorder.read_on(source, end, false).await?;
        if recorder.is_full() {
            return Ok(Err(Unrecorded::TooLarge));
        }
        Ok(Ok(Self {
            asked_at: root.time,
            past: Past::before(source, &now, first, root.begun.unwrap_or(end) - 1),
            messages: asked.into_values().map(|asked| asked.message).collect(),
            calls: recorder.into_calls(),
            turn,
            principal: now.state.principal.clone(),
            is_private: now.state.privacy.owner(source.id()).is_some(),
            incarnation: now.incarnation,
        }))
    }

    /// Imports into `target` the conversation as it was when the turn began, and stores the blobs beside it. Returns false
    /// if the conversation has been removed meanwhile.
    pub async fn copy_past(&self, target: &Stream, blobs: Vec<Blob>) -> Result<bool> {
        let Some(closing) = self.past.closing().await? else { return Ok(false) };
        let (source, end) = (self.past.source(), self.past.end);
        let (mut importer, mut after) = (Importer::new(target.clone(), end + closing.events.len() as u64), 0);
        while after < end {
            let events = self.past.read(after).await?;
            let Some(last) = events.last() else { return Ok(false) };
            after = last.offset;
            copy_events(source, events, &mut importer).await?;
        }
        copy_events(source, closing.events, &mut importer).await?;
        importer.copy_blobs(source, blobs).await?;
        importer.flush().await?;
        Ok(source.refresh().await?.incarnation == self.incarnation)
    }
}

fn follow(asked: &mut BTreeMap<u64, Asked>, open: &OpenTurns, recorded: &Recorded<ConversationEvent>) {
    match &recorded.event {
        ConversationEvent::Message(message) => {
            asked.insert(
                recorded.offset,
                Asked { message: message.clone(), time: recorded.time, begun: None, is_answer: false },
            );
        }
        ConversationEvent::Call(CallEvent::QuestionClosed(closed)) => {
            if let Some(answer) = closed.answer.as_ref().and_then(|answer| asked.get_mut(&answer.turn)) {
                answer.is_answer = true;
            }
        }
        _ => {}
    }
    for (id, asked) in asked.iter_mut().filter(|(_, asked)| asked.begun.is_none()) {
        asked.begun = open.0.get(id).filter(|turn| !turn.is_queued()).map(|_| recorded.offset);
    }
}

/// Imports into `target` what was imported into `source`, and stores further blobs of the source beside it.
pub async fn copy_import(source: &Stream, target: &Stream, blobs: Vec<Blob>) -> Result<()> {
    let (end, mut after) = (source.imported_through(), 0);
    let mut importer = Importer::new(target.clone(), end);
    while after < end {
        let events = source.read(after, limits::PAGE_ITEMS).await?;
        let Some(last) = events.last() else { break };
        after = last.offset;
        let copies = events.iter().filter(|event| event.offset <= end).map(|event| (**event).clone());
        copy_events(source, copies.collect(), &mut importer).await?;
    }
    importer.copy_blobs(source, blobs).await?;
    importer.flush().await.map(drop)
}

async fn copy_events(source: &Stream, events: Vec<StoredEvent>, importer: &mut Importer) -> Result<()> {
    for event in events {
        importer.copy_blobs(source, blobs_in(&event)).await?;
        importer.push(event).await?;
    }
    Ok(())
}
