//! This module shares a file in a thread. Slack gives an address, takes the bytes there, and is then told where the
//! file belongs. Nobody sees anything before that last step.

use std::time::Duration;

use everturn_channel::{Post, read_file};
use everturn_contracts::conversation::File;
use everturn_http::{Limits, Method, Request, Url};
use everturn_sdk::{Attempt, Failure, Timestamp};
use everturn_slack_contract::time_of;
use serde_json::{Value, json};

use super::Responder;
use crate::{
    Address,
    api::{Api, GET_UPLOAD_URL, SLACK},
};

const LIMITS: Limits = Limits { time: Duration::from_secs(2 * 60), body_bytes: 64 << 10 };

pub(super) async fn share(
    attempt: &Attempt<Responder, Post>,
    api: &Api,
    Address { channel, thread_ts }: &Address,
    file: &File,
) -> Result<(), Failure> {
    let id = upload(attempt, api, file).await.map_err(Failure::before_effect)?;
    let arguments =
        json!({"files": [{"id": id, "title": file.name}], "channel_id": channel, "thread_ts": thread_ts});
    api.call_for(attempt, "files.completeUploadExternal", arguments).await.map(drop)
}

/// Returns whether a message shares this file and is no older than `since`. Such a message can have no metadata.
pub(super) fn is_shared_by(message: &Value, file: &File, since: Timestamp) -> bool {
    let is_same =
        |it: &Value| (it["title"] == file.name || it["name"] == file.name) && it["size"] == file.blob.bytes;
    message["ts"].as_str().and_then(time_of) >= Some(since)
        && message["files"].as_array().is_some_and(|files| files.iter().any(is_same))
}

/// Sends the bytes, and returns the file's id.
async fn upload(attempt: &Attempt<Responder, Post>, api: &Api, file: &File) -> Result<Value, Failure> {
    let body = read_file(attempt, file).await?;
    let given =
        api.call_for(attempt, GET_UPLOAD_URL, json!({"filename": file.name, "length": body.len()})).await?;
    let url = given["upload_url"].as_str().and_then(|url| Url::parse(url).ok());
    let url = url.filter(|url| api.is_file_host(url));
    let url =
        url.ok_or_else(|| Failure::permanent("slack_refused", "Slack gave no usable address for a file"))?;
    let sending = async {
        let request = Request { body, ..Request::new(Method::POST, url) };
        api.slack.client.send(request.header("content-type", "application/octet-stream")?, LIMITS).await
    };
    let status = sending.await.map_err(|error| error.into_failure(&SLACK))?.status;
    if !status.is_success() {
        return Err(Failure::transient("slack_refused", format!("Slack answered a file with {status}")));
    }
    Ok(given["file_id"].clone())
}
