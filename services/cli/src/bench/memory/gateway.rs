//! The loads that test the gateway's memory.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

use super::{
    Stack, Tally,
    turns::{all_succeed, post, send},
};
use crate::client::Page;

const LARGE_MESSAGE_BYTES: usize = 4_000_000;
const FLOOD_SECONDS: u32 = 20;
const REPLY_BYTES: usize = 2_000_000;
/// How long the readers read nothing, once they all have the head of their response.
const STALL: Duration = Duration::from_secs(10);
/// A connection that is still open this long after its half of a request has failed.
const CLOSED_WITHIN: Duration = Duration::from_secs(40);

/// Returns a message that all requests can share, so that the caller's own memory stays small.
fn message(bytes: usize, policy: &str) -> Bytes {
    json!({"text": "x".repeat(bytes), "policy": policy}).to_string().into()
}

pub async fn messages(stack: &Stack, scale: u32) -> Result<Tally> {
    let body = message(LARGE_MESSAGE_BYTES, "queue");
    let sent = join_all((0..32 * scale).map(|number| send(&stack.client, number, &body))).await;
    Ok(all_succeed(&stack.client, sent).await)
}

/// Sends at a fixed rate, whether or not the gateway keeps up. Only the callers' number has a bound, which is below
/// the requests that one project may have in progress.
pub async fn flood(stack: &Stack, scale: u32) -> Result<Tally> {
    const MOST_CALLERS: usize = 3000;
    let (body, rate) = (message(100_000, "queue"), 200 * scale);
    let mut pace = tokio::time::interval(Duration::from_secs(1) / rate);
    let (mut callers, mut sent) = (JoinSet::new(), Vec::new());
    for number in 0..rate * FLOOD_SECONDS {
        pace.tick().await;
        if callers.len() == MOST_CALLERS {
            sent.extend(callers.join_next().await.transpose()?);
        }
        let (client, body) = (stack.client.clone(), body.clone());
        callers.spawn(async move { send(&client, number, &body).await });
    }
    sent.extend(callers.join_all().await);
    Ok(all_succeed(&stack.client, sent).await)
}

/// Each reader stalls, and must then still get the whole reply.
pub async fn readers(stack: &Stack, scale: u32) -> Result<Tally> {
    let client = &stack.client;
    let turn = send(client, 0, &message(1, "external")).await?;
    let reply = json!({"text": "x".repeat(REPLY_BYTES)});
    client.send(client.request(Method::POST, &format!("{turn}/end")).json(&reply)).await?;

    let open = |_| client.send(client.request(Method::GET, &format!("{turn}/stream")));
    let responses = join_all((0..100 * scale).map(open)).await;
    tokio::time::sleep(STALL).await;
    let read = async |response: Result<reqwest::Response>| {
        let (mut response, mut bytes) = (response?, 0);
        while let Some(chunk) = response.chunk().await? {
            bytes += chunk.len();
        }
        // The text comes once as a delta, and once in the ended turn.
        ensure!(bytes > 2 * REPLY_BYTES, "a reader got only {bytes} bytes");
        Ok(())
    };
    Ok(join_all(responses.into_iter().map(read)).await.into_iter().collect())
}

/// Pages through a search that only the oldest conversation matches.
pub async fn search(stack: &Stack, scale: u32) -> Result<Tally> {
    let client = &stack.client;
    let wanted = json!({"text": "x".repeat(LARGE_MESSAGE_BYTES) + " needle", "policy": "context"});
    client.send(post(client, 0, &wanted.to_string().into())).await?;
    let body = message(LARGE_MESSAGE_BYTES, "context");
    for number in 1..50 * scale {
        client.send(post(client, number, &body)).await?;
    }
    let (mut tally, mut found, mut cursor) = (Tally::default(), Vec::new(), None);
    loop {
        let request =
            client.request(Method::GET, "conversations?search=needle").query(&[("cursor", &cursor)]);
        let page: Page<Value> = client.json(request).await?;
        tally.requests += 1;
        found.extend(page.items.into_iter().map(|mut item| item["id"].take()));
        cursor = page.next;
        if cursor.is_none() {
            ensure!(found == ["c0"], "the search found {found:?}");
            return Ok(tally);
        }
    }
}

/// Each connection must be closed, and a request beside them must be answered.
pub async fn connections(stack: &Stack, scale: u32) -> Result<Tally> {
    let (mut waiting, mut outcomes) = (JoinSet::new(), Vec::new());
    for _ in 0..3000 * scale {
        let mut socket = TcpStream::connect(stack.address).await?;
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: bench\r\n").await?;
        waiting.spawn(async move {
            let closed = tokio::time::timeout(CLOSED_WITHIN, socket.read(&mut [0])).await.map(drop);
            closed.context("a connection was left open")
        });
    }
    outcomes.push(stack.client.send(stack.client.request(Method::GET, "conversations")).await.map(drop));
    Ok(outcomes.into_iter().chain(waiting.join_all().await).collect())
}
