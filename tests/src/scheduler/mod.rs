//! Tests schedules through the real programs.

mod api;
mod command;
mod firing;

use serde_json::Value;

use crate::support::{api::Api, until};

/// Waits until a schedule's history is as wanted, and returns it oldest first.
async fn history(api: &Api, name: &str, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    until("a schedule's history", async || {
        let mut firings =
            api.get(&format!("schedules/{name}/history?limit=1000")).await["items"].as_array()?.clone();
        firings.reverse();
        is_wanted(&firings).then_some(firings)
    })
    .await
}

fn count(firings: &[Value], field: &str, value: &str) -> usize {
    firings.iter().filter(|firing| firing[field] == value).count()
}
