//! Measures one project's turns, first alone and then beside a project that takes all it can.

mod vendors;

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_contracts::limits::CALLS_PER_STEP;
use futures::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use self::vendors::Vendors;
use super::{
    Report, Stack,
    load::{self, TURNS_A_CONVERSATION, fresh_name},
    positive,
    samples::{Samples, rounded},
    stack::{AGENT, BENCH, BROKER, GATEWAY, TOOLS},
};
use crate::client::Client;

/// The kinds of turn. The first uses the operator's model and no tool, and each other has an agent of its name.
const KINDS: [&str; 3] = ["plain", "tool", "script"];
/// The quiet project pauses between turns, so that its own load is light.
const PAUSE: Duration = Duration::from_millis(20);
/// A turn that takes longer has failed.
const TURN_TIME: Duration = Duration::from_secs(30);
const UPLOAD_BYTES: usize = 3_000_000;
/// This many callers share each of the two floods.
const FLOODERS: u32 = 8;

#[derive(clap::Args)]
pub struct Size {
    /// How long the quiet project is measured, alone and then beside the loud one
    #[arg(long, default_value_t = 30, value_parser = positive())]
    seconds: u32,
    /// The loud project's messages a second
    #[arg(long, default_value_t = 200)]
    messages: u32,
    /// Its uploads of 3 MB a second
    #[arg(long, default_value_t = 10)]
    uploads: u32,
    /// Its calls to a tool that never answers
    #[arg(long, default_value_t = 5120)]
    hanging: u32,
    /// Its scripts that never end
    #[arg(long, default_value_t = 256)]
    scripts: u32,
}

#[derive(Default)]
struct Turns {
    samples: Samples,
    failed: usize,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let vendors = Vendors::start()?;
    let http = |path: &str| json!({"kind": "http", "url": format!("{}/{path}", vendors.url)});
    let script = |source: &str| json!({"kind": "script", "source": source});
    // The loud project keeps every default limit, apart from the one that would keep it from the loopback servers.
    let limits = json!({"private_addresses": true, "messages_per_minute": 1_000_000});
    let quiet = project(stack, "quiet", limits, &vendors, 1, [http("answer"), script("return 'ok'")]).await?;
    let (limits, tools) = (json!({"private_addresses": true}), [http("hang"), script("for (;;);")]);
    let loud = project(stack, "loud", limits, &vendors, CALLS_PER_STEP, tools).await?;

    let alone = take_turns(&quiet, size.seconds, report, "the quiet project alone").await;
    ensure!(alone.iter().all(|turns| turns.failed == 0), "turns failed with no neighbour");

    let data = BASE64_STANDARD.encode(vec![0xFF; UPLOAD_BYTES]);
    let file = json!({"name": "upload", "media_type": "application/octet-stream", "data": data});
    let upload = json!({"text": "Keep this.", "attachments": [file]}).to_string();
    report.step("starting the loud project's scripts and tools");
    for (agent, calls) in [("script", size.scripts), ("tool", size.hanging)] {
        for _ in 0..calls.div_ceil(CALLS_PER_STEP as u32) {
            loud.send(message(&loud, &fresh_name()).json(&json!({"text": "Go.", "agent": agent}))).await?;
        }
    }
    let end = Instant::now() + Duration::from_secs(size.seconds.into());
    let before = stack.usage()?;
    let messages = flood(&loud, json!({"text": "Hello."}).to_string(), size.messages, end);
    let uploads = flood(&loud, upload, size.uploads, end);
    let beside = take_turns(&quiet, size.seconds, report, "beside the loud project").await;
    let after = stack.usage()?;

    for ((kind, alone), beside) in KINDS.iter().zip(alone).zip(beside) {
        let (quiet_p99, loud_p99) = (alone.samples.percentile(99), beside.samples.percentile(99));
        report.add(json!({
            "turn": kind,
            "quiet_turns": alone.samples.count(),
            "loud_turns": beside.samples.count(),
            "failed": beside.failed,
            "quiet_p50_ms": alone.samples.percentile(50),
            "loud_p50_ms": beside.samples.percentile(50),
            "quiet_p99_ms": quiet_p99,
            "loud_p99_ms": loud_p99,
            "times_quiet_p99": rounded(loud_p99 / quiet_p99),
        }));
    }
    let mut row = json!({"hanging_calls": vendors.hanging.load(Ordering::Relaxed)});
    for (name, flood) in [("messages", messages), ("uploads", uploads)] {
        let answers = flood.join_all().await.concat();
        let accepted = answers.iter().filter(|is_accepted| **is_accepted).count();
        row[format!("{name}_accepted")] = accepted.into();
        row[format!("{name}_refused")] = (answers.len() - accepted).into();
    }
    for process in [GATEWAY, AGENT, TOOLS, BROKER, BENCH] {
        row[format!("{process}_percent")] = after.percent_since(&before, |name| name == process).into();
    }
    report.add(row);
    Ok(())
}

