//! This module fetches the files of a message.

use std::{sync::Arc, time::Duration};

use everturn_channel::{Attachment, download, too_large};
use everturn_contracts::limits;
use everturn_http::{Body, Client, Method, Request, Response, SendError, Transport, Url, header};
use everturn_sdk::Failure;
use everturn_slack_contract::{BOT_TOKEN, File};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::{Routing, is_worth_waiting_for};
use crate::api::Api;

/// Slack redirects a download to these domains and their subdomains.
const SLACK_DOMAINS: [&str; 3] = ["slack.com", "slack-files.com", "slack-edge.com"];
const REDIRECTS: usize = 5;
const REDIRECT_TIME: Duration = Duration::from_secs(20);

pub(super) async fn fetch(attempt: &Routing, api: &Api, files: &[File]) -> Result<Vec<Attachment>, Failure> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    attempt.reserve_memory((files.len().min(limits::ATTACHMENTS) * limits::CHANNEL_FILE_BYTES) as u64).await;
    attempt.may_act().await;
    let client = Client::new(Arc::new(WithinSlack(api.clone())));
    let (wanted, surplus) = files.split_at(files.len().min(limits::ATTACHMENTS));
    let fetches: Vec<_> = wanted.iter().map(|file| fetch_one(attempt, api, &client, file)).collect();
    let too_many = |file| Ok(attachment(file, Err("the message has too many files".to_owned())));
    join_all(fetches).await.into_iter().chain(surplus.iter().map(too_many)).collect()
}

async fn fetch_one(
    attempt: &Routing,
    api: &Api,
    client: &Client,
    file: &File,
) -> Result<Attachment, Failure> {
    let file = match complete(api, file).await {
        Ok(file) => file,
        Err(failure) if is_worth_waiting_for(attempt, &failure) => return Err(failure.before_effect()),
        Err(failure) => return Ok(attachment(file, Err(failure.to_string()))),
    };
    // A person can share any URL, even one of Slack's own methods, and the token must not go there.
    let url = file.url().and_then(|url| Url::parse(url).ok());
    let content = match url.filter(|url| api.is_file_host(url) && !file.is_external) {
        None => Err("Slack does not hold it".to_owned()),
        Some(_) if file.size.is_some_and(|size| size > limits::CHANNEL_FILE_BYTES as u64) => Err(too_large()),
        Some(url) => {
            let token = api.connected.credential(BOT_TOKEN).unwrap_or_default();
            download(client, Request::new(Method::GET, url).bearer(token)).await
        }
    };
    let is_text =
        file.mimetype.as_deref().is_none_or(|kind| kind.starts_with("text/") || kind.contains("html"));
    let content = content.and_then(|bytes| match bytes.get(..14) {
        Some(start) if !is_text && start.eq_ignore_ascii_case(b"<!doctype html") => {
            Err("Slack sent its sign-in page, as it does to an app without the scope `files:read`".to_owned())
        }
        _ => Ok(bytes),
    });
    Ok(attachment(&file, content))
}

/// Returns the whole description of a file. In a Slack Connect channel, an event gives only the file's id.
async fn complete(api: &Api, file: &File) -> Result<File, Failure> {
    let (None, Some(id)) = (file.url(), &file.id) else { return Ok(file.clone()) };
    let answer = api.call("files.info", json!({"file": id})).await?;
    File::deserialize(&answer["file"]).map_err(|error| Failure::permanent("slack_refused", error))
}

fn attachment(file: &File, content: Result<bytes::Bytes, String>) -> Attachment {
    Attachment {
        name: file.name.clone().unwrap_or_else(|| "file".to_owned()),
        media_type: file.mimetype.clone().unwrap_or_else(|| "application/octet-stream".to_owned()),
        content,
    }
}

/// This transport follows redirects with the token, but only to files on Slack's own hosts.
struct WithinSlack(Api);

#[async_trait::async_trait]
impl Transport for WithinSlack {
    async fn send(&self, mut request: Request) -> Result<Response<Body>, SendError> {
        let client = &self.0.slack.client;
        for _ in 0..REDIRECTS {
            let response = client.open(request.clone(), REDIRECT_TIME).await?;
            let location = response.header(header::LOCATION).filter(|_| response.status.is_redirection());
            match location.and_then(|location| request.url.join(location).ok()) {
                Some(url) if self.may_follow(&url) => request.url = url,
                _ => return Ok(response),
            }
        }
        client.open(request, REDIRECT_TIME).await
    }
}

impl WithinSlack {
    fn may_follow(&self, url: &Url) -> bool {
        let host = format!(".{}", url.host_str().unwrap_or_default());
        let is_slacks = url.scheme() == "https"
            && url.port().is_none()
            && SLACK_DOMAINS.iter().any(|domain| host.ends_with(&format!(".{domain}")));
        // A request that Slack refuses is sent to the sign-in page, which is told where to return.
        let is_sign_in = url.query_pairs().any(|(name, _)| name == "redir");
        (is_slacks || self.0.is_file_host(url)) && !is_sign_in && !url.path().starts_with("/api/")
    }
}
