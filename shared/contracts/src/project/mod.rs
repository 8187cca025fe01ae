//! The registry of projects: one stream for each, outside all of them.

mod quotas;

use everturn_base::{
    Definition, Invalid, Recorded, Reducer, Skip, StreamId, check_id, event, events, obligation,
    obligation::{Outcome, Settled},
    system::DefinitionDeleted,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::quotas::Limits;
use crate::limits;

/// Holds the registry's streams. No project can have this name, so no route reaches them.
pub const REGISTRY: &str = "$registry";

/// One revision of a project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Project {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Limits::is_unset")]
    pub limits: Limits,
}
event!(Project = "project/revised");

impl Definition for Project {
    const KIND: &'static str = "projects";
}

impl Project {
    pub fn check(&self) -> Result<(), Invalid> {
        self.title.as_ref().map_or(Ok(()), |title| check_id("title", title))?;
        self.limits.check()
    }
}

/// Checks a project's name, which must be safe inside tokens and callback URLs.
pub fn check_name(name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_plain && (1..=limits::PROJECT_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Invalid::new(
        "project",
        format!("must be up to {} letters, digits, `_` and `-`", limits::PROJECT_NAME_BYTES),
    ))
}

pub fn stream(name: &str) -> Result<StreamId, Invalid> {
    check_name(name)?;
    StreamId::new(REGISTRY, [Project::KIND, name])
}

/// Removes the streams and secrets of a deleted project. The result counts the streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removal {}
obligation!(Removal = "project/removal" => u64);

events! {
    pub enum RegistryEvent {
        Revised(Project),
        Deleted(DefinitionDeleted),
        Removal(Removal),
        Removed(Settled<Removal>),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registration {
    #[default]
    Absent,
    /// `since` is the offset of its creation, which tells it from an earlier project of that name.
    Active {
        since: u64,
    },
    /// The project is deleted, but its data is still there and no removal is under way.
    Deleted,
    BeingRemoved,
}

impl Reducer for Registration {
    type Consumes = RegistryEvent;

    fn reduce(&mut self, recorded: &Recorded<RegistryEvent>) -> Result<(), Skip> {
        *self = match (*self, &recorded.event) {
            (Self::Absent, RegistryEvent::Revised(_)) => Self::Active { since: recorded.offset },
            (Self::Active { .. }, RegistryEvent::Deleted(_)) => Self::Deleted,
            (Self::Deleted, RegistryEvent::Removal(_)) => Self::BeingRemoved,
            (Self::BeingRemoved, RegistryEvent::Removed(settled)) => match settled.outcome {
                Outcome::Succeeded(_) => Self::Absent,
                _ => Self::Deleted,
            },
            (same, _) => same,
        };
        Ok(())
    }
}
