//! This module fetches the files of a message.

use everturn_channel::{Attachment, download};
use everturn_contracts::limits;
use everturn_http::{Method, Request, Url};
use everturn_slack_contract::{BOT_TOKEN, File};
use futures::future::join_all;

use super::Routing;
use crate::api::{Api, DEFAULT_URL};

const FILES_ORIGIN: &str = "https://files.slack.com";

pub(super) async fn fetch(attempt: &Routing, api: &Api, files: &[File]) -> Vec<Attachment> {
    if !files.is_empty() {
        attempt
            .reserve_memory((files.len().min(limits::ATTACHMENTS) * limits::CHANNEL_FILE_BYTES) as u64)
            .await;
    }
    attempt.may_act().await;
    let fetch = async |(index, file): (usize, &File)| Attachment {
        name: file.name.clone().unwrap_or_else(|| "file".to_owned()),
        media_type: file.mimetype.clone().unwrap_or_else(|| "application/octet-stream".to_owned()),
        content: match address(api, file) {
            _ if index >= limits::ATTACHMENTS => Err("the message has too many files".to_owned()),
            Some(url) => {
                let token = api.connected.credential(BOT_TOKEN).unwrap_or_default();
                download(&api.slack.client, Request::new(Method::GET, url).bearer(token)).await
            }
            None => Err("Slack does not hold it".to_owned()),
        },
    };
    let fetches: Vec<_> = files.iter().enumerate().map(fetch).collect();
    join_all(fetches).await
}

/// Returns the file's URL only if it is on Slack's file host. A person can share any URL, even one of Slack's
/// own methods, and the token must not go there.
fn address(api: &Api, file: &File) -> Option<Url> {
    let url = Url::parse(file.url_private_download.as_ref().or(file.url_private.as_ref())?).ok()?;
    let is_at = |base: &str| Url::parse(base).is_ok_and(|base| base.origin() == url.origin());
    let is_file = is_at(FILES_ORIGIN) || (api.base() != DEFAULT_URL && is_at(api.base()));
    (is_file && !file.is_external).then_some(url)
}
