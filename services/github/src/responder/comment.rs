//! This module writes a response's comment, on the issue or in a review thread.

use everturn_sdk::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::write::{Existing, Writer};
use crate::{
    api::{Call, codes},
    comments::Comment,
    events::{Version, Written},
};

#[derive(Deserialize)]
pub(super) struct Created {
    pub id: u64,
}

impl Writer<'_> {
    pub async fn find_comment(&self) -> Result<Option<Existing>, Failure> {
        let mut found: Option<Existing> = None;
        let take = |comment: Comment| {
            let version = self.marker.version_in(comment.text());
            if comment.author().eq_ignore_ascii_case(&self.login)
                && version > found.map(|(_, version)| version)
            {
                found = version.map(|version| (comment.id, version));
            }
        };
        self.api.each_comment(self.address, self.owed.response.review_thread, take).await?;
        Ok(found)
    }

    pub async fn write_comment(&self) -> Result<Written, Failure> {
        let is_silent = self.content.version == Version::Silence;
        let Some(id) = self.owed.id else {
            if is_silent {
                return Ok(self.shown(None));
            }
            let Created { id } = self.api.json(&self.new_comment().post(self.body().await?)).await?;
            return Ok(self.shown(Some(id)));
        };
        let kind = if self.owed.response.review_thread.is_some() { "pulls" } else { "issues" };
        let comment = self.address.call(format!("/{kind}/comments/{id}"));
        let change = if is_silent { comment.delete() } else { comment.patch(self.body().await?) };
        match self.api.send(&change).await {
            Err(failure) if codes::of(&failure) != codes::NOT_FOUND => Err(failure),
            _ if is_silent => Ok(self.shown(None)),
            Err(_) => Ok(Written::Gone),
            Ok(_) => Ok(self.shown(Some(id))),
        }
    }

    fn new_comment(&self) -> Call {
        match self.owed.response.review_thread {
            Some(root) => self.address.pull_request().join(format!("/comments/{root}/replies")),
            None => self.address.call(format!("/issues/{}/comments", self.address.number)),
        }
    }

    async fn body(&self) -> Result<Value, Failure> {
        let text = self.text(self.newer_head().await?.as_deref(), |text| text.chars().count());
        Ok(json!({"body": format!("{}\n\n{text}", self.marker.line(self.content.version))}))
    }
}
