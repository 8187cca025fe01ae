//! This module describes what a message holds beside its text and its file.

use serde_json::Value;

use super::{items, name, one_line};

/// No model is given these, so a note only says that they are there.
const UNSHOWN: [(&str, &str); 10] = [
    ("animation", "an animation"),
    ("audio", "a recording"),
    ("game", "a game"),
    ("giveaway", "a giveaway"),
    ("giveaway_winners", "the winners of a giveaway"),
    ("paid_media", "paid media"),
    ("story", "a story"),
    ("video", "a video"),
    ("video_note", "a video"),
    ("voice", "a voice message"),
];

pub(super) fn of(message: &Value) -> impl Iterator<Item = String> {
    let unshown = UNSHOWN.iter().filter_map(|(member, what)| {
        let labels = words(message.get(member)?, &["title", "performer", "file_name"]);
        let labels = if labels.is_empty() { labels } else { format!(" ({labels})") };
        Some(format!("[The message holds {what}{labels}, which cannot be shown here.]"))
    });
    let members = message.as_object().into_iter().flatten();
    let described = members.filter_map(|(member, value)| describe(message, member, value));
    unshown.chain(described.map(|note| format!("[{note}]")))
}

fn describe(message: &Value, member: &str, value: &Value) -> Option<String> {
    let place = |at: &Value| format!("latitude {}, longitude {}", at["latitude"], at["longitude"]);
    Some(match member {
        "sticker" => format!("A sticker: {}", value["emoji"].as_str().unwrap_or("it cannot be shown here.")),
        "dice" => format!("A throw of {}: {}", words(value, &["emoji"]), value["value"]),
        "contact" => format!("A contact: {}, {}", name(value), words(value, &["phone_number"])),
        "venue" => {
            format!("A place: {}, at {}", words(value, &["title", "address"]), place(&value["location"]))
        }
        // A venue is also given as a location.
        "location" if message["venue"].is_null() => {
            let kind =
                if value["live_period"].is_null() { "A location" } else { "The start of a live location" };
            format!("{kind}: {}", place(value))
        }
        "poll" => {
            let option =
                |option: &Value| format!("{} (votes: {})", words(option, &["text"]), option["voter_count"]);
            format!(
                "A poll: {} Options: {}",
                words(value, &["question", "description"]),
                list(items(&value["options"]), option)
            )
        }
        "checklist" => {
            let is_done = |task: &Value| task["completion_date"].as_u64().is_some_and(|date| date > 0);
            let task = |task: &Value| words(task, &["text"]) + if is_done(task) { " (done)" } else { "" };
            format!("A checklist, {}: {}", words(value, &["title"]), list(items(&value["tasks"]), task))
        }
        "invoice" => format!(
            "An invoice: {}, for {} in the smallest unit of {}",
            words(value, &["title", "description"]),
            value["total_amount"],
            words(value, &["currency"])
        ),
        "reply_markup" => {
            let buttons = items(&value["inline_keyboard"]).flat_map(items);
            format!("Buttons: {}", list(buttons, |button| words(button, &["text", "url"])))
        }
        // A preview may be of an address that the text does not have.
        "link_preview_options" if value["is_disabled"] != true => {
            let is_new = |url: &&str| !message["text"].as_str().unwrap_or_default().contains(url);
            format!("A preview of {}", one_line(value["url"].as_str().filter(is_new)?))
        }
        _ => return None,
    })
}

/// Joins those of an object's members that it has.
fn words(object: &Value, members: &[&str]) -> String {
    one_line(&Vec::from_iter(members.iter().filter_map(|member| object[member].as_str())).join(", "))
}

fn list<'a>(all: impl Iterator<Item = &'a Value>, describe: impl Fn(&Value) -> String) -> String {
    Vec::from_iter(all.map(describe)).join("; ")
}
