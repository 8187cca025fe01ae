//! What a conversation tells its tasks, and a task its parent.

use everturn_contracts::{
    conversation::{Created, PrincipalSet},
    task::{self, Assigned, Withdrawn},
};
use everturn_processor::Effects;

use crate::{
    Answerer,
    state::{Conversation, Post},
};

pub(super) fn post(state: &Conversation, effects: &mut Effects<Answerer>) {
    let (here, parent) = (effects.stream(), state.tasks.own.as_ref().map(|own| &own.assigned.parent));
    for post in state.tasks.posts.iter().cloned() {
        match (post, parent) {
            (Post::Assign { call, steps, doubted, message }, _) => {
                let Ok(task) = task::stream(here, call) else { continue };
                effects.add_dependent(&task);
                effects.post_birth(&task, Created {});
                effects.post(
                    &task,
                    Assigned { parent: here.clone(), call, depth: state.tasks.depth() + 1, steps, doubted },
                );
                if let Some(principal) = message.principal.clone() {
                    effects.post(&task, PrincipalSet { principal });
                }
                effects.post(&task, *message);
            }
            (Post::Withdraw { call }, _) => {
                task::stream(here, call).into_iter().for_each(|task| effects.post(&task, Withdrawn {}));
            }
            (Post::Begun, Some(parent)) => effects.add_referrer(parent),
            (Post::Waiting(waiting), Some(parent)) => effects.post(parent, waiting),
            (Post::Finished(finished), Some(parent)) => effects.post(parent, finished),
            (Post::Begun | Post::Waiting(_) | Post::Finished(_), None) => {}
        }
    }
}
