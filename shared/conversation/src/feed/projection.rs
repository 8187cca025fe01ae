//! Turns events into rows. No row depends on anything before its first event, so a projection may begin anywhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use everturn_base::{
    Event, Recorded, StoredEvent, Timestamp,
    obligation::Outcome,
    system::{DependentAdded, ReferrerAdded},
};
use everturn_contracts::{
    calls::{Call, CallEvent},
    context::ContextEvent,
    conversation::{ConversationEvent, Created, Policy},
    external,
    fork::LeftOut,
    guard::{Ruling, TextJudged},
    turns::{OpenTurns, Turn, TurnError, Wait},
    upload::FileUploaded,
    work::{self, Release, Released, StepKind, WorkEvent},
};
use everturn_descriptor::Descriptor;
use serde::{Deserialize, de::IgnoredAny};

use super::row::{Asked, Content, Judged, PersonReply, Reply, Row, Run, Said, Verdict, Waited};
use crate::markdown;

const EXCERPT_BYTES: usize = 200;
/// The prefixes of the bookkeeping types that belong to no one domain. Descriptors name the others.
const COMMON_BOOKKEEPING: [&str; 7] = [
    Created::TYPE,
    DependentAdded::TYPE,
    ReferrerAdded::TYPE,
    LeftOut::TYPE,
    FileUploaded::TYPE,
    "channel/",
    "external/",
];

/// Replies that grew too old to be posted to their channel.
const POSTS_LAPSED: &str = "channel/posts-lapsed";

const RUN: u64 = 0;
const BEGUN: u64 = 1;
/// An app's answer has no event of its own, so it shares its message's offset.
const APP_REPLY: u64 = 2;
/// The rank of a turn's end is this plus the turn's id, since one event may end several turns.
const ENDED: u64 = 3;

type Key = (u64, u64);

pub(super) struct Projection {
    /// Only events at these offsets begin a row. Later ones still correct it.
    begins: Range<u64>,
    /// Only a conversation has chat rows. An app's own stream may use the same type names for other things.
    is_conversation: bool,
    turns: OpenTurns,
    /// The rows that may still be needed: the open ones, the last run of events, and those changed since `take`.
    rows: BTreeMap<Key, Row>,
    open: BTreeSet<Key>,
    changed: BTreeSet<Key>,
    run: Option<Key>,
}

impl Projection {
    pub fn new(begins: Range<u64>, is_conversation: bool) -> Self {
        let (turns, rows, open, changed) = Default::default();
        Self { begins, is_conversation, turns, rows, open, changed, run: None }
    }

    pub fn has_open_rows(&self) -> bool {
        !self.open.is_empty()
    }

    /// Returns the offset of each reply that is streaming, with the attempt that is under way.
    pub fn streaming(&self) -> impl Iterator<Item = (u64, u32)> {
        self.open.iter().filter_map(|key| match &self.rows.get(key)?.content {
            Content::Reply(reply) => Some((key.0, reply.streaming?)),
            _ => None,
        })
    }

    /// Returns the rows that are new or have changed since the last call, in order.
    pub fn take(&mut self) -> Vec<Row> {
        let changed = std::mem::take(&mut self.changed);
        let rows = changed.iter().filter_map(|key| self.rows.get(key).cloned()).collect();
        self.rows.retain(|key, row| row.is_open || self.run == Some(*key));
        rows
    }

    /// Forgets what has changed so far, for a reader who has seen it.
    pub fn skip(&mut self) {
        self.run = None;
        self.changed.clear();
        self.rows.retain(|_, row| row.is_open);
    }

