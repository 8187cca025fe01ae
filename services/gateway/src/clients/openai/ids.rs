//! Ids that name a turn, so that any gateway finds it with no index.

use everturn_base::check_id;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::http::input::offset_id;

/// Clients allow only letters, digits, `-` and `_`, so `_` stands for the percent sign.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TurnId {
    pub conversation: String,
    pub turn: u64,
}

impl TurnId {
    pub fn with_prefix(&self, prefix: &str) -> String {
        let conversation = utf8_percent_encode(&self.conversation, ESCAPED).to_string().replace('%', "_");
        format!("{prefix}{conversation}_{}", self.turn)
    }

    pub fn response(&self) -> String {
        self.with_prefix("resp_")
    }

    pub fn item(&self, prefix: &str, index: usize) -> String {
        format!("{}_{index}", self.with_prefix(prefix))
    }

    pub fn call(&self, index: usize) -> String {
        self.item("call_", index)
    }

    pub fn of_response(id: &str) -> Option<Self> {
        Self::parse(id.strip_prefix("resp_")?)
    }

    pub fn of_call(id: &str) -> Option<Self> {
        Self::parse(id.strip_prefix("call_")?.rsplit_once('_')?.0)
    }

    pub fn of_item(id: &str) -> Option<Self> {
        Self::parse(id.strip_prefix("msg_").or(id.strip_prefix("fc_"))?.rsplit_once('_')?.0)
    }

    fn parse(text: &str) -> Option<Self> {
        let (conversation, turn) = text.rsplit_once('_')?;
        let conversation =
            percent_decode_str(&conversation.replace('_', "%")).decode_utf8().ok()?.into_owned();
        check_id("", &conversation).ok()?;
        Some(Self { conversation, turn: offset_id(turn)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_conversation_can_be_read_back_from_plain_ids() {
        for conversation in ["c", "a_b", "_5F", "100%", "é/ü 1_2"] {
            let id = TurnId { conversation: conversation.to_owned(), turn: 12 };
            assert!(id.response().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            assert_eq!(TurnId::of_response(&id.response()).as_ref(), Some(&id));
            assert_eq!(TurnId::of_call(&id.call(3)), Some(id));
        }
        for foreign in ["resp_68af", "resp__1", "resp_c_01", "resp__00_1", "resp__FF_1", "c_1"] {
            assert_eq!(TurnId::of_response(foreign), None, "{foreign}");
        }
    }
}