/// Makes a project, and returns a client with a token of its own. The agents `tool` and
/// `script` each make `calls` calls of one of the tools.
async fn project(
    stack: &Stack,
    name: &str,
    limits: Value,
    vendors: &Vendors,
    calls: usize,
    tools: [Value; 2],
) -> Result<Client> {
    let root = &stack.client;
    let put = async |path: &str, body: Value| {
        root.send(root.root(Method::PUT, &format!("projects/{name}{path}")).json(&body)).await.map(drop)
    };
    put("", json!({"limits": limits})).await?;
    put("/providers/own", json!({"api": "openai", "base_url": format!("{}/v1", vendors.url)})).await?;
    for (kind, tool) in KINDS[1..].iter().zip(tools) {
        put(&format!("/tools/{kind}"), tool).await?;
        put(&format!("/agents/{kind}"), json!({"model": format!("own/{calls}"), "tools": [kind]})).await?;
    }
    let request = root.root(Method::POST, &format!("projects/{name}/tokens"));
    let issued: Value = root.json(request.json(&json!({"scope": "operate"}))).await?;
    root.with_token(issued["token"].as_str().context("the gateway issued no token")?, name)
}

fn message(client: &Client, conversation: &str) -> RequestBuilder {
    client.request(Method::POST, &format!("conversations/{conversation}/messages"))
}

/// Takes turns of each kind side by side.
async fn take_turns(client: &Client, seconds: u32, report: &Report, doing: &str) -> Vec<Turns> {
    let end = Instant::now() + Duration::from_secs(seconds.into());
    let of_kind = async |kind: &str| {
        let (mut turns, name) = (Turns::default(), fresh_name());
        for number in (0..).take_while(|number| *number == 0 || Instant::now() < end) {
            let conversation = format!("{name}-{}", number / TURNS_A_CONVERSATION);
            let turning = async { timeout(TURN_TIME, turn(client, &conversation, kind, number)).await? };
            if let Err(error) = turns.samples.time(turning).await {
                if turns.failed == 0 {
                    eprintln!("a turn of the kind {kind} failed: {error:#}");
                }
                turns.failed += 1;
            }
            sleep(PAUSE).await;
        }
        turns
    };
    tokio::join!(join_all(KINDS.map(&of_kind)), report.wait(seconds, doing)).0
}

async fn turn(client: &Client, conversation: &str, kind: &str, number: usize) -> Result<()> {
    if kind == KINDS[0] {
        return load::turn(client, conversation, number).await;
    }
    let request = message(client, conversation).query(&[("wait", true)]);
    let turn: Value = client.json(request.json(&json!({"text": "Go.", "agent": kind}))).await?;
    // The model quotes the tool's result, so a call that failed fails the turn here.
    ensure!(turn["status"] == "succeeded" && turn["text"] == "ok", "it ended as {turn}");
    Ok(())
}

/// Posts a message to one new conversation after another, at a steady rate and whatever the answers are. Each caller
/// returns whether each of its messages was accepted.
fn flood(client: &Client, body: String, per_second: u32, end: Instant) -> JoinSet<Vec<bool>> {
    let Some(period) = Duration::from_secs(FLOODERS.into()).checked_div(per_second) else {
        return JoinSet::new();
    };
    let body = Bytes::from(body);
    let caller = |number: u32| {
        let (client, body) = (client.clone(), body.clone());
        async move {
            sleep(period * number / FLOODERS).await;
            let (mut pace, mut answers) = (interval(period.max(Duration::from_micros(1))), Vec::new());
            pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
            while pace.tick().await.max(Instant::now()) < end {
                let request = message(&client, &fresh_name()).header("content-type", "application/json");
                answers.push(client.send(request.timeout(TURN_TIME).body(body.clone())).await.is_ok());
            }
            answers
        }
    };
    (0..FLOODERS).map(caller).collect()
}