    pub fn apply(&mut self, stored: &StoredEvent) {
        let typed = Recorded::decode(stored).and_then(Result::ok).filter(|_| self.is_conversation);
        let is_told = typed.map(|recorded| self.tell(&recorded));
        if !self.begins.contains(&stored.offset) {
            return;
        }
        let is_routine = is_told.unwrap_or_else(|| self.is_conversation && is_bookkeeping(stored));
        if let Some(key) = self.run
            && let Some(Row { content: Content::Events(run), .. }) = self.rows.get_mut(&key)
            && (&run.r#type, run.is_routine) == (&stored.event_type, is_routine)
        {
            run.count += 1;
            self.changed.insert(key);
            return;
        }
        let json = stored.payload.json();
        let excerpt = json[..json.floor_char_boundary(EXCERPT_BYTES)].to_owned();
        let run = Run { r#type: stored.event_type.clone(), count: 1, excerpt, is_routine };
        self.run = Some((stored.offset, RUN));
        self.put((stored.offset, RUN), stored.time, false, Content::Events(run));
    }

    fn put(&mut self, key: Key, time: Timestamp, is_open: bool, content: Content) {
        self.rows.insert(key, Row { offset: key.0, rank: key.1, time, is_open, content });
        self.changed.insert(key);
        if is_open {
            self.open.insert(key);
        }
    }

    /// Updates the chat rows for an event, and returns whether they show all that the event means.
    fn tell(&mut self, recorded: &Recorded<ConversationEvent>) -> bool {
        let may_begin = self.begins.contains(&recorded.offset);
        if !may_begin && matches!(recorded.event, ConversationEvent::Message(_)) {
            return true;
        }
        let Ok(ended) = self.turns.advance(recorded) else { return false };
        if may_begin {
            self.begin(recorded, &ended);
        }
        let Self { rows, open, changed, turns, .. } = self;
        open.retain(|key| {
            let Some(row) = rows.get_mut(key) else { return false };
            if correct(row, recorded, turns, &ended) {
                changed.insert(*key);
            }
            row.is_open
        });
        for (id, turn) in ended.iter().filter(|(id, _)| *id != recorded.offset) {
            self.put(
                (recorded.offset, ENDED + id),
                recorded.time,
                false,
                Content::Ended { turn: bare(turn) },
            );
        }
        is_routine(&recorded.event)
    }

    fn begin(&mut self, recorded: &Recorded<ConversationEvent>, ended: &[(u64, Turn)]) {
        let Recorded { offset, time, .. } = *recorded;
        match &recorded.event {
            ConversationEvent::Message(message) => {
                let Some(turn) = find(offset, &self.turns, ended).map(bare) else { return };
                let is_open = turn.status.is_open();
                let said = Said {
                    text: message.text.clone(),
                    files: message.files.iter().map(|file| file.name.clone()).collect(),
                    policy: message.policy,
                    principal: message.principal.clone(),
                    turn,
                };
                let content = match message.result_of {
                    Some(call) => Content::Result { call: call.to_string(), message: said },
                    None => Content::Message(said),
                };
                self.put((offset, BEGUN), time, is_open, content);
                if message.policy == Policy::External {
                    let (turns, streaming) = (vec![offset.to_string()], Some(external::ATTEMPT));
                    let reply = Reply { turns, streaming, ..Reply::default() };
                    self.put((offset, APP_REPLY), time, true, Content::Reply(reply));
                }
            }
            ConversationEvent::Requested(call) => {
                let reply = Reply {
                    turns: call.turns.iter().map(u64::to_string).collect(),
                    agent: Some(call.agent.clone()),
                    model: call.models.first().map(ToString::to_string),
                    is_guarded: call.guarded,
                    ..Reply::default()
                };
                self.put((offset, BEGUN), time, true, Content::Reply(reply));
            }
            ConversationEvent::Work(WorkEvent::StepBegun(step)) if step.kind == StepKind::Model => {
                let of_run = self
                    .turns
                    .0
                    .values()
                    .filter(|open| open.code.as_ref().is_some_and(|it| it.id == step.run));
                let reply = Reply {
                    streaming: Some(work::ATTEMPT),
                    run: Some(step.run),
                    ..reply_to(of_run.map(|open| &open.turn))
                };
                self.put((offset, BEGUN), time, true, Content::Reply(reply));
            }
            ConversationEvent::Work(WorkEvent::StepBegun(step)) if let Some(wait) = Wait::of_step(step) => {
                self.put(
                    (offset, BEGUN),
                    time,
                    true,
                    Content::Wait(Waited { wait, error: None, run: step.run }),
                );
            }
            ConversationEvent::Work(WorkEvent::RunEnded(end)) if !end.text.is_empty() => {
                let reply = Reply {
                    markdown: markdown::parse(&end.text),
                    run: Some(end.run),
                    ..reply_to(ended.iter().map(|(_, turn)| turn))
                };
                self.put((offset, BEGUN), time, false, Content::Reply(reply));
            }
            ConversationEvent::Replied(reply) => {
                let reply = PersonReply {
                    text: reply.text.clone(),
                    markdown: markdown::parse(&reply.text),
                    name: reply.name.clone(),
                    files: reply.files.iter().map(|file| file.name.clone()).collect(),
                    by: reply.by.clone(),
                };
                self.put((offset, BEGUN), time, false, Content::PersonReply(reply));
            }
            ConversationEvent::HandedOff(handoff) => {
                let content = Content::Handoff { agent: handoff.agent.clone(), by: handoff.by.clone() };
                self.put((offset, BEGUN), time, false, content);
            }
            ConversationEvent::Judged(judged) => {
                self.put((offset, BEGUN), time, false, Content::Ruling(ruling(judged)))
            }
            ConversationEvent::Call(CallEvent::QuestionAsked(asked)) => {
                let asked =
                    Asked { question: asked.shown(offset), call: asked.call.to_string(), answered_by: None };
                self.put((offset, BEGUN), time, true, Content::Question(asked));
            }
            _ => {
                if let Some(call) = Call::begun_by(recorded) {
                    self.put((offset, BEGUN), time, call.is_open(), Content::Call { call: call.into() });
                }
            }
        }
    }
}

fn ruling(judged: &TextJudged) -> Judged {
    let (verdict, text, error) = match &judged.ruling {
        Ruling::Allowed => (Verdict::Allowed, None, None),
        Ruling::Rewritten { text } => (Verdict::Rewritten, Some(text), None),
        Ruling::Blocked { error, text } => {
            (Verdict::Blocked, Some(text).filter(|it| !it.is_empty()), Some(error.into()))
        }
    };
    Judged { subject: judged.subject, verdict, text: text.cloned(), error }
}

fn reply_to<'a>(turns: impl Iterator<Item = &'a Turn>) -> Reply {
    let mut reply = Reply::default();
    for turn in turns {
        reply.turns.push(turn.id.clone());
        reply.agent.clone_from(&turn.agent);
    }
    reply
}

fn bare(turn: &Turn) -> Box<Turn> {
    Box::new(Turn { text: String::new(), output: None, ..turn.clone() })
}

fn find<'a>(id: u64, open: &'a OpenTurns, ended: &'a [(u64, Turn)]) -> Option<&'a Turn> {
    let has_ended = || ended.iter().find(|(ended, _)| *ended == id).map(|(_, turn)| turn);
    open.0.get(&id).map(|open| &open.turn).or_else(has_ended)
}

/// Applies an event to an open row, and returns whether the row changed.
fn correct(
    row: &mut Row,
    recorded: &Recorded<ConversationEvent>,
    turns: &OpenTurns,
    ended: &[(u64, Turn)],
) -> bool {
    match &mut row.content {
        Content::Message(said) | Content::Result { message: said, .. } => {
            let Some(turn) = find(row.offset, turns, ended).map(bare) else { return false };
            row.is_open = turn.status.is_open();
            std::mem::replace(&mut said.turn, turn) != said.turn
        }
        Content::Reply(reply) if row.rank == APP_REPLY => {
            let Some(turn) = find(row.offset, turns, ended).filter(|turn| !turn.status.is_open()) else {
                return false;
            };
            (row.is_open, reply.streaming, reply.markdown) = (false, None, markdown::parse(&turn.text));
            true
        }
        Content::Reply(reply) => {
            match &recorded.event {
                ConversationEvent::Started(started) if started.request == row.offset => {
                    reply.streaming = Some(started.attempt);
                }
                ConversationEvent::AttemptFailed(failed) if failed.request == row.offset => {
                    (reply.streaming, reply.last_error) = (None, Some((&failed.error).into()));
                }
                ConversationEvent::Settled(settled) if settled.request == row.offset => {
                    (row.is_open, reply.streaming, reply.last_error) = (false, None, None);
                    match &settled.outcome {
                        Outcome::Succeeded(answer) => {
                            (reply.model, reply.usage) = (Some(answer.model.to_string()), answer.usage);
                            reply.markdown = markdown::parse(&answer.text);
                        }
                        Outcome::Cancelled { output } => reply.markdown = markdown::parse(output),
                        // The row for the turn's end shows the error.
                        _ => {}
                    }
                }
                ConversationEvent::Spent(spent) if reply.run.is_some() && spent.request == row.offset => {
                    (reply.model, reply.usage) = (Some(spent.model.to_string()), Some(spent.usage));
                }
                ConversationEvent::Work(WorkEvent::StepFinished(finished)) if finished.step == row.offset => {
                    (row.is_open, reply.streaming, reply.markdown) =
                        (false, None, markdown::parse(finished.said()));
                }
                ConversationEvent::Work(
                    WorkEvent::Released(Released { work: run, .. })
                    | WorkEvent::RunEnded(work::RunEnded { run, .. }),
                ) if reply.run == Some(*run) => (row.is_open, reply.streaming) = (false, None),
                _ => return false,
            }
            true
        }
        Content::Wait(waited) => {
            waited.error = match &recorded.event {
                ConversationEvent::Work(WorkEvent::StepFinished(finished)) if finished.step == row.offset => {
                    TurnError::of(&finished.outcome)
                }
                ConversationEvent::Work(WorkEvent::RunEnded(end)) if end.run == waited.run => {
                    Some(TurnError {
                        code: "cancelled".to_owned(),
                        message: "the turn ended first".to_owned(),
                    })
                }
                _ => return false,
            };
            row.is_open = false;
            true
        }
        Content::Call { call } => {
            let has_changed = call.advance(recorded);
            // A verdict or a cancellation gives a call its status before the settlement gives the reason.
            row.is_open = call.is_open() || call.ended_at.is_none();
            has_changed
        }
        Content::Question(asked) => {
            asked.answered_by = match &recorded.event {
                ConversationEvent::Call(CallEvent::QuestionClosed(closed))
                    if closed.question == row.offset =>
                {
                    closed.answer.as_ref().map(|answer| answer.turn.to_string())
                }
                ConversationEvent::Call(CallEvent::Settled(settled))
                    if asked.call.parse() == Ok(settled.request) =>
                {
                    None
                }
                _ => return false,
            };
            row.is_open = false;
            true
        }
        Content::Events(_)
        | Content::Ended { .. }
        | Content::PersonReply(_)
        | Content::Handoff { .. }
        | Content::Ruling(_) => false,
    }
}

/// Returns whether an event is only bookkeeping. Work that went wrong never is, such as a reply that did not reach its
/// channel.
fn is_bookkeeping(stored: &StoredEvent) -> bool {
    #[derive(Deserialize)]
    struct Settlement {
        outcome: Outcome<IgnoredAny>,
    }
    let has_failed = |settled: Settlement| TurnError::of(&settled.outcome).is_some();
    let own = Descriptor::all().iter().flat_map(|descriptor| descriptor.bookkeeping);
    COMMON_BOOKKEEPING.iter().chain(own).any(|start| stored.event_type.starts_with(start))
        && stored.event_type != POSTS_LAPSED
        && !stored.payload.decode().is_ok_and(has_failed)
}

fn is_routine(event: &ConversationEvent) -> bool {
    use ConversationEvent as Is;
    !matches!(
        event,
        Is::Paused(_)
            | Is::Resumed(_)
            | Is::TurnsPaused(_)
            | Is::Forked(_)
            | Is::Call(CallEvent::Overdue(_))
            | Is::Work(WorkEvent::Signal(_))
            | Is::Work(WorkEvent::Released(Released { reason: Release::Lapsed | Release::Held { .. }, .. }))
            | Is::Context(ContextEvent::Compacted(_) | ContextEvent::Restarted(_) | ContextEvent::Cleared(_))
    )
}
