//! Decides whether a conversation is one person's alone. Only then may it use that person's memory and past.

use everturn_base::StreamId;
use serde::{Deserialize, Serialize};

use crate::{
    conversation::{ConversationEvent, Message, Principal, PrincipalSet},
    sources::Sources,
    task::{self, TaskEvent},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Privacy {
    first: Option<Principal>,
    is_direct: bool,
    is_fork_of_channel: bool,
    /// Somebody else has written here, may do so, or will be shown what is said here.
    has_others: bool,
}

impl Privacy {
    pub fn apply(&mut self, event: &ConversationEvent) {
        match event {
            ConversationEvent::PrincipalSet(PrincipalSet { principal })
            | ConversationEvent::Message(Message { principal: Some(principal), .. }) => self.note(principal),
            ConversationEvent::Shared(_) => self.has_others = true,
            ConversationEvent::Direct(_) => self.is_direct = true,
            ConversationEvent::Forked(forked) => {
                self.is_fork_of_channel |= forked.channel.is_some();
                // The fork of a task keeps no record of who was in the task's parent.
                self.has_others |= task::call_in(&forked.conversation).is_some();
            }
            // A task is bound to whoever asked, but its answer goes to everyone in its parent.
            ConversationEvent::Task(TaskEvent::Assigned(task)) => self.has_others |= !task.is_private,
            _ => {}
        }
    }

    fn note(&mut self, principal: &Principal) {
        self.has_others |= self.first.get_or_insert_with(|| principal.clone()) != principal;
    }

    /// Returns the one person whose conversation this is, if there is one.
    pub fn owner(&self, conversation: &StreamId) -> Option<&Principal> {
        // Others can read a channel's thread without ever writing in it.
        let may_be_read = !self.is_direct && (self.is_fork_of_channel || conversation.channel().is_some());
        self.first.as_ref().filter(|first| !self.has_others && !may_be_read && !first.is_stand_in())
    }

    /// Returns the person whose memory and past a turn with these sources may use now. Somebody else may have joined
    /// since the turn began.
    pub fn memory_owner(&self, conversation: &StreamId, sources: &Sources) -> Option<&Principal> {
        self.owner(conversation).filter(|_| sources.memory)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::conversation::{Direct, Shared};

    fn principal(user: &str) -> Principal {
        Principal { tenant: None, user: user.to_owned() }
    }

    fn says(user: &str) -> ConversationEvent {
        ConversationEvent::Message(Message { principal: Some(principal(user)), ..Message::new("hi") })
    }

    fn bound(principal: Principal) -> ConversationEvent {
        ConversationEvent::PrincipalSet(PrincipalSet { principal })
    }

    fn task(is_private: bool) -> ConversationEvent {
        let parent = ["p", "conversations", "c"];
        let task = json!({"parent": parent, "call": 1, "depth": 1, "steps": 1, "is_private": is_private});
        ConversationEvent::Task(TaskEvent::Assigned(serde_json::from_value(task).unwrap()))
    }

    fn fork_of(conversation: &str, channel: Option<&str>) -> ConversationEvent {
        let forked = json!({"conversation": conversation, "channel": channel, "turn": 1});
        ConversationEvent::Forked(serde_json::from_value(forked).unwrap())
    }

    #[test]
    fn a_conversation_has_an_owner_only_if_nobody_else_can_be_in_it() {
        let (api, thread, ann) = ("conversations/c", "conversations/slack/c", || bound(principal("ann")));
        for (path, events, has_owner) in [
            (api, vec![], false),
            (api, vec![ann(), says("ann")], true),
            (api, vec![says("ann")], true),
            (api, vec![says("ann"), says("bob")], false),
            (api, vec![ConversationEvent::Shared(Shared {}), says("ann")], false),
            (api, vec![ann(), fork_of("c", None)], true),
            (api, vec![ann(), fork_of("c", Some("slack"))], false),
            (api, vec![ann(), fork_of("task-ab-7", None)], false),
            (api, vec![task(true), ann()], true),
            (api, vec![task(false), ann()], false),
            (api, vec![bound(Principal::stand_in("acme", "id"))], false),
            (thread, vec![says("ann")], false),
            (thread, vec![ann(), says("ann")], false),
            (thread, vec![ConversationEvent::Direct(Direct {}), says("ann")], true),
            (thread, vec![ConversationEvent::Direct(Direct {}), says("ann"), says("bob")], false),
        ] {
            let mut privacy = Privacy::default();
            events.iter().for_each(|event| privacy.apply(event));
            let owner = privacy.owner(&StreamId::parse("p", path).unwrap()).cloned();
            assert_eq!(owner, has_owner.then(|| principal("ann")), "{path}: {privacy:?}");
        }
    }
}
