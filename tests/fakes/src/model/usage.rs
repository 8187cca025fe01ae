//! The tokens of one reply, and how each vendor reports them.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// The whole prompt, including what was read from the cache and written to it.
    pub input: usize,
    pub cached: usize,
    /// The tokens that were written to the cache, which Gemini does not report.
    pub cache_written: usize,
    /// The input that hosted tools caused, on top of `input`: Anthropic's later passes over the
    /// prompt, and Gemini's tool-use prompt. It is paid for, but it is not the prompt's size.
    pub hosted_input: usize,
    /// All that the model wrote, including its reasoning.
    pub output: usize,
    pub reasoning: usize,
}

impl Tokens {
    fn total(self) -> usize {
        self.input + self.hosted_input + self.output
    }

    pub(super) fn in_chat(self, model: &str) -> Value {
        // xAI counts reasoning in the total, but not in the completion.
        let apart = if model.starts_with("grok") { self.reasoning } else { 0 };
        json!({
            "prompt_tokens": self.input + self.hosted_input,
            "prompt_tokens_details": self.openai_cache(),
            "completion_tokens": self.output - apart,
            "completion_tokens_details": { "reasoning_tokens": self.reasoning },
            "total_tokens": self.total(),
        })
    }

    pub(super) fn in_responses(self) -> Value {
        json!({
            "input_tokens": self.input + self.hosted_input,
            "input_tokens_details": self.openai_cache(),
            "output_tokens": self.output,
            "output_tokens_details": { "reasoning_tokens": self.reasoning },
            "total_tokens": self.total(),
        })
    }

    fn openai_cache(self) -> Value {
        json!({ "cached_tokens": self.cached, "cache_write_tokens": self.cache_written })
    }

    /// Returns the figures of `message_start`, which cover the first pass only.
    pub(super) fn at_anthropic_start(self) -> Value {
        Self { hosted_input: 0, output: 0, reasoning: 0, ..self }.at_anthropic_end()
    }

    pub(super) fn at_anthropic_end(self) -> Value {
        json!({
            "input_tokens": self.input - self.cached - self.cache_written + self.hosted_input,
            "cache_read_input_tokens": self.cached,
            "cache_creation_input_tokens": self.cache_written,
            "output_tokens": self.output,
            "output_tokens_details": { "thinking_tokens": self.reasoning },
        })
    }

    pub(super) fn in_gemini(self) -> Value {
        let counts = [
            ("promptTokenCount", self.input),
            ("cachedContentTokenCount", self.cached),
            ("toolUsePromptTokenCount", self.hosted_input),
            ("candidatesTokenCount", self.output - self.reasoning),
            ("thoughtsTokenCount", self.reasoning),
            ("totalTokenCount", self.total()),
        ];
        // Google's JSON leaves out a number that is zero.
        counts.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}
