//! Asking another process of the installation. Nothing of it is stored.

use bytes::Bytes;
use everturn_broker::Question;
use futures::stream::BoxStream;

use crate::{
    Journal, Result,
    layout::{Space, escape},
};

impl Journal {
    /// Waits, with no time-out, for one of those who listen to `topic`. `None` if nobody does.
    pub async fn ask(&self, topic: &str, question: Vec<u8>) -> Result<Option<Bytes>> {
        Ok(self.broker().ask(self.subject_of(topic), question.into()).await?)
    }

    pub async fn listen(&self, topic: &str) -> Result<BoxStream<'static, Question>> {
        Ok(self.broker().listen(self.subject_of(topic)).await?)
    }

    pub async fn answer(&self, question: Question, answer: Vec<u8>) {
        self.broker().answer(question.reply_to, answer.into()).await;
    }

    fn subject_of(&self, topic: &str) -> String {
        self.names().subject(Space::Questions, &escape(topic))
    }
}
