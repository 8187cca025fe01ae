//! Telegram's reading of HTML.

const TAGS: [&str; 8] = ["b", "i", "u", "s", "a", "code", "pre", "blockquote"];
const ENTITIES: [(&str, char); 4] = [("&lt;", '<'), ("&gt;", '>'), ("&amp;", '&'), ("&quot;", '"')];

/// Returns the text that people read, or `None` if a tag is unknown or unbalanced, or a marker is not
/// escaped.
pub(super) fn text_of(html: &str) -> Option<String> {
    let (mut text, mut open, mut rest) = (String::new(), Vec::new(), html);
    while let Some(at) = rest.find(['<', '>', '&']) {
        text += &rest[..at];
        rest = &rest[at..];
        if let Some((entity, character)) = ENTITIES.iter().find(|(entity, _)| rest.starts_with(entity)) {
            text.push(*character);
            rest = &rest[entity.len()..];
            continue;
        }
        let (tag, after) = rest.strip_prefix('<')?.split_once('>')?;
        match tag.strip_prefix('/') {
            Some(name) if open.pop() == Some(name) => {}
            Some(_) => return None,
            None => open.push(tag.split(' ').next().filter(|name| TAGS.contains(name))?),
        }
        rest = after;
    }
    open.is_empty().then(|| text + rest)
}
