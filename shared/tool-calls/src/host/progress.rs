//! Records how far a running call is.

use std::convert::Infallible;

use everturn_contracts::{
    calls::{CallEvent, Progress, Progressed},
    limits,
};
use everturn_processor::Batch;
use tokio::sync::watch;

use super::{State, ToolAttempt, Tools};

/// Takes a call's reports of its progress, which the conversation's user is shown. A default one drops them.
#[derive(Clone, Debug, Default)]
pub struct Reporter(watch::Sender<Progress>);

impl Reporter {
    /// Says what the call is doing, and which part of it is done, from 0 to 1. It never waits: of the reports that come
    /// in quick succession, the latest is recorded.
    pub fn report(&self, message: &str, fraction: Option<f64>) {
        let message = message[..message.floor_char_boundary(limits::PROGRESS_BYTES)].to_owned();
        self.0.send_replace(Progress {
            message: Some(message).filter(|message| !message.is_empty()),
            fraction: fraction.filter(|fraction| !fraction.is_nan()).map(|fraction| fraction.clamp(0.0, 1.0)),
        });
    }

    /// Runs `work`, and meanwhile records the reports.
    pub async fn during<T: Tools, R>(&self, attempt: &ToolAttempt<T>, work: impl Future<Output = R>) -> R {
        let recording = record(attempt, self.0.subscribe());
        tokio::select! {
            biased;
            ended = work => ended,
            never = recording => match never {},
        }
    }
}

async fn record<T: Tools>(attempt: &ToolAttempt<T>, mut reports: watch::Receiver<Progress>) -> Infallible {
    let (call, mut calls) = (attempt.id, None);
    while reports.changed().await.is_ok() {
        let calls = calls.get_or_insert_with(|| AsRef::<State>::as_ref(&*attempt.state).calls.clone());
        while calls.open.get(&call).is_some_and(|open| !open.may_report(attempt.now())) {
            tokio::time::sleep(limits::PROGRESS_INTERVAL).await;
        }
        let event = Progressed { call, progress: reports.borrow_and_update().clone() };
        // A report that cannot be stored is no reason to fail the call.
        if let Err(failure) = attempt.own_stream().write(Batch::new().unkeyed(&event)).await {
            tracing::debug!(%failure, "a call's progress was not recorded");
        }
        calls.apply(call, attempt.now(), &CallEvent::Progressed(event));
    }
    std::future::pending().await
}
