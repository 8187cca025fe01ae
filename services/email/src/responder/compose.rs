//! This module composes a reply as a mail. The model's text reaches only the body, and all markup in the body
//! is generated here.

use everturn_channel::markdown::{self, Dialect, Part, Style};
use everturn_email_contract::Settings;
use everturn_sdk::{Failure, Timestamp};
use mail_builder::{
    MessageBuilder,
    headers::{address::Address, raw::Raw},
};

use crate::ReplyHeaders;

pub(super) struct Reply<'a> {
    pub settings: &'a Settings,
    pub headers: &'a ReplyHeaders,
    pub token: &'a str,
    pub id: &'a str,
    pub date: Timestamp,
}

struct Text;
struct Html;

impl Reply<'_> {
    pub fn write(&self, markdown: &str) -> Result<Vec<u8>, Failure> {
        let ReplyHeaders { from, subject, message_id, references } = self.headers;
        let own = |address: String| Address::new_address(self.settings.name.clone(), address);
        let is_marked = subject.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("re:"));
        let mut mail = MessageBuilder::new()
            .from(own(self.settings.address.clone()))
            .to(from.as_str())
            .subject(if is_marked { subject.clone() } else { format!("Re: {subject}").trim_end().to_owned() })
            .date(self.date.as_micros() / 1_000_000)
            .message_id(self.id)
            .header("Auto-Submitted", Raw::new("auto-replied"))
            .header("X-Auto-Response-Suppress", Raw::new("All"));
        if self.settings.reply_tokens {
            let (local, domain) = self.settings.local_and_domain();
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
        let mail = mail.text_body(render(markdown, &Text)).html_body(html);
        mail.write_to_vec().map_err(|error| Failure::permanent("mail_unwritable", error))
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
