//! What the model reads of a mail.

use everturn_base::limits;
use everturn_channel::Attachment;
use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType, decoders::html::html_to_text};

use super::quotes;

/// Stands before the headers of a mail whose body was left on the server.
pub(crate) const TOO_LARGE: &[u8] = b"Everturn-Omitted: body\r\n";
const PART_HEADER: &[u8] = b"content-type";
/// The library ends a line only at `br` and `p`.
const BLOCKS: &[&str] = &["div", "li", "tr", "hr", "h1", "h2", "h3", "h4", "pre"];

/// `own_address` is given for a reply, whose conversation has the quoted history already.
pub(crate) fn read(raw: &[u8], own_address: Option<&str>) -> (String, Vec<Attachment>) {
    let note = |why: &str| (format!("[The body of this mail could not be read: {why}.]"), Vec::new());
    if raw.starts_with(TOO_LARGE) {
        return note(&format!("it is larger than {} MiB", limits::MAIL_BYTES >> 20));
    }
    // Counted before parsing, since mails inside mails are nested on the stack.
    let parts = raw.windows(PART_HEADER.len()).filter(|word| word.eq_ignore_ascii_case(PART_HEADER));
    if parts.count() > limits::MAIL_PARTS {
        return note("it has too many parts");
    }
    let Some(mail) = MessageParser::new().parse(raw) else { return note("it is malformed") };
    let bodies = mail.text_bodies().filter_map(|part| match &part.body {
        PartType::Text(text) => Some(text.replace("\r\n", "\n")),
        PartType::Html(html) => Some(from_html(html)),
        _ => None,
    });
    let mut text = bodies.collect::<Vec<_>>().join("\n");
    if let Some(own_address) = own_address {
        text = quotes::trim(&text, own_address);
    }
    if text.len() > limits::MAIL_TEXT_BYTES {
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

/// Quotations get the `>` that they would have in a text.
fn from_html(html: &str) -> String {
    let (mut text, mut stretch, mut depth) = (String::new(), String::new(), 0_usize);
    let mut flush = |stretch: &mut String, depth: usize| {
        for line in html_to_text(&std::mem::take(stretch)).trim().lines() {
            text.extend([if depth > 0 { "> " } else { "" }, line.trim(), "\n"]);
        }
    };
    let mut pieces = html.split('<');
    stretch.extend(pieces.next());
    for piece in pieces {
        let (tag, after) = piece.split_once('>').unwrap_or((piece, ""));
        let name = tag.split_whitespace().next().unwrap_or_default().trim_end_matches('/');
        match name.to_ascii_lowercase().as_str() {
            name @ ("blockquote" | "/blockquote") => {
                flush(&mut stretch, depth);
                depth = if name == "blockquote" { depth + 1 } else { depth.saturating_sub(1) };
                stretch += after;
            }
            name if name == "br" || BLOCKS.contains(&name.trim_start_matches('/')) => {
                if name == "br" || !stretch.trim_end().ends_with("<br>") {
                    stretch += "<br>";
                }
                stretch += after;
            }
            "/td" | "/th" => stretch.extend([" ", after]),
            _ => stretch.extend(["<", piece]),
        }
    }
    flush(&mut stretch, depth);
    text
}
