//! What is still to be said, in order, and the earlier messages that some of it replaces.

use std::collections::{BTreeMap, VecDeque};

use everturn_processor::Timestamp;
use serde::{Deserialize, Serialize};

use super::Posted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outgoing {
    /// Markdown: a reply, or word of a failure. It may take several parts.
    Text(String),
    /// The beginning of a reply, in one part. It comes only to a channel that records [`Writing`](super::Writing).
    Draft(String),
    /// Delete the draft: the turn ended with nothing to say.
    Retract,
    /// Show the approval with this id.
    Ask(String),
    /// Show that the approval with this id can no longer be answered.
    Close(String),
}

/// What the open [`Post`](super::Post) is to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Next<'a> {
    pub outgoing: &'a Outgoing,
    /// Which part of a text, from 0.
    pub part: usize,
    /// The reference of the draft or the question whose place it takes. Always set for `Retract` and `Close`.
    pub replaces: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub cause: u64,
    pub since: Timestamp,
    pub outgoing: Outgoing,
    /// Shared by a draft and its reply, or by a question and its close.
    pub subject: Option<String>,
    /// It is dropped unless an earlier message of its subject was shown.
    pub only_replaces: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    /// How many parts of the first item have been sent.
    part: usize,
    /// The offset of the open request, which is for the first item.
    posting: Option<u64>,
    /// References, by subject.
    shown: BTreeMap<String, String>,
}

impl Queue {
    /// An item takes the place of any of its subject that is not on its way yet.
    pub fn push(&mut self, item: Item) {
        let waiting = self.items.split_off(usize::from(self.posting.is_some()).min(self.items.len()));
        self.items.extend(
            waiting.into_iter().filter(|other| item.subject.is_none() || other.subject != item.subject),
        );
        self.items.push_back(item);
        self.skip_pointless();
    }

    pub fn next(&self) -> Option<Next<'_>> {
        let item = self.items.front()?;
        let replaces = item.subject.as_deref().and_then(|subject| self.shown(subject));
        Some(Next { outgoing: &item.outgoing, part: self.part, replaces })
    }

    pub fn shown(&self, subject: &str) -> Option<&str> {
        self.shown.get(subject).map(String::as_str)
    }

    /// The items, unless one of them is being posted.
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

    /// After a failure, the rest of a text is not sent either.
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
                subject.as_ref().and_then(|subject| self.shown.remove(subject));
                self.part += 1;
                return;
            }
            _ => {}
        }
        self.pop();
        self.skip_pointless();
    }

    pub fn drop_through(&mut self, offset: u64) {
        while self.items.front().is_some_and(|item| item.cause <= offset) {
            self.pop();
        }
        self.skip_pointless();
    }

    fn pop(&mut self) {
        self.part = 0;
        if let Some(Item { outgoing, subject: Some(subject), .. }) = self.items.pop_front()
            && !matches!(outgoing, Outgoing::Draft(_) | Outgoing::Ask(_))
        {
            self.shown.remove(&subject);
        }
    }

    fn skip_pointless(&mut self) {
        while self.items.front().is_some_and(|item| item.only_replaces)
            && self.next().is_some_and(|next| next.part == 0 && next.replaces.is_none())
        {
            self.pop();
        }
    }
}
