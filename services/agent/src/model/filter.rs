//! Removes thinking tags, code fences and stop texts from a reply as it streams. Such a mark may be split
//! across any deltas.

use super::Prompt;

const THINK: &str = "<think>";
const END_THINK: &str = "</think>";
const FENCE: &str = "```";
/// No line that opens a fence around JSON is longer.
const OPENING_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Filter {
    stage: Stage,
    /// A fence around the whole reply is dropped, because the reply must be JSON.
    wants_json: bool,
    stop: Vec<String>,
    /// The text that may yet turn out to be a mark.
    held: String,
    /// The bytes that were dropped, which the model wrote all the same.
    pub dropped_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Start,
    Thinking,
    /// The blank lines after thinking belong to it.
    AfterThinking,
    Plain,
    Fenced,
    Stopped,
}

impl Filter {
    pub fn new(prompt: &Prompt) -> Self {
        let stop = prompt.stop.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { wants_json: prompt.response_schema.is_some(), stop, ..Self::default() }
    }

    /// Returns whether the reply was cut at a stop text that the provider did not stop at.
    pub fn has_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    /// Returns the text that can be shown now.
    pub fn push(&mut self, delta: &str) -> String {
        self.held.push_str(delta);
        while self.advance() {}
        match self.stage {
            Stage::Plain => self.show(self.held.len()),
            Stage::Fenced => {
                self.show(self.held.trim_end_matches(|c: char| c == '`' || c.is_whitespace()).len())
            }
            Stage::Stopped => {
                self.drop_first(self.held.len());
                String::new()
            }
            Stage::Start | Stage::Thinking | Stage::AfterThinking => String::new(),
        }
    }

    /// Returns what was held back for a mark that never came.
    pub fn end(&mut self) -> String {
        let held = std::mem::take(&mut self.held);
        match self.stage {
            Stage::Start | Stage::AfterThinking | Stage::Plain => held,
            Stage::Fenced => held.trim_end().trim_end_matches('`').trim_end().to_owned(),
            Stage::Thinking | Stage::Stopped => String::new(),
        }
    }

    /// Moves past one mark at the start of the reply, and returns whether there was one.
    fn advance(&mut self) -> bool {
        let text = self.held.trim_start();
        let blank = self.held.len() - text.len();
        let (stage, consumed) = match self.stage {
            Stage::Start if text.starts_with(THINK) => (Stage::Thinking, blank + THINK.len()),
            Stage::Start if THINK.starts_with(text) && blank < OPENING_BYTES => return false,
            Stage::AfterThinking if text.is_empty() => (Stage::AfterThinking, blank),
            Stage::Start | Stage::AfterThinking => match self.opening_of(text) {
                Some(0) if self.stage == Stage::Start => (Stage::Plain, 0),
                Some(0) => (Stage::Plain, blank),
                Some(opening) => (Stage::Fenced, blank + opening),
                None => return false,
            },
            Stage::Thinking => match self.held.find(END_THINK) {
                Some(at) => (Stage::AfterThinking, at + END_THINK.len()),
                None => (Stage::Thinking, self.held.len() - overlap(&self.held, END_THINK)),
            },
            Stage::Plain | Stage::Fenced | Stage::Stopped => return false,
        };
        self.drop_first(consumed);
        std::mem::replace(&mut self.stage, stage) != stage
    }

    /// Returns the length of the line that opens a fence, 0 if there is none, and `None` if it is too early to say.
    fn opening_of(&self, text: &str) -> Option<usize> {
        let Some(rest) = text.strip_prefix(FENCE).filter(|_| self.wants_json) else {
            return (!self.wants_json || text.is_empty() || !FENCE.starts_with(text)).then_some(0);
        };
        match rest.find(|c: char| !c.is_ascii_alphabetic() && c != ' ' && c != '\r') {
            Some(at) if !["", "json"].contains(&rest[..at].trim().to_ascii_lowercase().as_str()) => Some(0),
            Some(at) => Some(FENCE.len() + at + usize::from(rest[at..].starts_with('\n'))),
            None => (rest.len() > OPENING_BYTES).then_some(0),
        }
    }

    /// Returns the first `bytes` of the held text, up to any stop text.
    fn show(&mut self, bytes: usize) -> String {
        if let Some(at) = self.stop.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.stage = Stage::Stopped;
            return self.held.drain(..at).collect();
        }
        let undecided = self.stop.iter().map(|stop| overlap(&self.held, stop)).max().unwrap_or(0);
        let rest = self.held.split_off(bytes.min(self.held.len() - undecided));
        std::mem::replace(&mut self.held, rest)
    }

    fn drop_first(&mut self, bytes: usize) {
        self.held.drain(..bytes);
        self.dropped_bytes += bytes;
    }
}

/// Returns the length of the longest end of `text` that is a beginning of `mark`.
fn overlap(text: &str, mark: &str) -> usize {
    let lengths = (1..mark.len().min(text.len() + 1)).rev();
    lengths
        .filter(|length| mark.is_char_boundary(*length))
        .find(|length| text.ends_with(&mark[..*length]))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Checks the result with the text split in two at every place, and also with one character at a time.
    fn assert_shows(prompt: &Prompt, written: &str, shown: &str) {
        let characters = Vec::from_iter(written.split_inclusive(|_| true));
        let halves = written.char_indices().map(|(at, _)| vec![&written[..at], &written[at..]]);
        for deltas in halves.chain([characters]) {
            let mut filter = Filter::new(prompt);
            let heard: String = deltas.iter().map(|delta| filter.push(delta)).collect();
            assert_eq!(heard + &filter.end(), shown, "{deltas:?}");
        }
    }

    #[test]
    fn thinking_at_the_start_is_not_shown_wherever_the_deltas_are_split() {
        for (written, shown) in [
            ("<think>hé </thi</think>\n\nThe answer. ", "The answer. "),
            ("\n<think>never closed", ""),
            ("<th", "<th"),
            (" <thing> is a tag", " <thing> is a tag"),
            ("Use <think> like </think> this.", "Use <think> like </think> this."),
            ("```json\n{}\n```", "```json\n{}\n```"),
        ] {
            assert_shows(&Prompt::default(), written, shown);
        }
    }

    #[test]
    fn a_fence_around_a_reply_that_must_be_json_is_dropped() {
        let prompt = Prompt { response_schema: Some(json!({})), ..Prompt::default() };
        for (written, shown) in [
            ("```json\n{\"a\": \"``` \"}\n```\n", "{\"a\": \"``` \"}"),
            ("<think>so</think>\n```JSON\r\n[1]\r\n```", "[1]"),
            (" ```{}```", "{}"),
            ("```python\nx\n```", "```python\nx\n```"),
            ("{} ", "{} "),
        ] {
            assert_shows(&prompt, written, shown);
        }
    }

    #[test]
    fn a_reply_ends_before_its_first_stop_text() {
        let prompt = Prompt { stop: vec!["ÉND".to_owned(), "\n\n".to_owned()], ..Prompt::default() };
        for (written, shown) in
            [("one ÉN two ÉND three", "one ÉN two "), ("a\nb\n\nc ÉND", "a\nb"), ("almost ÉN", "almost ÉN")]
        {
            assert_shows(&prompt, written, shown);
        }
    }
}
