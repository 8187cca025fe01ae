//! Other people's clients against the gateway.

mod ai_sdk;
mod cors;
mod openai;
