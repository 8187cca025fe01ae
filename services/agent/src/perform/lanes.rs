//! The limit on concurrent calls to each provider.

use std::num::NonZeroU32;

use everturn_contracts::model::{ModelName, Provider};
use tokio::sync::{Semaphore, SemaphorePermit};

const DEFAULT_CALLS: usize = 2048;

/// Each is for one replica. A call that must wait uses up its turn's deadline, and no attempt.
#[derive(Clone, Default, clap::Args)]
pub struct CallLimits {
    /// Calls to OpenAI, or the server in its place, that may run at once [default: 2048]
    #[arg(long, env = "EVERTURN_OPENAI_MAX_CALLS")]
    pub openai_max_calls: Option<NonZeroU32>,
    /// The same for Anthropic [default: 2048]
    #[arg(long, env = "EVERTURN_ANTHROPIC_MAX_CALLS")]
    pub anthropic_max_calls: Option<NonZeroU32>,
    /// The same for Gemini [default: 2048]
    #[arg(long, env = "EVERTURN_GEMINI_MAX_CALLS")]
    pub gemini_max_calls: Option<NonZeroU32>,
}

pub(crate) struct Lanes {
    openai: Semaphore,
    anthropic: Semaphore,
    gemini: Semaphore,
}

impl Lanes {
    pub fn new(limits: &CallLimits) -> Self {
        let lane =
            |most: Option<NonZeroU32>| Semaphore::new(most.map_or(DEFAULT_CALLS, |most| most.get() as usize));
        Self {
            openai: lane(limits.openai_max_calls),
            anthropic: lane(limits.anthropic_max_calls),
            gemini: lane(limits.gemini_max_calls),
        }
    }

    pub async fn enter(&self, model: &ModelName) -> Option<SemaphorePermit<'_>> {
        let ModelName::Hosted { provider, .. } = model else { return None };
        let lane = match provider {
            Provider::OpenAi | Provider::OpenAiResponses => &self.openai,
            Provider::Anthropic => &self.anthropic,
            Provider::Gemini => &self.gemini,
        };
        lane.acquire().await.ok()
    }
}
