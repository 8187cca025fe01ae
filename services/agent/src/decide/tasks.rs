//! Posts events from a conversation to its tasks, and from a task to its parent.

use everturn_contracts::{
    conversation::{Created, PrincipalSet},
    task::{self, Assigned, Withdrawn},
    trusted::TrustedContext,
};
use everturn_sdk::Effects;

use crate::{
    AgentProcessor,
    state::{Conversation, Post},
};

pub(super) fn post(state: &Conversation, effects: &mut Effects<AgentProcessor>) {
    let (here, parent) = (effects.stream(), state.tasks.own.as_ref().map(|own| &own.assigned.parent));
    for post in state.tasks.posts.iter().cloned() {
        match (post, parent) {
            (Post::Assign { call, steps, doubted, message }, _) => {
                let Ok(task) = task::stream(here, call) else { continue };
                effects.trace_under(call);
                effects.add_dependent(&task);
                effects.post_birth(&task, Created {});
                effects.post(
                    &task,
                    Assigned {
                        parent: here.clone(),
                        call,
                        depth: state.tasks.depth() + 1,
                        steps,
                        doubted,
                        knowledge: state.sources.knowledge.clone(),
                        is_private: state.privacy.owner(here).is_some(),
                    },
                );
                if let Some(principal) = message.principal.clone() {
                    effects.post(&task, PrincipalSet { principal });
                }
                // The instructions were written for the agent that talks with the user, so they stay here.
                if let timezone @ Some(_) = state.trusted.timezone.clone() {
                    effects.post(&task, TrustedContext { instructions: None, timezone });
                }
                effects.post(&task, *message);
            }
            (Post::Withdraw { call }, _) => {
                if let Ok(task) = task::stream(here, call) {
                    effects.post(&task, Withdrawn {});
                }
            }
            (Post::Begun, Some(parent)) => effects.add_referrer(parent),
            (Post::Waiting(waiting), Some(parent)) => effects.post(parent, waiting),
            (Post::Finished(finished), Some(parent)) => effects.post(parent, finished),
            (Post::Begun | Post::Waiting(_) | Post::Finished(_), None) => {}
        }
    }
}
