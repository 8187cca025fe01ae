//! OpenAI's Chat Completions, and the servers that imitate it.

mod calls;
mod decode;
mod encode;

pub(super) use self::{decode::Decoder, encode::body};
