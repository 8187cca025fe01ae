//! The loads that fall on the agent and the tools domain.

use std::{convert::Infallible, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Host;
use everturn_contracts::turns::{Status, Turn};
use everturn_fleet::FleetReport;
use everturn_service::BrokerSettings;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Tally, turns};
use crate::bench::{Stack, load, model::TOOL};

const RESULT_BYTES: usize = 15 << 20;
const RESULTS_A_TURN: u32 = 32;
const PHOTO_BYTES: usize = 3_000_000;
/// A backup of 500 MB has this many conversations, each with one message of [`TEXT_BYTES`].
const CONVERSATIONS: u32 = 1250;
const TEXT_BYTES: usize = 400_000;
const SENDERS: usize = 8;
const READING_TIME: Duration = Duration::from_secs(60 * 60);
const ASK_EVERY: Duration = Duration::from_secs(10);

pub async fn results(stack: &Stack, scale: u32) -> Result<Tally> {
    let listener = everturn_service::listen(([127, 0, 0, 1], 0).into())?;
    let tool = json!({"kind": "http", "url": format!("http://{}/", listener.local_addr()?)});
    let filler = Bytes::from(vec![b'x'; RESULT_BYTES]);
    // Each result begins differently, because equal ones would be stored only once.
    let answer = async move || {
        let pieces = [format!("{TOOL} {} ", load::fresh_name()).into(), filler];
        let length = pieces.iter().map(Bytes::len).sum::<usize>().to_string();
        ([("content-length", length)], Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>))))
    };
    let serving = axum::serve(listener, Router::new().route("/", post(answer)).into_make_service());
    let _server = Host::system().spawn(async { drop(serving.await) });
    let client = &stack.client;
    client.send(client.request(Method::PUT, &format!("tools/{TOOL}")).json(&tool)).await?;
    client.send(client.request(Method::PUT, "agents/default").json(&json!({"tools": [TOOL]}))).await?;
    stack.model.tally().calls = RESULTS_A_TURN;

    let turns = 2 * scale;
    let tally = all_at_once(stack, turns, &json!({"text": "Fetch every part."})).await?;
    let calls = (turns * RESULTS_A_TURN) as usize;
    let lost = calls.saturating_sub(stack.model.tally().results);
    Ok(Tally { requests: tally.requests + calls, failed: tally.failed + lost })
}

pub async fn photos(stack: &Stack, scale: u32) -> Result<Tally> {
    let mut photo = vec![0xff, 0xd8, 0xff];
    photo.resize(PHOTO_BYTES, 7);
    let file =
        json!({"name": "photo.jpg", "media_type": "image/jpeg", "data": BASE64_STANDARD.encode(photo)});
    all_at_once(stack, 120 * scale, &json!({"text": "What is this?", "attachments": [file]})).await
}

/// Sends a message to each of many conversations. The model answers none until all are sent.
async fn all_at_once(stack: &Stack, turns: u32, message: &Value) -> Result<Tally> {
    let (paused, body) = (stack.model.pause.write().await, Bytes::from(message.to_string()));
    let sending = stream::iter(0..turns).map(|number| turns::send(&stack.client, number, &body));
    let sent = sending.buffered(SENDERS).collect().await;
    drop(paused);
    Ok(turns::all_succeed(&stack.client, sent).await)
}

pub async fn back_up_conversations(stack: &Stack, scale: u32, file: &Path) -> Result<()> {
    let body = Bytes::from(json!({"text": "x".repeat(TEXT_BYTES)}).to_string());
    let turns = stream::iter(0..CONVERSATIONS * scale).map(async |number| {
        let turn: Turn =
            stack.client.json(turns::post(&stack.client, number, &body).query(&[("wait", true)])).await?;
        ensure!(turn.status == Status::Succeeded, "a turn ended as {:?}: {:?}", turn.status, turn.error);
        Ok(())
    });
    turns.buffer_unordered(SENDERS).try_collect::<()>().await?;
    let journal = BrokerSettings::at(stack.broker.url()).open_existing(&Host::system()).await?;
    journal.back_up(tokio::fs::File::create(file).await?).await?;
    Ok(())
}

/// Waits until every domain has read what was restored, and then takes a turn in a restored conversation.
pub async fn after_restore(stack: &Stack) -> Result<Tally> {
    let domains = stack.services()?.len() - 1;
    let is_done = |report: FleetReport| {
        let mut partitions = report.domains.iter().flat_map(|domain| &domain.partitions);
        report.domains.len() == domains && partitions.all(|it| it.owner.is_some() && it.lag == 0)
    };
    // The report reads the commits that it counts, so it is slow, and may time out, while there are many.
    let reading = async {
        while !stack.client.json(stack.client.root(Method::GET, "fleet")).await.is_ok_and(is_done) {
            tokio::time::sleep(ASK_EVERY).await;
        }
    };
    tokio::time::timeout(READING_TIME, reading)
        .await
        .context("the domains did not read what was restored")?;
    let failed = load::turn(&stack.client, "c0", 0).await.is_err();
    Ok(Tally { requests: 1, failed: failed.into() })
}
