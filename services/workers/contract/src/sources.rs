//! Reads a turn's memory and skills, and keeps them the same for each of its leases.
//!
//! Both are outside the conversation and may change while a turn is parked. Code that builds a step's arguments from
//! them would then no longer fit its steps. So a turn's first lease records them, unless the last record is the same.

use everturn_agent_contract::{memory, skills};
use everturn_base::{Recorded, Reducer, Skip, event};
use everturn_contracts::{conversation::Principal, overview::Overview, sources::Sources};
use everturn_descriptor::api::Result;
use everturn_journal::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    protocol::{GrantedSkill, GrantedSources},
    tools,
};

/// The memory and the skills that a worker's turns are given from here on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SourcesRead {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    memory: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skills: Vec<GrantedSkill>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skill_instructions: Option<String>,
}
event!(SourcesRead = "work/sources-read");

#[derive(Clone, Default, Serialize, Deserialize)]
struct Latest(SourcesRead);

impl Reducer for Latest {
    type Consumes = SourcesRead;

    fn reduce(&mut self, recorded: &Recorded<SourcesRead>) -> std::result::Result<(), Skip> {
        self.0 = recorded.event.clone();
        Ok(())
    }
}

/// The sources of one turn. What the turn does not have costs no read.
pub(crate) struct TurnSources<'a> {
    stream: &'a Stream,
    sources: Sources,
    /// Whose memory the turn may use.
    owner: Option<Principal>,
}

impl<'a> TurnSources<'a> {
    pub async fn open(stream: &'a Stream, mut sources: Sources) -> Result<Self> {
        let mut owner = None;
        // The user's privacy outweighs a faithful replay.
        if sources.memory {
            owner = stream
                .view::<Overview>("overview")
                .await?
                .state
                .privacy
                .memory_owner(stream.id(), &sources)
                .cloned();
            sources.memory = owner.is_some();
        }
        Ok(Self { stream, sources, owner })
    }

    /// Returns whether the turn has a source that needs a record.
    pub fn are_recorded(&self) -> bool {
        self.sources.memory || !self.sources.skills.is_empty()
    }

    /// Reads the memory and the skills as they are now, and returns them if they differ from the last record.
    pub async fn changed(&self) -> Result<Option<SourcesRead>> {
        let (journal, project) = (self.stream.journal(), self.stream.id().project());
        let memory = match &self.owner {
            Some(owner) => memory::prompt_lines(journal, project, owner).await?,
            None => Vec::new(),
        };
        let found = skills::list(journal, project, &self.sources.skills).await?.skills;
        let skill_instructions = skills::instructions(&found);
        let show = |skill: &skills::Skill| GrantedSkill {
            name: skill.name.clone(),
            description: skill.description.clone(),
        };
        let read = SourcesRead { memory, skills: found.iter().map(show).collect(), skill_instructions };
        Ok((read != self.latest().await?).then_some(read))
    }

    async fn latest(&self) -> Result<SourcesRead> {
        Ok(self.stream.view::<Latest>("work-sources").await?.state.0.clone())
    }

    /// Returns what a lease carries. The turn's first lease must have been recorded.
    pub async fn granted(&self) -> Result<GrantedSources> {
        let SourcesRead { memory, skills, skill_instructions } =
            if self.are_recorded() { self.latest().await? } else { SourcesRead::default() };
        let memory = self.sources.memory.then_some(memory);
        Ok(GrantedSources {
            memory_note: memory.as_deref().and_then(memory::note),
            memory,
            skills,
            skill_instructions,
            tools: tools::of_sets(&self.sources.tool_sets()),
        })
    }
}
