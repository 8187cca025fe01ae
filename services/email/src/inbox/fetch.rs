//! This module gets a mail from a server that may refuse it, so that one such mail holds up no other.

use std::time::Duration;

use everturn_email_contract::limits;
use everturn_sdk::Failure;

use super::imap::{ListedMail, Mailbox, Section};
use crate::{
    account::Account,
    mail::content::{REFUSED, TOO_LARGE},
};

const RETRY_PAUSE: Duration = Duration::from_secs(3);

pub(super) enum Fetched {
    /// The mail, or its headers after a line that says why its body is missing.
    Mail(Vec<u8>),
    /// The server refuses even this mail's headers, though it hands over later mail.
    Refused,
    /// The server refuses this mail and has handed over no later one, so the cause may pass.
    NotNow,
}

/// Fetches a mail. `bytes` is its size, if the server has told that, and `later` is the mail that was listed after it.
pub(super) async fn fetch(
    mailbox: &mut Mailbox,
    account: &Account,
    entry: &ListedMail,
    bytes: Option<usize>,
    later: &[ListedMail],
) -> Result<Fetched, Failure> {
    for _ in 0..limits::MAIL_FETCH_ATTEMPTS {
        if let Some(mail) = whole(mailbox, account, entry, bytes).await? {
            return Ok(Fetched::Mail(mail));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    if let Some(headers) = section(mailbox, account, entry.uid, Section::Headers).await? {
        return Ok(Fetched::Mail([REFUSED, &headers].concat()));
    }
    let Some(last) = later.last() else { return Ok(Fetched::NotNow) };
    if section(mailbox, account, last.uid, Section::Headers).await?.is_none() {
        return Ok(Fetched::NotNow);
    }
    // The server may have recovered only just now.
    Ok(whole(mailbox, account, entry, bytes).await?.map_or(Fetched::Refused, Fetched::Mail))
}

/// Of a mail that is too large, only the headers are fetched, so that its sender can be told.
async fn whole(
    mailbox: &mut Mailbox,
    account: &Account,
    entry: &ListedMail,
    bytes: Option<usize>,
) -> Result<Option<Vec<u8>>, Failure> {
    let bytes = if bytes.is_some() { bytes } else { size(mailbox, account, entry.uid).await? };
    let Some(bytes) = bytes else { return Ok(None) };
    if bytes <= limits::MAIL_BYTES {
        return section(mailbox, account, entry.uid, Section::Whole).await;
    }
    let headers = section(mailbox, account, entry.uid, Section::Headers).await?;
    Ok(headers.map(|headers| [TOO_LARGE, &headers].concat()))
}

pub(super) async fn size(
    mailbox: &mut Mailbox,
    account: &Account,
    uid: u32,
) -> Result<Option<usize>, Failure> {
    let answer = mailbox.size(uid).await;
    unless_refused(mailbox, account, answer).await
}

async fn section(
    mailbox: &mut Mailbox,
    account: &Account,
    uid: u32,
    section: Section,
) -> Result<Option<Vec<u8>>, Failure> {
    let answer = mailbox.fetch(uid, section).await;
    unless_refused(mailbox, account, answer).await
}

/// Some servers, such as Dovecot, refuse a damaged mail by hanging up. The client library may report that as an empty
/// answer, so every refusal is followed by a new session.
async fn unless_refused<T>(
    mailbox: &mut Mailbox,
    account: &Account,
    answer: Result<Option<T>, Failure>,
) -> Result<Option<T>, Failure> {
    match answer {
        Ok(Some(content)) => Ok(Some(content)),
        Ok(None) | Err(_) => mailbox.reopen(account).await.map(|()| None),
    }
}
