//! Measures searches, filtered lists and a rebuild of the embedded index, as passages pile up.

mod corpus;
mod text;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use everturn_base::limits::MIB;
use everturn_workspace_contract::limits::WORKSPACE_BYTES;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::{
    corpus::{CONVERSATIONS_A_USER, FOLDER, MESSAGES_A_CONVERSATION},
    text::Text,
};
use super::{
    Programs, Report, Stack, positive,
    samples::{Samples, rounded},
    stack::{Setup, is_service},
    usage::{Reading, megabytes},
};
use crate::client::{Client, Page, Problem};

const SEARCH: &str = "search";
const NEW_MESSAGES: usize = 5;
const LISTED_USERS: u32 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(20 * 60);
/// The services count as settled once they use less than this share of a core, or after this many seconds.
const SETTLED_PERCENT: f64 = 10.0;
const SETTLING_SECONDS: u32 = 30;

#[derive(clap::Args)]
pub struct Size {
    /// How many passages one folder holds, and as many the conversations; it measures at each count
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000", value_parser = positive())]
    passages: Vec<u32>,
    /// The length of a passage; the default lets a million fit into one folder
    #[arg(long, default_value_t = 130, value_parser = clap::value_parser!(u32).range(100..=1200))]
    passage_bytes: u32,
    /// How many searches of each kind are timed
    #[arg(long, default_value_t = 200, value_parser = positive())]
    searches: u32,
    /// Each service's budget of memory
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(64..))]
    memory_mib: u32,
    /// How long it watches the idle service
    #[arg(long, default_value_t = 5, value_parser = positive())]
    seconds: u32,
}

pub async fn measure(programs: &Programs, size: &Size, report: &mut Report) -> Result<()> {
    ensure!(size.passages.is_sorted_by(|one, next| one < next), "--passages must rise");
    let most = WORKSPACE_BYTES / size.passage_bytes as usize;
    ensure!(
        size.passages.iter().all(|count| *count as usize <= most),
        "a folder holds only {most} passages of {} bytes; lower --passages or --passage-bytes",
        size.passage_bytes
    );
    report.step("starting a broker, the gateway and every domain");
    let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
    let index = folder.path().join(SEARCH);
    let variables = vec![
        ("EVERTURN_SEARCH_DIR", index.display().to_string()),
        ("EVERTURN_MEMORY_MIB", size.memory_mib.to_string()),
    ];
    let mut stack = Stack::start_with(programs, Setup { variables, ..Setup::default() }).await?;
    let (client, mut stored) = (&stack.client.clone(), 0);
    for (round, &count) in size.passages.iter().enumerate() {
        corpus::grow(&stack, stored..count, size.passage_bytes, report).await?;
        stored = count;
        report.step("waiting for the index");
        until("the folder to be indexed", async || is_indexed(client, count).await).await?;
        let first_word = round * (NEW_MESSAGES + 1);
        say_and_find(client, first_word).await?;
        settle(&stack).await?;

        report.step("searching and listing");
        let users = count.div_ceil(MESSAGES_A_CONVERSATION * CONVERSATIONS_A_USER);
        let in_folder = searches(client, size.searches, |_| Some(("folder", FOLDER.to_owned()))).await?;
        let in_all = searches(client, size.searches, |_| None).await?;
        let of_user = searches(client, size.searches, |it| Some(("user", corpus::user(it % users)))).await?;
        let pages = pages(client, users).await?;
        let mut new_messages = Samples::default();
        for number in 1..=NEW_MESSAGES {
            new_messages.time(say_and_find(client, first_word + number)).await?;
        }
        settle(&stack).await?;
        let before = stack.usage()?;
        report.wait(size.seconds, "watching the idle service").await;
        let idle = stack.usage()?;

        report.step("building the index again");
        let (time, own_peak, peak) = rebuild(&mut stack, &index, count).await?;
        ensure!(is_found(client, &text::unused_word(first_word)).await?, "the new index lacks a message");
        report.add(json!({
            "passages": count,
            "folder_p50_ms": in_folder.percentile(50),
            "folder_p95_ms": in_folder.percentile(95),
            "conversations_p50_ms": in_all.percentile(50),
            "conversations_p95_ms": in_all.percentile(95),
            "one_user_p50_ms": of_user.percentile(50),
            "one_user_p95_ms": of_user.percentile(95),
            "user_page_p50_ms": pages.percentile(50),
            "new_message_p50_ms": new_messages.percentile(50),
            "new_message_max_ms": new_messages.percentile(100),
            "idle_cpu_percent": idle.percent_since(&before, |name| name == SEARCH),
            "rebuild_seconds": rounded(time.as_secs_f64()),
            "rebuild_own_peak_mb": megabytes(own_peak),
            "rebuild_peak_mb": megabytes(peak),
            "budget_mb": megabytes(u64::from(size.memory_mib) * MIB as u64),
        }));
    }
    Ok(())
}

