//! The queue holds the messages that are still to be sent, in order, and remembers the earlier messages that
//! they replace.

use std::collections::{BTreeMap, VecDeque};

use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};

use super::Posted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outgoing {
    /// Send this Markdown, which is a reply or the report of a failure. It may take several parts.
    Text(String),
    /// Show the beginning of a reply, in one part. Only a channel that records [`DraftStarted`](super::DraftStarted)
    /// gets this.
    Draft(String),
    /// Delete the draft, because the turn ended with nothing to say.
    Retract,
    /// Show the approval with this id.
    Ask(String),
    /// Show that the approval with this id can no longer be answered.
    Close(String),
    /// Send the link with which one person connects an account, to that person alone and never to the thread.
    /// [`read_link`](crate::read_link) reads it by this id. A channel that has no private messages sends nothing.
    Link(String),
}

/// This describes what the open [`Post`](super::Post) must do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NextPost<'a> {
    pub outgoing: &'a Outgoing,
    /// This is the index of the part of a text to send, counted from 0.
    pub part: usize,
    /// The message replaces the draft or the question with this reference. It is always set for `Retract` and
    /// `Close`.
    pub replaces: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub cause: u64,
    pub since: Timestamp,
    pub outgoing: Outgoing,
    /// A draft and its reply share a subject, and so do a question and its closing.
    pub subject: Option<String>,
    /// The item is dropped unless an earlier message of its subject was shown.
    pub only_replaces: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    /// This many parts of the first item have been sent.
    part: usize,
    /// This is the offset of the open request, which is always for the first item.
    posting: Option<u64>,
    /// This maps each subject to the reference of the message that shows it.
    shown: BTreeMap<String, String>,
}

impl Queue {
    /// Adds an item. It replaces any item of the same subject that is not being posted yet.
    pub fn push(&mut self, item: Item) {
        let waiting = self.items.split_off(usize::from(self.posting.is_some()).min(self.items.len()));
        self.items.extend(
            waiting.into_iter().filter(|other| item.subject.is_none() || other.subject != item.subject),
        );
        self.items.push_back(item);
        self.skip_unneeded();
    }

    pub fn next(&self) -> Option<NextPost<'_>> {
        let item = self.items.front()?;
        let replaces = item.subject.as_deref().and_then(|subject| self.shown(subject));
        Some(NextPost { outgoing: &item.outgoing, part: self.part, replaces })
    }

    pub fn shown(&self, subject: &str) -> Option<&str> {
        self.shown.get(subject).map(String::as_str)
    }

    /// Returns the items, or nothing while one of them is being posted.
    pub fn waiting(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|_| self.posting.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn begin(&mut self, request: u64, cause: u64) {
        self.drop_through(cause.saturating_sub(1));
        self.posting = self.items.front().filter(|item| item.cause == cause).map(|_| request);
    }

    /// Applies a post's outcome. After a failure, the remaining parts of a text are dropped too.
    pub fn settle(&mut self, request: u64, posted: Option<&Posted>) {
        if self.posting.take_if(|open| *open == request).is_none() {
            return;
        }
        let Some(Item { outgoing, subject, .. }) = self.items.front() else { return };
        match (outgoing, subject, posted) {
            (
                Outgoing::Draft(_) | Outgoing::Ask(_),
                Some(subject),
                Some(Posted { reference: Some(reference), .. }),
            ) => {
                self.shown.insert(subject.clone(), reference.clone());
            }
            (Outgoing::Text(_), _, Some(Posted { has_more: true, .. })) => {
                if let Some(subject) = subject {
                    self.shown.remove(subject);
                }
                self.part += 1;
                return;
            }
            _ => {}
        }
        self.pop();
        self.skip_unneeded();
    }

    pub fn drop_through(&mut self, offset: u64) {
        while self.items.front().is_some_and(|item| item.cause <= offset) {
            self.pop();
        }
        self.skip_unneeded();
    }

    fn pop(&mut self) {
        self.part = 0;
        if let Some(Item { outgoing, subject: Some(subject), .. }) = self.items.pop_front()
            && !matches!(outgoing, Outgoing::Draft(_) | Outgoing::Ask(_))
        {
            self.shown.remove(&subject);
        }
    }

    fn skip_unneeded(&mut self) {
        while self.items.front().is_some_and(|item| item.only_replaces)
            && self.next().is_some_and(|next| next.part == 0 && next.replaces.is_none())
        {
            self.pop();
        }
    }
}
