//! An attachment is a forwarded message, a pasted table, a link's preview or an app's alert.

use everturn_slack_contract::{File, Message};
use serde::Deserialize;
use serde_json::Value;

use super::{blocks, items, join, link, quote, string, text_and_blocks};

pub(super) fn render(attachment: &Value) -> String {
    let field = |name: &str| string(&attachment[name]).to_owned();
    let is_forward = is_forward(attachment);
    let original = &attachment["message_blocks"][0]["message"]["blocks"];
    let blocks = if original.is_array() { original } else { &attachment["blocks"] };
    let mut lines = vec![
        field("pretext"),
        if is_forward { String::new() } else { field("author_name") },
        link(&field("title"), &attachment["title_link"]),
        text_and_blocks(&field("text"), blocks),
    ];
    let pair = |it: &Value| join([string(&it["title"]).to_owned(), blocks::render(&it["value"])], ": ");
    lines.extend(items(&attachment["fields"]).iter().map(pair));
    lines.extend(items(&attachment["attachments"]).iter().map(render));
    lines.extend(items(&attachment["actions"]).iter().map(blocks::render));
    if attachment["image_url"].is_string() {
        lines.push(blocks::image(attachment));
    }
    let mut body = join(lines, "\n");
    if body.is_empty() {
        body = field("fallback");
    }
    let body = quote(&join([body, field("footer")], "\n"));
    if is_forward {
        return join([forward_heading(attachment), body], "\n");
    }
    if body.is_empty() { "[An attachment that cannot be read here.]".to_owned() } else { body }
}

/// Returns the files of the messages that this one forwards.
pub(crate) fn forwarded_files(message: &Message) -> impl Iterator<Item = File> {
    let forwards = items(&message.attachments).iter().filter(|attachment| is_forward(attachment));
    forwards.flat_map(|forward| items(&forward["files"])).filter_map(|file| File::deserialize(file).ok())
}

fn is_forward(attachment: &Value) -> bool {
    attachment["is_share"] == true || attachment["is_msg_unfurl"] == true
}

fn forward_heading(forward: &Value) -> String {
    let author = forward["author_name"].as_str().map(str::to_owned);
    let author = author.or_else(|| Some(format!("<@{}>", forward["author_id"].as_str()?)));
    let from = author.map(|author| format!(" from {author}")).unwrap_or_default();
    let place = forward["channel_id"].as_str().map(|id| format!(" in <#{id}>")).unwrap_or_default();
    format!("[A forwarded message{from}{place}:]")
}
