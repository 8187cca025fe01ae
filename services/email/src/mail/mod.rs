//! This module reads a mail's headers. Nothing here does I/O.

mod authentication;
pub(crate) mod content;
mod html;
pub(crate) mod quotes;
mod sender;

use std::borrow::Cow;

use everturn_email_contract::Settings;
use mail_parser::{HeaderValue, Message, MessageParser, MimeHeaders};

use crate::ReplyHeaders;

const SUBJECT_CHARS: usize = 200;
const MESSAGE_ID_BYTES: usize = 250;
/// A reply keeps this many references: the first one and the latest ones.
const REFERENCES: usize = 20;
const TOKEN_DIGITS: usize = 32;

/// The headers of a mail. The body is not parsed until the sender is admitted.
pub(crate) struct Headers<'a> {
    raw: &'a [u8],
    parsed: Message<'a>,
}

impl<'a> Headers<'a> {
    pub fn parse(raw: &'a [u8]) -> Option<Self> {
        let parsed = MessageParser::new().parse_headers(raw).filter(|parsed| !parsed.parts.is_empty())?;
        Some(Self { raw, parsed })
    }

    /// Returns the reason why this mail must never be answered, if it was sent automatically.
    pub fn automatic_reason(&self, settings: &Settings) -> Option<&'static str> {
        let from = self.sender(settings).unwrap_or_default().to_ascii_lowercase();
        let (local, domain) = from.split_once('@').unwrap_or_default();
        let (own_local, own_domain) = settings.local_and_domain();
        let untagged = local.rsplit_once('+').map_or(local, |(untagged, _)| untagged);
        let is_own = [local, untagged].iter().any(|local| local.eq_ignore_ascii_case(own_local));
        let is_report = self.parsed.is_content_type("multipart", "report");
        let has = |name| self.values(name).next().is_some();
        let precedence = |words: &[&str]| self.keywords("Precedence").any(|word| words.contains(&&*word));
        let is_from_list =
            has("List-Id") || has("List-Post") || has("List-Unsubscribe") || precedence(&["list"]);
        if is_own && domain.eq_ignore_ascii_case(own_domain) {
            Some("own_mail")
        } else if is_report
            || local == "mailer-daemon"
            || self.keywords("Return-Path").any(|path| path == "<>")
        {
            Some("bounce")
        } else if is_from_list && !self.came_through_group(settings) {
            Some("list_mail")
        } else if self.keywords("Auto-Submitted").any(|word| word != "no")
            || has("X-Autoreply")
            || has("X-Autorespond")
            || precedence(&["bulk", "junk", "auto_reply"])
        {
            Some("automatic_mail")
        } else {
            None
        }
    }

    /// Returns the headers for a reply, or the reason why the sender is refused.
    pub fn admit(&self, settings: &Settings) -> Result<ReplyHeaders, &'static str> {
        let from = self.sender(settings).ok_or("sender_unusable")?;
        if !settings.allows(&from) {
            return Err("sender_not_allowed");
        }
        if !self.is_sender_proven(settings) {
            return Err("sender_unproven");
        }
        let mut references = ids(self.parsed.references());
        let parents = ids(self.parsed.in_reply_to());
        if let Some(parent) = parents.into_iter().next().filter(|parent| !references.contains(parent)) {
            references.push(parent);
        }
        if references.len() > REFERENCES {
            references.drain(1..=references.len() - REFERENCES);
        }
        let subject = self.parsed.subject().unwrap_or_default().chars().take(SUBJECT_CHARS);
        let subject: String = subject.map(|c| if c.is_control() { ' ' } else { c }).collect();
        Ok(ReplyHeaders {
            from,
            subject: subject.trim().to_owned(),
            message_id: self.parsed.message_id().filter(|id| is_message_id(id)).map(str::to_owned),
            references,
        })
    }

    /// Returns everything in the recipients' addresses that looks like a thread's token.
    pub fn tags(&self) -> impl Iterator<Item = String> {
        let recipients = self.parsed.to().into_iter().chain(self.parsed.cc()).flat_map(|list| list.iter());
        let named = recipients.filter_map(|recipient| recipient.address().map(Cow::from));
        let tag = |address: Cow<str>| token(address.split_once('@')?.0.rsplit_once('+')?.1);
        named.chain(self.values("Delivered-To")).filter_map(tag).take(REFERENCES)
    }

    /// Returns every value of a header from the top down, including malformed ones.
    fn values(&self, name: &'static str) -> impl Iterator<Item = Cow<'a, str>> {
        self.numbered_values(name).map(|(_, value)| value)
    }

    /// Returns the same, each with its position among all the headers.
    fn numbered_values(&self, name: &'static str) -> impl Iterator<Item = (usize, Cow<'a, str>)> {
        let headers = self.parsed.headers().iter().enumerate();
        let named = headers.filter(move |(_, header)| header.name.as_str().eq_ignore_ascii_case(name));
        named.map(|(position, header)| {
            let value = self.raw.get(header.offset_start as usize..header.offset_end as usize);
            (position, String::from_utf8_lossy(value.unwrap_or_default()))
        })
    }

    /// Returns each value of a header in lower case, without comments, spaces or parameters.
    fn keywords(&self, name: &'static str) -> impl Iterator<Item = String> {
        self.values(name).map(|value| authentication::clauses(&value).swap_remove(0).concat())
    }
}

/// Returns the text as a thread's token, if it has that form.
pub(crate) fn token(text: &str) -> Option<String> {
    (text.len() == TOKEN_DIGITS && text.chars().all(|c| c.is_ascii_hexdigit()))
        .then(|| text.to_ascii_lowercase())
}

fn ids(value: &HeaderValue) -> Vec<String> {
    let listed = value.as_text_list().unwrap_or_default().iter();
    listed.filter(|id| is_message_id(id)).map(ToString::to_string).collect()
}

fn is_message_id(id: &str) -> bool {
    (1..=MESSAGE_ID_BYTES).contains(&id.len())
        && id.chars().all(|c| c.is_ascii_graphic() && !"<>".contains(c))
}
