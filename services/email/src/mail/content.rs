//! This module extracts what the model reads of a mail.

use everturn_channel::Attachment;
use everturn_email_contract::limits;
use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType};

use super::{html, quotes};

/// This line precedes the headers of a mail whose body was left on the server.
pub(crate) const TOO_LARGE: &[u8] = b"Everturn-Omitted: body\r\n";
const PART_HEADER: &[u8] = b"content-type";

/// Returns a mail's text and attachments. Pass `own_address` for a reply, to remove the quoted history that
/// its conversation already has.
pub(crate) fn read(raw: &[u8], own_address: Option<&str>) -> (String, Vec<Attachment>) {
    let note = |why: &str| (format!("[The body of this mail could not be read: {why}.]"), Vec::new());
    if raw.starts_with(TOO_LARGE) {
        return note(&format!("it is larger than {} MiB", limits::MAIL_BYTES >> 20));
    }
    // The parts are counted before parsing, because the parser recurses into attached mails.
    let parts = raw.windows(PART_HEADER.len()).filter(|word| word.eq_ignore_ascii_case(PART_HEADER));
    if parts.count() > limits::MAIL_PARTS {
        return note("it has too many parts");
    }
    let Some(mail) = MessageParser::new().parse(raw) else { return note("it is malformed") };
    let mut html = html::Converter::new();
    let bodies = mail.text_bodies().filter_map(|part| match &part.body {
        PartType::Text(text) => Some(text.replace("\r\n", "\n")),
        PartType::Html(markup) => Some(html.convert(markup)),
        _ => None,
    });
    let mut text = bodies.collect::<Vec<_>>().join("\n");
    if let Some(own_address) = own_address {
        text = quotes::trim(&text, own_address);
    }
    if html.is_cut || text.len() > limits::MAIL_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(limits::MAIL_TEXT_BYTES));
        text.push_str("\n[The rest of this mail was left out: it is too long.]");
    }
    (text.trim().to_owned(), mail.attachments().map(attachment).collect())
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
