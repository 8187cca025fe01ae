//! Stores passages quickly: in large files of one folder, and in conversations of one commit each.

use std::ops::Range;

use anyhow::{Result, ensure};
use everturn_base::{Author, Host, limits::MIB};
use everturn_contracts::{
    DEFAULT,
    conversation::{self, Created, Message, Policy, Principal, PrincipalSet},
};
use everturn_journal::{Append, Journal, NewEvent, Outcome};
use everturn_service::BrokerSettings;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;

use super::text::Text;
use crate::{
    bench::{Report, Stack, stack::GATEWAY},
    client::Client,
};

pub const FOLDER: &str = "library";
pub const MESSAGES_A_CONVERSATION: u32 = 100;
pub const CONVERSATIONS_A_USER: u32 = 20;
const FILE_BYTES: u32 = 2 * MIB as u32;
const WRITERS: usize = 8;

pub fn user(number: u32) -> String {
    format!("user-{number}")
}

/// A message that the agent does not answer.
pub fn note(text: String) -> Message {
    Message { policy: Policy::Context, ..Message::new(text) }
}

/// Adds the passages with these numbers to the folder, and as many to the conversations.
pub async fn grow(stack: &Stack, numbers: Range<u32>, passage_bytes: u32, report: &Report) -> Result<()> {
    let parts = |size: u32| {
        let end = numbers.end;
        numbers.clone().step_by(size as usize).map(move |first| first..end.min(first + size))
    };
    let bar = report.step_of(2 * (numbers.end - numbers.start), format!("growing to {}", numbers.end));
    for part in parts(FILE_BYTES / passage_bytes) {
        put_file(&stack.client, part.clone(), passage_bytes as usize).await?;
        bar.inc(part.len() as u64);
    }
    let journal = BrokerSettings::at(stack.broker.url()).open_existing(&Host::system()).await?;
    let converse = async |part: Range<u32>| {
        let count = part.len() as u64;
        put_conversation(&journal, part, passage_bytes as usize).await.inspect(|()| bar.inc(count))
    };
    stream::iter(parts(MESSAGES_A_CONVERSATION)).map(converse).buffer_unordered(WRITERS).try_collect().await
}

/// Each passage has a heading, because the service would otherwise cut longer ones.
async fn put_file(client: &Client, numbers: Range<u32>, passage_bytes: usize) -> Result<()> {
    let (mut text, path) =
        (Text::new(numbers.start.into()), format!("folders/{FOLDER}/files/{}.md", numbers.start));
    let file = String::from_iter(numbers.map(|_| {
        let heading = format!("# {}\n", text.word());
        format!("{heading}{}\n", text.passage(passage_bytes - heading.len() - 1))
    }));
    client.send(client.request(Method::PUT, &path).body(file)).await.map(drop)
}

async fn put_conversation(journal: &Journal, numbers: Range<u32>, passage_bytes: usize) -> Result<()> {
    let (first, mut text) = (numbers.start, Text::new((1 << 32) | u64::from(numbers.start)));
    let principal =
        Principal { tenant: None, user: user(first / MESSAGES_A_CONVERSATION / CONVERSATIONS_A_USER) };
    // These events would not count if a client had written them.
    let gateway = Author::Service(GATEWAY.to_owned());
    let mut events = vec![
        NewEvent::birth(gateway.clone(), &Created {})?,
        NewEvent::new(gateway, &PrincipalSet { principal })?,
    ];
    for _ in numbers {
        events.push(NewEvent::new(Author::Client, &note(text.passage(passage_bytes)))?);
    }
    let stream = journal.stream(&conversation::stream(DEFAULT, &format!("c{first}"))?);
    let outcome = stream.append(Append::of(events)).await?;
    ensure!(matches!(outcome, Outcome::Committed(_)), "a conversation was not stored: {outcome:?}");
    Ok(())
}
