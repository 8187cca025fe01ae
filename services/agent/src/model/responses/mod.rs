//! OpenAI's Responses.

mod decode;
mod encode;

pub(super) use self::{
    decode::{Decoder, read_back},
    encode::body,
};
