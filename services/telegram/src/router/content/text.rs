//! This module reads a message's text, with the formatting that changes its meaning.

use serde_json::Value;

use super::items;

/// These members of a rich message's nodes hold what people read, in this order.
const RICH_MEMBERS: [&str; 11] = [
    "label",
    "summary",
    "text",
    "alternative_text",
    "expression",
    "blocks",
    "items",
    "buttons",
    "button",
    "caption",
    "credit",
];

/// Returns the text or the caption of a message or a quotation.
pub(super) fn of(message: &Value) -> String {
    if let Some(rich) = message.get("rich_message") {
        return of_rich(rich).trim().to_owned();
    }
    let (text, entities) =
        if message["text"].is_null() { ("caption", "caption_entities") } else { ("text", "entities") };
    // A mark is sorted by its position, with those that close before those that open, and the inner one first.
    let mut marks = Vec::new();
    for (index, entity) in (0_i64..).zip(items(&message[entities])) {
        let (Some(start), Some(length), Some((open, close))) =
            (entity["offset"].as_u64(), entity["length"].as_u64(), marks_of(entity))
        else {
            continue;
        };
        marks.extend([(start, index + 1, open), (start.saturating_add(length), -index, close)]);
    }
    marks.sort();
    let (mut marks, mut marked, mut position) = (marks.into_iter().peekable(), String::new(), 0);
    for c in message[text].as_str().unwrap_or_default().chars() {
        while let Some((_, _, mark)) = marks.next_if(|(at, ..)| *at <= position) {
            marked += &mark;
        }
        marked.push(c);
        // Telegram counts positions in UTF-16.
        position += c.len_utf16() as u64;
    }
    marked.extend(marks.map(|(_, _, mark)| mark));
    marked
}

fn marks_of(entity: &Value) -> Option<(String, String)> {
    let pair = |open: &str, close: &str| (open.to_owned(), close.to_owned());
    Some(match entity["type"].as_str()? {
        "text_link" => pair("[", &format!("]({})", entity["url"].as_str()?)),
        "strikethrough" => pair("~~", "~~"),
        "pre" => pair(&format!("```{}\n", entity["language"].as_str().unwrap_or_default()), "\n```"),
        "blockquote" | "expandable_blockquote" => pair("“", "”"),
        _ => return None,
    })
}

/// Returns the words of a rich message, which is a tree of blocks and spans. The JSON parser has bounded its depth.
fn of_rich(node: &Value) -> String {
    if !node.is_object() {
        return node.as_str().map_or_else(|| items(node).map(of_rich).collect(), str::to_owned);
    }
    let row = |cells: &Value| Vec::from_iter(items(cells).map(of_rich)).join(" | ") + "\n";
    let mut words = match node["type"].as_str() {
        Some(kind @ ("photo" | "video" | "animation" | "audio" | "voice_note" | "document" | "map")) => {
            format!("[The message holds a {kind:?} block, which cannot be shown here.] ")
        }
        _ => items(&node["cells"]).map(row).collect(),
    };
    for member in RICH_MEMBERS {
        let inner = &node[member];
        words += &match member {
            "blocks" | "items" | "buttons" => {
                items(inner).map(|block| of_rich(block).trim_end().to_owned() + "\n").collect()
            }
            "label" | "summary" if !inner.is_null() => of_rich(inner) + " ",
            _ => of_rich(inner),
        };
    }
    match node["url"].as_str() {
        Some(url) => format!("[{words}]({url})"),
        None => words,
    }
}
