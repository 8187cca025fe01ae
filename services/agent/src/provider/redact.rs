//! Makes a provider's message safe to show.

const MAX_MESSAGE_BYTES: usize = 1024;

/// Makes one bounded line. The secrets are removed first, so that the cut cannot leave a part of one.
pub(super) fn redacted_line(mut message: String, secrets: &[String]) -> String {
    for secret in secrets {
        message = redact(&message, secret);
    }
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - "…".len()));
        message.push('…');
    }
    message.trim_end().replace(char::is_control, " ")
}

fn redact(message: &str, key: &str) -> String {
    const HIDDEN: &str = "[key]";
    // Local servers are given placeholders such as `x`, which must not garble every word they are in.
    if key.len() < 8 {
        let words = message.split_inclusive(|c: char| !c.is_alphanumeric() && !key.contains(c));
        return words
            .map(|word| match word.strip_prefix(key) {
                Some(rest) if !rest.starts_with(char::is_alphanumeric) => format!("{HIDDEN}{rest}"),
                _ => word.to_owned(),
            })
            .collect();
    }
    // Some JSON encoders escape the slashes of a base64 key.
    message.replace(key, HIDDEN).replace(&key.replace('/', "\\/"), HIDDEN)
}
