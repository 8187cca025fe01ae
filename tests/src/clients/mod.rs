//! Tests third-party clients against the gateway.

mod ai_sdk;
mod cors;
mod openai;
mod unstored;
