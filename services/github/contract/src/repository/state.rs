//! The state of a repository's stream. The gateway and the GitHub domain both use this reducer.

use everturn_base::{
    Recorded, Reducer, Skip, Timestamp, events,
    obligation::{AttemptFailed, Fault, Outcome, Settled},
    system::ReferentRemoved,
};
use serde::{Deserialize, Serialize};

use super::{Head, Import, Link, Linked, Outdated, Repository};

events! {
    pub enum TrackedEvent {
        Revised(Repository),
        Outdated(Outdated),
        FolderRemoved(ReferentRemoved),
        Link(Link),
        LinkFailed(AttemptFailed<Link>),
        Linked(Settled<Link>),
        Import(Import),
        ImportFailed(AttemptFailed<Import>),
        Imported(Settled<Import>),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tracked {
    pub declared: Option<Declared>,
    /// The link that was made for the current revision.
    pub linked: Option<Linked>,
    /// What the folder holds.
    pub head: Option<Head>,
    /// The link or import that is open. There is at most one.
    pub work: Option<Work>,
    /// Something has happened since the last request that calls for another. Any number of pushes set this one flag.
    pub is_behind: bool,
    /// Why the last attempt failed.
    pub error: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub revision: u64,
    pub revised_at: Timestamp,
    pub repository: Repository,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub request: u64,
    /// It was requested for an earlier revision.
    pub is_superseded: bool,
}

impl Reducer for Tracked {
    type Consumes = TrackedEvent;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<TrackedEvent>) -> Result<(), Skip> {
        match event {
            TrackedEvent::Revised(repository) => {
                let declared =
                    Declared { revision: *offset, revised_at: *time, repository: repository.clone() };
                (self.declared, self.linked, self.error, self.is_behind) = (Some(declared), None, None, true);
                if let Some(work) = &mut self.work {
                    work.is_superseded = true;
                }
            }
            TrackedEvent::Outdated(_) => self.is_behind = true,
            TrackedEvent::FolderRemoved(_) => (self.head, self.is_behind) = (None, true),
            TrackedEvent::Link(_) | TrackedEvent::Import(_) => {
                self.work = Some(Work { request: *offset, is_superseded: false });
                (self.error, self.is_behind) = (None, false);
            }
            TrackedEvent::LinkFailed(AttemptFailed { error, .. })
            | TrackedEvent::ImportFailed(AttemptFailed { error, .. }) => {
                if self.work.is_some_and(|work| !work.is_superseded) {
                    self.error = Some(error.clone());
                }
            }
            TrackedEvent::Linked(settled) => {
                if let Some(linked) = self.end(&settled.outcome) {
                    (self.linked, self.is_behind) = (Some(linked.clone()), true);
                }
            }
            TrackedEvent::Imported(settled) => {
                if let Some(head) = self.end(&settled.outcome) {
                    self.head = Some(head.clone());
                }
            }
        }
        Ok(())
    }
}

impl Tracked {
    /// The name of its checkpoint.
    pub const VIEW: &str = "repository";

    pub fn is_at_rest(&self) -> bool {
        self.work.is_none() && !self.is_behind
    }

    /// Ends the open work. Returns its result if it succeeded and no later revision has superseded it.
    fn end<'a, T>(&mut self, outcome: &'a Outcome<T>) -> Option<&'a T> {
        self.work.take().filter(|work| !work.is_superseded)?;
        self.error = match outcome {
            Outcome::Succeeded(_) => None,
            Outcome::Failed(fault) | Outcome::Uncertain(fault) => Some(fault.clone()),
            Outcome::Expired { last_error: Some(fault) } => Some(fault.clone()),
            Outcome::Expired { .. } => Some(Fault::new("expired", "no worker got to it in time")),
            Outcome::Cancelled { .. } => Some(Fault::new("cancelled", "it was given up")),
        };
        if let Outcome::Succeeded(output) = outcome { Some(output) } else { None }
    }
}
