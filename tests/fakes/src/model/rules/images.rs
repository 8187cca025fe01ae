//! Anthropic's limits on the size of images, which tighten once a request holds many.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Verdict, require};
use crate::model::request::{items, string};

const MANY_IMAGES: usize = 20;
const MAX_SIDE_PIXELS: u32 = 8000;
const MAX_SIDE_PIXELS_AMONG_MANY: u32 = 2000;

pub(super) fn check(body: &Value) -> Verdict {
    let mut images = Vec::new();
    for (position, message) in items(&body["messages"]).enumerate() {
        collect(&format!("messages.{position}"), message, &mut images);
    }
    let (limit, scope) = if images.len() > MANY_IMAGES {
        (MAX_SIDE_PIXELS_AMONG_MANY, " for many-image requests")
    } else {
        (MAX_SIDE_PIXELS, "")
    };
    for (path, data) in images {
        let side = BASE64_STANDARD.decode(data).ok().and_then(|bytes| longest_side(&bytes));
        require(
            side.is_none_or(|side| side <= limit),
            &format!(
                "{path}.image.source.base64.data: At least one of the image dimensions exceed max allowed size{scope}: {limit} pixels"
            ),
        )?;
    }
    Ok(())
}

fn collect<'a>(path: &str, holder: &'a Value, images: &mut Vec<(String, &'a str)>) {
    for (position, block) in items(&holder["content"]).enumerate() {
        let path = format!("{path}.content.{position}");
        match string(&block["type"]) {
            "image" => images.push((path, string(&block["source"]["data"]))),
            "tool_result" => collect(&format!("{path}.tool_result"), block, images),
            _ => {}
        }
    }
}

/// Reads the header of a PNG or a JPEG. Any other image counts as small.
fn longest_side(bytes: &[u8]) -> Option<u32> {
    let number = |at: usize, length: usize| {
        Some(bytes.get(at..at + length)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    };
    if bytes.starts_with(b"\x89PNG") {
        return Some(number(16, 4)?.max(number(20, 4)?));
    }
    bytes.starts_with(b"\xff\xd8").then_some(())?;
    let mut segment = 2;
    while !(0xffc0..=0xffc2).contains(&number(segment, 2)?) {
        segment += 2 + number(segment + 2, 2)? as usize;
    }
    Some(number(segment + 5, 2)?.max(number(segment + 7, 2)?))
}
