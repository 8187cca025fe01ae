//! Slack keeps adding kinds of block, so a kind that is not known here gives whatever words it holds, or a note.

use serde_json::Value;

use super::{items, join, link, quote, string};
use crate::mrkdwn::escape_entities;

/// These members hold words that a person sees, in the order in which they are shown.
const WORDS: [&str; 9] =
    ["title", "subtitle", "caption", "label", "text", "body", "description", "details", "status"];
/// These members hold no words, or only ones that appear after a press.
const UNSEEN: [&str; 5] = ["confirm", "icon", "options", "option_groups", "style"];
const DEEPEST_INDENT: u64 = 8;

/// Returns a block, or any part of one, as mrkdwn. The JSON parser has bounded its depth.
pub(super) fn render(block: &Value) -> String {
    match block {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(_) | Value::Number(_) => block.to_string(),
        Value::Array(blocks) => join(blocks.iter().map(render), "\n"),
        Value::Object(_) => render_object(block),
    }
}

pub(super) fn image(image: &Value) -> String {
    let about = join([render(&image["title"]), escape_entities(string(&image["alt_text"]))], ", ");
    let about = link(&about, &image["image_url"]);
    format!("[{}]", join(["An image that you cannot see".to_owned(), about], ": "))
}

fn render_object(block: &Value) -> String {
    let field = |name: &str| escape_entities(string(&block[name]));
    let inline = || items(&block["elements"]).iter().map(render).collect::<String>();
    match string(&block["type"]) {
        "mrkdwn" => string(&block["text"]).to_owned(),
        "text" if block["style"]["code"] == true => format!("`{}`", field("text")),
        "text" if block["style"]["strike"] == true => format!("~{}~", field("text")),
        "text" | "plain_text" | "raw_text" | "markdown" => field("text"),
        "raw_number" | "raw_boolean" => render(block.get("text").unwrap_or(&block["value"])),
        "user" => format!("<@{}>", field("user_id")),
        "channel" => format!("<#{}>", field("channel_id")),
        "usergroup" => format!("<!subteam^{}>", field("usergroup_id")),
        "broadcast" => format!("<!{}>", field("range")),
        "emoji" => format!(":{}:", field("name")),
        "color" => field("value"),
        "date" => render(block.get("fallback").unwrap_or(&block["timestamp"])),
        "link" => link(&field("text"), &block["url"]),
        "rich_text_section" => inline(),
        "rich_text_preformatted" => format!("```\n{}\n```", inline()),
        "rich_text_quote" => quote(&inline()),
        "rich_text_list" => list(block),
        "table" | "data_table" => table(block),
        "image" => image(block),
        "button" => format!("[A button: {}]", link(&render(&block["text"]), &block["url"])),
        "data_visualization" => format!("[A chart: {}]", escape_entities(&block.to_string())),
        "divider" => String::new(),
        kind => match words_of(block) {
            words if !words.is_empty() || kind.is_empty() || kind == "rich_text" => words,
            _ => format!("[A part of the kind `{}` that cannot be read here.]", field("type")),
        },
    }
}

fn words_of(block: &Value) -> String {
    let is_further = |(name, member): &(&String, &Value)| {
        (member.is_object() || member.is_array())
            && !WORDS.iter().chain(&UNSEEN).any(|it| *it == name.as_str())
    };
    let further = block.as_object().into_iter().flatten().filter(is_further).map(|(_, member)| member);
    let words = join(WORDS.iter().map(|name| &block[*name]).chain(further).map(render), "\n");
    link(&words, block.get("title_url").unwrap_or(&block["url"]))
}

fn list(block: &Value) -> String {
    let indent = "    ".repeat(block["indent"].as_u64().unwrap_or(0).min(DEEPEST_INDENT) as usize);
    let first = block["offset"].as_u64().unwrap_or(0).saturating_add(1);
    let line = |(index, item): (usize, &Value)| match string(&block["style"]) {
        "ordered" => format!("{indent}{}. {}", first.saturating_add(index as u64), render(item)),
        _ => format!("{indent}• {}", render(item)),
    };
    join(items(&block["elements"]).iter().enumerate().map(line), "\n")
}

fn table(block: &Value) -> String {
    let cell = |cell: &Value| format!(" {} |", render(cell).replace('\n', " ").replace('|', "\\|"));
    let row = |row: &Value| format!("|{}", items(row).iter().map(cell).collect::<String>());
    join(std::iter::once(render(&block["caption"])).chain(items(&block["rows"]).iter().map(row)), "\n")
}
