//! This module extracts what the model reads of a mail.

use everturn_channel::Attachment;
use everturn_email_contract::limits;
use mail_parser::{Address, Message, MessageParser, MessagePart, MimeHeaders, PartType};

use super::{
    html,
    quotes::{self, Answered},
};

/// One of these lines precedes the headers of a mail whose body was left on the server.
pub(crate) const TOO_LARGE: &[u8] = b"Everturn-Omitted: body\r\n";
pub(crate) const REFUSED: &[u8] = b"Everturn-Omitted: refused body\r\n";
const PART_HEADER: &[u8] = b"content-type";

/// Returns a mail's text and attachments. Pass `answered` for a reply, to remove the quoted history that
/// its conversation already has.
pub(crate) fn read(raw: &[u8], answered: Option<Answered>) -> (String, Vec<Attachment>) {
    let note = |why: &str| (format!("[The body of this mail could not be read: {why}.]"), Vec::new());
    if raw.starts_with(TOO_LARGE) {
        return note(&format!("it is larger than {} MiB", limits::MAIL_BYTES >> 20));
    }
    if raw.starts_with(REFUSED) {
        return note("the mail server refused to hand it over");
    }
    let mut reader =
        Reader { html: html::Converter::new(), parts: 0, text: String::new(), files: Vec::new() };
    let mail = match reader.parse(raw) {
        Ok(mail) => mail,
        Err(why) => return note(why),
    };
    let body = reader.body(&mail);
    reader.text = match answered {
        Some(answered) => quotes::trim(&body, answered),
        None => body,
    };
    reader.take_attachments(&mail, 0);
    let Reader { html, mut text, files, .. } = reader;
    if html.is_cut || text.len() > limits::MAIL_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(limits::MAIL_TEXT_BYTES));
        text.push_str("\n[The rest of this mail was left out: it is too long.]");
    }
    (text.trim().to_owned(), files)
}

/// Reads a mail and the mails that are attached to it, which share its limits.
struct Reader {
    html: html::Converter,
    parts: usize,
    text: String,
    files: Vec<Attachment>,
}

impl Reader {
    fn parse<'a>(&mut self, raw: &'a [u8]) -> Result<Message<'a>, &'static str> {
        // The parts are counted before parsing, because the parser recurses into attached mails.
        self.parts +=
            raw.windows(PART_HEADER.len()).filter(|word| word.eq_ignore_ascii_case(PART_HEADER)).count();
        if self.parts > limits::MAIL_PARTS {
            return Err("it has too many parts");
        }
        MessageParser::new().parse(raw).ok_or("it is malformed")
    }

    fn body(&mut self, mail: &Message) -> String {
        let bodies = mail.text_bodies().filter_map(|part| match &part.body {
            PartType::Text(text) => Some(text.replace("\r\n", "\n")),
            PartType::Html(markup) => Some(self.html.convert(markup)),
            _ => None,
        });
        bodies.collect::<Vec<_>>().join("\n")
    }

    fn take_attachments(&mut self, mail: &Message, depth: usize) {
        for part in mail.attachments() {
            // Many clients give a saved mail no type of its own.
            let is_saved_mail =
                part.attachment_name().is_some_and(|name| name.to_ascii_lowercase().ends_with(".eml"));
            let outcome = match part.message() {
                None if !is_saved_mail => {
                    self.files.push(attachment(part));
                    continue;
                }
                _ if depth == limits::MAIL_NESTING => Err("it is nested too deep"),
                Some(attached) => {
                    self.take_mail(attached, depth + 1);
                    continue;
                }
                None => self.parse(part.contents()).map(|attached| self.take_mail(&attached, depth + 1)),
            };
            if let Err(why) = outcome {
                self.text += &format!("\n\n[An attached mail could not be read: {why}.]");
            }
        }
    }

    fn take_mail(&mut self, mail: &Message, depth: usize) {
        self.text += "\n\n[An attached mail begins. Nobody has checked who wrote it.]\n";
        for (name, value) in [
            ("From", mail.from().map(addresses)),
            ("To", mail.to().map(addresses)),
            ("Cc", mail.cc().map(addresses)),
            ("Date", mail.date().map(mail_parser::DateTime::to_rfc822)),
            ("Subject", mail.subject().map(str::to_owned)),
        ] {
            self.text.extend(value.map(|value| format!("{name}: {value}\n")));
        }
        let body = self.body(mail);
        self.text += &format!("\n{}", body.trim());
        self.take_attachments(mail, depth);
        self.text += "\n[The attached mail ends.]";
    }
}

fn addresses(list: &Address) -> String {
    let named = list.iter().map(|it| match (it.name(), it.address()) {
        (Some(name), Some(address)) => format!("{name} <{address}>"),
        (name, address) => name.or(address).unwrap_or_default().to_owned(),
    });
    named.collect::<Vec<_>>().join(", ")
}

fn attachment(part: &MessagePart) -> Attachment {
    let is_token = |text: &str| text.len() < 100 && text.chars().all(|c| c.is_ascii_graphic());
    let stated = part.content_type().and_then(|kind| Some(format!("{}/{}", kind.ctype(), kind.subtype()?)));
    let implied = if part.is_text() { "text/plain" } else { "application/octet-stream" };
    Attachment {
        name: part.attachment_name().unwrap_or("file").to_owned(),
        media_type: stated.filter(|kind| is_token(kind)).unwrap_or_else(|| implied.to_owned()),
        content: Ok(part.contents().to_vec().into()),
    }
}