/// Waits for a condition, and takes it for false while the search service cannot answer.
async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    loop {
        match check().await {
            Ok(true) => return Ok(()),
            Err(error) if error.downcast_ref::<Problem>().is_none_or(|it| it.status != 503) => {
                return Err(error);
            }
            _ => ensure!(began.elapsed() < LONGEST_WAIT, "it gave up waiting for {what}"),
        }
        // A long wait must not load the services that it times.
        sleep(POLL_INTERVAL.max(began.elapsed() / 100)).await;
    }
}

async fn is_indexed(client: &Client, passages: u32) -> Result<bool> {
    let index: Value = client.json(client.request(Method::GET, &format!("folders/{FOLDER}/index"))).await?;
    ensure!(index["unreadable_files"] == 0, "a file was not read: {index}");
    Ok(index["current"] == true && index["passages"] == passages)
}

async fn is_found(client: &Client, word: &str) -> Result<bool> {
    let found: Page<Value> =
        client.json(client.request(Method::GET, SEARCH).query(&[("query", word)])).await?;
    Ok(found.items.iter().any(|item| item["excerpt"] == word))
}

/// Sends a message of one new word, and waits until a search finds it.
async fn say_and_find(client: &Client, number: usize) -> Result<()> {
    let word = text::unused_word(number);
    let request = client.request(Method::POST, &format!("conversations/{word}/messages"));
    client.send(request.json(&corpus::note(word.clone()))).await?;
    until("a new message to be found", async || is_found(client, &word).await).await
}

/// Waits for the work that follows a large write, such as the merging of the index's files.
async fn settle(stack: &Stack) -> Result<()> {
    for _ in 0..SETTLING_SECONDS {
        let before = stack.usage()?;
        sleep(Duration::from_secs(1)).await;
        if stack.usage()?.percent_since(&before, is_service) < SETTLED_PERCENT {
            break;
        }
    }
    Ok(())
}

/// Times searches one after another. The questions are the same at each size, and no text has their seed.
async fn searches(
    client: &Client,
    count: u32,
    filter: impl Fn(u32) -> Option<(&'static str, String)>,
) -> Result<Samples> {
    let (mut samples, mut text, mut results) = (Samples::default(), Text::new(u64::MAX), 0);
    for number in 0..count {
        let query = Vec::from_iter(filter(number).into_iter().chain([("query", text.question())]));
        let searching = async {
            results += client
                .json::<Page<Value>>(client.request(Method::GET, SEARCH).query(&query))
                .await?
                .items
                .len();
            Ok(())
        };
        samples.time(searching).await?;
    }
    ensure!(results > 0, "no search found anything");
    Ok(samples)
}

/// Times the first page of each of the latest users, whose conversations no earlier round has listed.
async fn pages(client: &Client, users: u32) -> Result<Samples> {
    let mut samples = Samples::default();
    for user in (users.saturating_sub(LISTED_USERS)..users).map(corpus::user) {
        let request = client.request(Method::GET, "conversations").query(&[("user", &user)]);
        let listing = async {
            let page: Page<Value> = client.json(request.query(&[("limit", CONVERSATIONS_A_USER)])).await?;
            ensure!(!page.items.is_empty(), "no conversation of {user} is listed");
            Ok(())
        };
        samples.time(listing).await?;
    }
    Ok(samples)
}

/// Kills the service and wipes its index. Returns the time until a new one answers, the peak of that one's own memory,
/// and its peak with the mapped files of the index and the program, which the system can take back.
async fn rebuild(stack: &mut Stack, index: &Path, passages: u32) -> Result<(Duration, u64, u64)> {
    stack.kill(SEARCH).await?;
    std::fs::remove_dir_all(index).context("the index cannot be wiped")?;
    let (began, mut own_peak) = (Instant::now(), 0);
    stack.restart(SEARCH).await?;
    let usage = || {
        let reading = Reading::take(stack.services()?.into_iter().filter(|(name, _)| *name == SEARCH))?;
        anyhow::Ok(reading.of[SEARCH])
    };
    // Linux keeps no peak of a process's own memory, so that is sampled.
    let sampling = async {
        loop {
            match usage() {
                Ok(usage) => own_peak = own_peak.max(usage.own_memory),
                Err(error) => return error,
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        built = until("the index to be built", async || is_indexed(&stack.client, passages).await) => built?,
        error = sampling => return Err(error),
    }
    Ok((began.elapsed(), own_peak, usage()?.peak_memory))
}
