//! Reads the YAML at the top of a `SKILL.md`, and checks it as the format's reference library, `skills-ref`, does.

use everturn_base::text;
use serde::{Deserialize, de::IgnoredAny};
use unicode_normalization::UnicodeNormalization;

use crate::limits;

const NAME_CHARS: usize = 64;
const DESCRIPTION_CHARS: usize = 1024;
const COMPATIBILITY_CHARS: usize = 500;
const YAML_DEPTH: usize = 8;
/// The parser's message may quote a key of any length.
const MESSAGE_CHARS: usize = 300;
const FENCE: &str = "---";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FrontMatter {
    pub name: String,
    pub description: String,
    compatibility: String,
    #[serde(rename = "license")]
    _license: IgnoredAny,
    #[serde(rename = "allowed-tools")]
    _allowed_tools: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
}

/// Returns the front matter of the `SKILL.md` in `directory`, or the reason why it is not valid.
pub(super) fn parse(file: &[u8], directory: &str) -> Result<FrontMatter, String> {
    let text = text::decode(file, "").map_err(|_| "it is not UTF-8 text, or text with a byte order mark")?;
    // The format has no anchors, and without them nothing can grow while it is parsed.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: YAML_DEPTH, max_anchors: 0, max_aliases: 0 },
        null_as_string: true,
        with_snippet: false,
    };
    let parsed: FrontMatter =
        serde_saphyr::from_str_with_options(yaml(&text)?, options).map_err(|error| {
            let message: String = error
                .render_with_formatter(&serde_saphyr::UserMessageFormatter)
                .chars()
                .take(MESSAGE_CHARS)
                .collect();
            format!("its front matter is not valid: {message}")
        })?;
    let name: String = parsed.name.trim().nfkc().collect();
    for (field, value, most) in [
        ("name", &name, NAME_CHARS),
        ("description", &parsed.description, DESCRIPTION_CHARS),
        ("compatibility", &parsed.compatibility, COMPATIBILITY_CHARS),
    ] {
        let chars = value.chars().count();
        if chars > most {
            return Err(format!("`{field}` has {chars} characters, and the limit is {most}"));
        }
        if value.trim().is_empty() && field != "compatibility" {
            return Err(format!("`{field}` is missing or empty"));
        }
    }
    check_name(&name, directory)?;
    Ok(FrontMatter { name, description: parsed.description.trim().to_owned(), ..parsed })
}

/// Returns the text up to the line that closes the front matter. It keeps the opening line, so that the parser counts
/// lines as an editor does.
fn yaml(text: &str) -> Result<&str, String> {
    let (mut end, mut is_open) = (0, false);
    for line in text.split_inclusive('\n') {
        match (line.trim_end(), is_open) {
            (FENCE, true) => return Ok(&text[..end]),
            (FENCE, false) => is_open = true,
            ("", _) | (_, true) => {}
            (_, false) => break,
        }
        end += line.len();
        if end > limits::SKILL_FRONT_MATTER_BYTES {
            return Err(format!(
                "its front matter does not end within {} bytes",
                limits::SKILL_FRONT_MATTER_BYTES
            ));
        }
    }
    Err(format!("it must begin with front matter, which is YAML between two lines of `{FENCE}`"))
}

fn check_name(name: &str, directory: &str) -> Result<(), String> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphanumeric);
    if name != name.to_lowercase() || !name.split('-').all(is_word) {
        return Err(format!(
            "the name {name:?} must be lower-case letters and digits, joined by single hyphens"
        ));
    }
    // A skill at a folder's top has no directory to be named after.
    let last = directory.rsplit('/').next().unwrap_or_default();
    if !last.is_empty() && last.nfkc().ne(name.chars()) {
        return Err(format!("the name {name:?} must be that of its directory, {last:?}"));
    }
    Ok(())
}
