//! Tests third-party clients, and the transcript, against the gateway.

mod ag_ui;
mod ai_sdk;
mod cors;
mod openai;
mod shop;
mod transcript;
mod unstored;
