//! Reads one conversation: its turns as they stream, the feeds and timelines that people are shown, and forks.

pub mod binding;
pub mod copying;
pub mod feed;
pub mod markdown;
pub mod model_request;
pub mod output;
pub mod timeline;
