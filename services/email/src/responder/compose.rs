//! This module composes a reply as a mail. The model's text reaches only the body, and all markup in the body
//! is generated here.

use bytes::Bytes;
use everturn_channel::markdown::{self, Dialect, Part, Style};
use everturn_contracts::conversation::File;
use everturn_email_contract::Settings;
use everturn_sdk::{Failure, Timestamp};
use mail_builder::{
    MessageBuilder,
    headers::{address::Address, raw::Raw},
};

use crate::{ReplyHeaders, mail::quotes};

pub(super) struct Reply<'a> {
    pub settings: &'a Settings,
    pub headers: &'a ReplyHeaders,
    pub token: &'a str,
    /// This is the same in every attempt to send this reply.
    pub key: &'a str,
    pub date: Timestamp,
}

/// A file with its content.
pub(super) struct Attached<'a> {
    pub file: &'a File,
    pub content: Bytes,
}

struct Text;
struct Html;

impl Reply<'_> {
    /// Returns the mail's Message-ID and the mail.
    pub fn write(&self, markdown: &str, files: &[Attached]) -> Result<(String, Vec<u8>), Failure> {
        let (text, (local, domain)) = (render(markdown, &Text), self.settings.local_and_domain());
        // An answer names this id, and so tells what its copy of this mail held before anybody wrote in it.
        let id = format!("{}.{}.{}@{domain}", self.token, self.key, quotes::fingerprint(text.lines()));
        let ReplyHeaders { from, subject, message_id, references } = self.headers;
        let own = |address: String| Address::new_address(self.settings.name.clone(), address);
        let is_marked = subject.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("re:"));
        let mut mail = MessageBuilder::new()
            .from(own(self.settings.address.clone()))
            .to(from.as_str())
            .subject(if is_marked { subject.clone() } else { format!("Re: {subject}").trim_end().to_owned() })
            .date(self.date.as_micros() / 1_000_000)
            .message_id(id.clone())
            .header("Auto-Submitted", Raw::new("auto-replied"))
            .header("X-Auto-Response-Suppress", Raw::new("All"));
        if self.settings.reply_tokens {
            mail = mail.reply_to(own(format!("{local}+{}@{domain}", self.token)));
        }
        if let Some(parent) = message_id {
            mail = mail.in_reply_to(parent.as_str());
        }
        let references: Vec<String> = references.iter().chain(message_id).cloned().collect();
        if !references.is_empty() {
            mail = mail.references(references);
        }
        let html = format!("<!DOCTYPE html>\n<html><body>{}</body></html>", render(markdown, &Html));
        for Attached { file, content } in files {
            // The library does not escape a quotation mark in a name that it has to encode.
            let name = file.name.replace(|c: char| c.is_control() || c == '"' || c == '\\', " ");
            mail = mail.attachment(media_type(file), name, &content[..]);
        }
        let written = mail.text_body(text).html_body(html).write_to_vec();
        Ok((id, written.map_err(|error| Failure::permanent("mail_unwritable", error))?))
    }
}

/// Returns a type that is safe in a header, and under which no server or client reads the content as more parts.
fn media_type(file: &File) -> &str {
    let essence = file.media_type.split(';').next().unwrap_or_default().trim();
    let is_token = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let is_container = |kind: &str| ["multipart", "message"].iter().any(|it| kind.eq_ignore_ascii_case(it));
    match essence.split_once('/') {
        Some((kind, subtype)) if is_token(kind) && is_token(subtype) && !is_container(kind) => essence,
        _ => "application/octet-stream",
    }
}

fn render(markdown: &str, dialect: &impl Dialect) -> String {
    markdown::split(markdown, dialect).into_iter().map(|part| part.markup).collect()
}

impl Dialect for Text {
    fn wrap(&self, style: &Style, inner: &str) -> String {
        match style {
            Style::Quote => format!("> {}", inner.replace('\n', "\n> ")),
            Style::Link(url) if !url.ends_with(inner) => format!("{inner} <{}>", self.escape(url, true)),
            _ => inner.to_owned(),
        }
    }

    fn escape(&self, text: &str, _: bool) -> String {
        text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
    }

    fn fits(&self, _: &Part) -> bool {
        true
    }
}

impl Dialect for Html {
    fn wrap(&self, style: &Style, inner: &str) -> String {
        let tag = match style {
            Style::Bold => "b",
            Style::Italic => "i",
            Style::Strike => "s",
            Style::Code => "code",
            Style::CodeBlock(_) => "pre",
            Style::Quote => "blockquote",
            Style::Link(url) => return format!("<a href=\"{}\">{inner}</a>", self.escape(url, true)),
        };
        format!("<{tag}>{inner}</{tag}>")
    }

    fn escape(&self, text: &str, is_code: bool) -> String {
        let text = Text.escape(text, is_code);
        let text =
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        if is_code { text } else { text.replace("  ", "&nbsp;&nbsp;").replace('\n', "<br>\n") }
    }

    fn fits(&self, _: &Part) -> bool {
        true
    }
}
