//! The limits on messages that hold where the operator has set none.

use everturn_base::limits::{KIB, MIB};
use everturn_contracts::{DEFAULT, project::Limits};

const PROJECT_MESSAGES_PER_MINUTE: u32 = 30_000;
const QUEUED_MESSAGES: u32 = 100;
const CONVERSATION_MIB: u64 = 256;
const CHAT_MESSAGES_PER_MINUTE: u32 = 60;
const CHAT_QUEUED_MESSAGES: u32 = 32;
const CHAT_MIB: u64 = 32;
/// In a small installation, a conversation's chat tokens get one part in this many of the storage.
const CHAT_PARTS_OF_STORAGE: u64 = 32;
/// They get at most one part in this many of their project's `storage_mib`.
const CHAT_PARTS_OF_PROJECT: u64 = 4;
/// Each message counts this much more than its size, for the events of its turn.
pub(super) const MESSAGE_OVERHEAD_BYTES: u64 = 2 * KIB as u64;

fn bytes(mebibytes: u64) -> u64 {
    mebibytes.saturating_mul(MIB as u64)
}

/// Fills in the defaults of the limits on messages. A chat token's queue may be shorter, and in a small installation
/// or project its bytes may be fewer.
pub fn with_defaults(project: &str, set: Limits) -> Limits {
    let in_force = InForce::of(project, &set, false, u64::MAX);
    Limits {
        messages_per_minute: in_force.project_per_minute,
        queued_messages: in_force.queued_messages,
        conversation_mib: in_force.conversation_bytes.map(|bytes| bytes / MIB as u64),
        chat_messages_per_minute: set.chat_messages_per_minute.or(Some(CHAT_MESSAGES_PER_MINUTE)),
        chat_mib: set.chat_mib.or(Some(CHAT_MIB)),
        ..set
    }
}

/// The limits that apply to one caller. `None` means that there is no limit.
pub(super) struct InForce {
    pub project_per_minute: Option<u32>,
    pub queued_messages: Option<u32>,
    pub conversation_bytes: Option<u64>,
    pub chat: Option<ChatLimits>,
}

pub(super) struct ChatLimits {
    pub per_minute: u32,
    pub bytes: u64,
}

impl InForce {
    pub fn of(project: &str, set: &Limits, is_chat: bool, storage_bytes: u64) -> Self {
        // The operator's own backends are trusted, but the holder of a chat token is a stranger in every project.
        let is_guest = project != DEFAULT;
        let project_part = set.storage_mib.map_or(u64::MAX, |all| bytes(all) / CHAT_PARTS_OF_PROJECT);
        let chat_bytes = bytes(CHAT_MIB).min(project_part).min(storage_bytes / CHAT_PARTS_OF_STORAGE);
        let chat = ChatLimits {
            per_minute: set.chat_messages_per_minute.unwrap_or(CHAT_MESSAGES_PER_MINUTE),
            bytes: set.chat_mib.map_or(chat_bytes, bytes),
        };
        Self {
            project_per_minute: set.messages_per_minute.or(is_guest.then_some(PROJECT_MESSAGES_PER_MINUTE)),
            queued_messages: set
                .queued_messages
                .or(is_chat.then_some(CHAT_QUEUED_MESSAGES))
                .or(is_guest.then_some(QUEUED_MESSAGES)),
            conversation_bytes: set.conversation_mib.or(is_guest.then_some(CONVERSATION_MIB)).map(bytes),
            chat: is_chat.then_some(chat),
        }
    }

    pub fn bounds_conversation(&self) -> bool {
        self.queued_messages.is_some() || self.conversation_bytes.is_some() || self.chat.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operators_own_backends_have_no_limits_by_default() {
        let free = InForce::of(DEFAULT, &Limits::default(), false, u64::MAX);
        assert!(!free.bounds_conversation() && free.project_per_minute.is_none());
        let chat = InForce::of(DEFAULT, &Limits::default(), true, u64::MAX);
        assert!(chat.chat.is_some() && chat.queued_messages.is_some());
        let guest = InForce::of("shop", &Limits::default(), false, u64::MAX);
        assert!(guest.project_per_minute.and(guest.queued_messages).and(guest.conversation_bytes).is_some());
    }

    #[test]
    fn a_chat_token_cannot_fill_a_small_project_unless_the_operator_lets_it() {
        let chat_bytes = |set| InForce::of("shop", &set, true, u64::MAX).chat.unwrap().bytes;
        let small = Limits { storage_mib: Some(8), ..Limits::default() };
        assert_eq!(chat_bytes(small.clone()), bytes(2));
        assert_eq!(chat_bytes(Limits { chat_mib: Some(u64::MAX), ..small }), u64::MAX);
    }
}
