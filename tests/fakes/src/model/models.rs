//! What the vendors' real models refuse, by name. A name that is not here has none of these limits.
//!
//! The facts come from the model profiles in `pydantic-ai-slim` 2.85 and the table in `litellm` 1.115.
//! They are deliberately not read from the agent's own table, which they are there to check.

fn is_one_of(model: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| model.starts_with(prefix))
}

/// Returns the value of the first row with a prefix of the model's name.
fn look_up<T: Copy>(model: &str, rows: &[(&[&str], T)]) -> Option<T> {
    rows.iter().find(|(prefixes, _)| is_one_of(model, prefixes)).map(|(_, value)| *value)
}

type Levels = &'static [&'static str];

const CLAUDE_ADAPTIVE_ONLY: &[&str] = &[
    "claude-fable-5",
    "claude-mythos-5",
    "claude-opus-4-7",
    "claude-opus-4-8",
    "claude-opus-5",
    "claude-sonnet-5",
    "claude-haiku-5",
];
const CLAUDE_4_6: &[&str] = &["claude-opus-4-6", "claude-sonnet-4-6"];
const CLAUDE_4_5: &[&str] = &["claude-opus-4-5", "claude-sonnet-4-5", "claude-haiku-4-5"];
const CLAUDE_FROM_5_5: &[&str] = &[
    "claude-fable-5-1",
    "claude-fable-5-2",
    "claude-mythos-5-2",
    "claude-opus-5-5",
    "claude-opus-5-6",
    "claude-sonnet-5-5",
    "claude-sonnet-5-6",
];

#[derive(Clone, Copy)]
pub(super) struct Claude<'a>(pub &'a str);

impl Claude<'_> {
    /// Returns whether the model refuses both a thinking budget and sampling settings.
    pub fn is_adaptive_only(self) -> bool {
        is_one_of(self.0, CLAUDE_ADAPTIVE_ONLY)
    }

    pub fn refuses_adaptive_thinking(self) -> bool {
        is_one_of(self.0, CLAUDE_4_5) || self.0.starts_with("claude-3")
    }

    pub fn refuses_disabled_thinking(self) -> bool {
        is_one_of(self.0, CLAUDE_FROM_5_5) || is_one_of(self.0, &["claude-fable-5", "claude-mythos-5"])
    }

    pub fn refuses_temperature_with_top_p(self) -> bool {
        is_one_of(self.0, CLAUDE_4_5) || is_one_of(self.0, CLAUDE_4_6)
    }

    pub fn refuses_forced_calls(self) -> bool {
        is_one_of(self.0, CLAUDE_FROM_5_5) || self.0.starts_with("claude-mythos-5-1")
    }

    pub fn refuses_prefill(self) -> bool {
        self.is_adaptive_only() || is_one_of(self.0, CLAUDE_4_6)
    }

    pub fn binds_thinking(self) -> bool {
        is_one_of(self.0, CLAUDE_FROM_5_5) || self.0.starts_with("claude-haiku-5-5")
    }

    pub fn efforts(self) -> Option<Levels> {
        let rows: [(&[&str], Levels); 4] = [
            (CLAUDE_ADAPTIVE_ONLY, &["high", "low", "max", "medium", "xhigh"]),
            (CLAUDE_4_6, &["high", "low", "max", "medium"]),
            (&["claude-opus-4-5"], &["high", "low", "medium"]),
            (&["claude-sonnet-4-5", "claude-haiku-4-5", "claude-3"], &[]),
        ];
        look_up(self.0, &rows)
    }
}

/// How one of OpenAI's reasoning models takes an effort.
#[derive(Clone, Copy)]
pub(super) struct Reasoning {
    pub efforts: Levels,
    pub default_effort: &'static str,
}

pub(super) fn openai_reasoning(model: &str) -> Option<Reasoning> {
    const ALWAYS_ON: &[&str] = &["gpt-6-astra", "gpt-6.1-sol", "gpt-6.2", "gpt-6.3"];
    const UP_TO_XHIGH: Levels = &["none", "low", "medium", "high", "xhigh"];
    let rows: [(&[&str], (Levels, &str)); 9] = [
        (ALWAYS_ON, (&["low", "medium", "high", "xhigh", "max"], "medium")),
        (&["gpt-6", "gpt-5.6"], (&["none", "low", "medium", "high", "xhigh", "max"], "medium")),
        (&["gpt-5.2-pro", "gpt-5.4-pro", "gpt-5.5-pro"], (&["medium", "high", "xhigh"], "medium")),
        (&["gpt-5.5"], (UP_TO_XHIGH, "medium")),
        (&["gpt-5.2", "gpt-5.3", "gpt-5.4"], (UP_TO_XHIGH, "none")),
        (&["gpt-5.1"], (&["none", "low", "medium", "high"], "none")),
        (&["gpt-5-pro"], (&["high"], "high")),
        (&["gpt-5"], (&["minimal", "low", "medium", "high"], "medium")),
        (&["o1", "o3", "o4"], (&["low", "medium", "high"], "medium")),
    ];
    look_up(model, &rows).map(|(efforts, default_effort)| Reasoning { efforts, default_effort })
}

pub(super) fn chat_tools_need_effort_none(model: &str) -> bool {
    is_one_of(model, &["gpt-5.4", "gpt-5.6", "gpt-6"])
}

pub(super) fn deepseek_thinks_by_default(model: &str) -> bool {
    is_one_of(model, &["deepseek-reasoner", "deepseek-flash", "deepseek-v4"])
}

pub(super) fn is_gemini_3_or_later(model: &str) -> bool {
    model.contains("gemini-3") || model.contains("gemini-4")
}

pub(super) fn gemini_levels(model: &str) -> Option<Levels> {
    let rows: [(&[&str], Levels); 5] = [
        (&["gemini-2"], &[]),
        (&["gemini-3-pro"], &["LOW", "HIGH"]),
        (&["gemini-4-hydrogen", "gemini-4-neon"], &["LOW", "MEDIUM", "HIGH", "XHIGH"]),
        (&["gemini-3.1-pro", "gemini-3.7-flash", "gemini-3.8-flash", "gemini-4"], &["LOW", "MEDIUM", "HIGH"]),
        (&["gemini-3"], &["MINIMAL", "LOW", "MEDIUM", "HIGH"]),
    ];
    look_up(model, &rows)
}

/// Returns the smallest and the largest thinking budget, other than 0 and -1.
pub(super) fn gemini_budgets(model: &str) -> Option<(i64, i64)> {
    let rows: [(&[&str], _); 3] = [
        (&["gemini-2.5-pro"], (128, 32_768)),
        (&["gemini-2.5-flash-lite"], (512, 24_576)),
        (&["gemini-2.5-flash"], (1, 24_576)),
    ];
    look_up(model, &rows)
}

pub(super) fn max_output_tokens(model: &str) -> Option<u64> {
    let rows: [(&[&str], u64); 12] = [
        (CLAUDE_ADAPTIVE_ONLY, 128_000),
        (CLAUDE_4_6, 128_000),
        (CLAUDE_4_5, 64_000),
        (&["claude-3-haiku"], 4096),
        (&["gpt-5-pro"], 272_000),
        (&["gpt-5", "gpt-6"], 128_000),
        (&["gpt-4.1"], 32_768),
        (&["gpt-4o"], 16_384),
        (&["gemini-2.5", "gemini-3"], 65_536),
        (&["deepseek-chat"], 8192),
        (&["deepseek-reasoner"], 65_536),
        (&["deepseek-flash", "deepseek-v4"], 393_216),
    ];
    look_up(model, &rows)
}
