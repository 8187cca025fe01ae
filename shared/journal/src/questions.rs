//! Sends questions to other processes of the installation. Neither questions nor answers are stored.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use everturn_base::{FairPool, StreamId, retry::Backoff};
use everturn_broker::Question;
use futures::StreamExt;
use serde::Deserialize;

use crate::{
    Journal, Result,
    layout::{Space, escape},
    memory,
};

/// Nobody waits longer than this for an answer, so a question that has waited this long for its turn is dropped.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Past this many of one project's questions that wait, its further ones are dropped.
const MOST_WAITING: usize = 1024;

/// The fields by which a question shows its project.
#[derive(Default, Deserialize)]
struct Asker {
    project: Option<String>,
    stream: Option<StreamId>,
}

fn project_of(question: &Question) -> String {
    let Asker { project, stream } = serde_json::from_slice(&question.payload).unwrap_or_default();
    project.or_else(|| Some(stream?.project().to_owned())).unwrap_or_default()
}

impl Journal {
    /// Waits, with no time-out, for one of those who listen to `topic`. Returns `None` if nobody does.
    pub async fn ask(&self, topic: &str, question: Vec<u8>) -> Result<Option<Bytes>> {
        let question = Bytes::from(question);
        let ask = || async { Ok(self.broker().ask(self.subject_of(topic), question.clone()).await?) };
        memory::counted(ask, |answer: &Option<Bytes>| answer.as_ref().map_or(0, Bytes::len)).await
    }

    /// Answers the questions on a topic, up to `at_once` at a time, until it is dropped. Projects take turns, if the
    /// questions are JSON objects with a `project` or a `stream`.
    pub async fn answer_questions<F: Future<Output = Vec<u8>>>(
        &self,
        topic: &str,
        at_once: usize,
        answer: impl Fn(Bytes) -> F,
    ) -> Infallible {
        let (mut retries, answer) = (Backoff::BROKER.start(), &answer);
        let pool = &FairPool::with_headroom(at_once as u64);
        loop {
            if let Ok(questions) = self.broker().listen(self.subject_of(topic)).await {
                let answering = questions.for_each_concurrent(None, |question| async move {
                    let project = project_of(&question);
                    if pool.waiting_in(&project) < MOST_WAITING
                        && let Ok(_turn) = tokio::time::timeout(LONGEST_WAIT, pool.acquire(&project, 1)).await
                    {
                        let answer = Box::pin(answer(question.payload)).await;
                        self.broker().answer(question.reply_to, answer.into()).await;
                    }
                });
                answering.await;
            }
            retries.pause().await;
        }
    }

    fn subject_of(&self, topic: &str) -> String {
        self.names().subject(Space::Questions, &escape(topic))
    }
}
