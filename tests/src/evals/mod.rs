//! Datasets, drafts and evaluation runs, through the API and real services.

mod crashes;
mod datasets;
mod feedback;
mod runs;

use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::desk::{Desk, text},
    support::{program::Program, until},
};

/// A desk with the evals domain, whose model refunds the number in a message and then says what it was told.
pub struct Lab {
    pub desk: Desk,
    evals: Program,
}

impl Lab {
    pub async fn start(refund: Value) -> Self {
        let desk = Desk::open(refund).await;
        let evals = Program::spawn(&mut desk.site.command("everturn-evals"));
        desk.site.model.respond_with(|request| {
            let (asked, is_generous) =
                (request.last_user_text(), format!("{request:?}").contains("Be generous."));
            let cents = asked.split_whitespace().find_map(|word| word.parse::<u32>().ok());
            match (request.last_results().first(), cents) {
                _ if asked.contains("\"rubric\"") => {
                    Reply::text(json!({"reason": "I read it.", "pass": asked.contains("Paid")}).to_string())
                }
                _ if asked.contains("Your background call") => Reply::text("It has ended."),
                (Some(result), _) => Reply::text(format!("Told: {result}")),
                (None, Some(cents)) => {
                    Reply::call("refund", json!({"cents": cents * if is_generous { 2 } else { 1 }}))
                }
                (None, None) => Reply::text(format!("You said: {asked}")),
            }
        });
        Self { desk, evals }
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.desk.api.done(Method::POST, path, body).await
    }

    /// Runs the agent `default` on the dataset `d` to the end, and returns the run with its results.
    pub async fn evaluate(&self, mut wanted: Value) -> (Value, Vec<Value>) {
        (wanted["dataset"], wanted["agent"]) = (json!("d"), json!("default"));
        let path = format!("evaluations/{}", text(&self.post("evaluations", wanted).await["id"]));
        let run = until("the run", async || {
            Some(self.desk.api.get(&path).await).filter(|run| run["status"] != "running")
        })
        .await;
        (run, self.desk.api.get(&format!("{path}/results")).await["items"].as_array().unwrap().clone())
    }
}
