//! Learns from a refusal how to change a request, for models that the model table does not describe well.
//!
//! No two servers word a refusal alike, so the matching is generous. That is safe because a workaround is
//! tried only if it changes the request, and is remembered only once the changed request has been accepted.

use std::collections::HashMap;

use everturn_contracts::{
    model::{Api, Effort},
    profile::Feature,
};
use parking_lot::Mutex;

use super::request::Request;

/// Past this many models, an endpoint forgets what it has learnt, and learns it again.
const MAX_MODELS: usize = 1024;
const MIN_OUTPUT_TOKENS: u32 = 256;
/// With more images than this in a request, Anthropic allows only small ones.
const FEW_IMAGES: u32 = 20;

/// A refusal that is about a feature holds one of these texts, in lower case. The more particular features
/// come first.
const WORDINGS: [(Feature, &[&str]); 22] = [
    (Feature::StaleThinking, &["bound to a different conversation"]),
    (Feature::EagerInputStreaming, &["eager_input_streaming"]),
    (Feature::AutomaticCaching, &["cache_control"]),
    (Feature::CacheControl, &["cache_control", "prompt caching", "system: input should be"]),
    (Feature::PromptCacheKey, &["prompt_cache_key"]),
    (Feature::StreamOptions, &["stream_options", "include_usage"]),
    (Feature::EncryptedReasoning, &["encrypted_content", "encrypted content is not supported"]),
    (Feature::ReasoningWithTools, &["tools with reasoning_effort", "reasoning_effort to 'none'"]),
    (Feature::ForcedCall, &["tool_choice", "tool choice", "forced function calling", "forced tool"]),
    (Feature::Temperature, &["temperature"]),
    (Feature::TopP, &["top_p", "topp"]),
    (Feature::Seed, &["seed"]),
    (
        Feature::Stop,
        &["'stop'", "\"stop\"", "`stop`", ": stop", "stop_sequences", "stopsequences", "parameter stop"],
    ),
    (
        Feature::JsonSchema,
        &[
            "json_schema",
            "response_format",
            "output_config.format",
            "text.format",
            "response_schema",
            "responsejsonschema",
            "response mime type",
            "structured output",
            "output format",
        ],
    ),
    (Feature::JsonObject, &["json_object", "response_format"]),
    (
        Feature::ThinkingBudget,
        &[
            "thinking.type.enabled",
            "budget_tokens",
            "thinking budget",
            "thinking_budget",
            "thinkingbudget",
            "budget 0",
        ],
    ),
    (Feature::MaxTokens, &["max_tokens"]),
    (Feature::MaxCompletionTokens, &["max_completion_tokens"]),
    (Feature::InstructionsField, &["'instructions'"]),
    (Feature::SystemMessage, &["system role", "'system'", "system message", "developer instruction"]),
    (
        Feature::RolesOutOfTurn,
        &[
            "alternat",
            "role '",
            "roles",
            "last role",
            "role order",
            "after tool",
            "after a tool",
            "follow a tool",
            "successive",
        ],
    ),
    (
        Feature::FilesInResults,
        &[
            "function response",
            "function_response",
            "function_call_output",
            "tool_result",
            "tool call should be",
            ".output",
        ],
    ),
];
/// These blame the value that was sent, so they say nothing about the next request's.
const ABOUT_VALUE: [&str; 9] = [
    "range",
    "less than",
    "greater than",
    "between",
    "invalid schema",
    "at most",
    "too long",
    "too many",
    "budget 0",
];
const UNSUPPORTED: [&str; 7] = [
    "not support",
    "unsupported content",
    "only supported",
    "unknown variant",
    "not a multimodal",
    "no endpoints found",
    "must be a string",
];
/// Servers that render a model's chat template report its complaints about these with the status 500.
const OF_TEMPLATES: [Feature; 3] = [Feature::RolesOutOfTurn, Feature::SystemMessage, Feature::Images];
/// With these words, a provider refuses content from one of its own earlier replies.
const ABOUT_NATIVE: [&str; 8] = [
    "bound to a different conversation",
    "signature",
    "container",
    "encrypted",
    "thinking` block",
    "without its required",
    "server_tool_use",
    "item with id",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Avoid(Feature),
    Api(Api),
    Efforts(Vec<Effort>),
    OutputLimit(u32),
    MaxImages(u32),
    FreshStart,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Workaround {
    pub change: Change,
    /// The change applies to every request to the model, and not only to this one.
    pub is_permanent: bool,
}

/// The changes that one endpoint's refusals have called for, by project and model. A project can provoke a refusal, so
/// what is learnt from one applies to no other project.
#[derive(Default)]
pub(crate) struct Workarounds(Mutex<HashMap<(String, String), Vec<Change>>>);

impl Workarounds {
    pub(super) fn apply_to(&self, request: &mut Request) {
        for change in self.0.lock().get(&key(request)).into_iter().flatten() {
            change.apply_to(request);
        }
    }

    /// Remembers a change for a request's model, and returns false if it was known already.
    pub(super) fn remember(&self, request: &Request, change: &Change) -> bool {
        let mut models = self.0.lock();
        if models.len() >= MAX_MODELS {
            models.clear();
        }
        let known = models.entry(key(request)).or_default();
        let is_new = !known.contains(change);
        if is_new {
            let is_outdated = |old: &Change| {
                !matches!(old, Change::Avoid(_))
                    && std::mem::discriminant(old) == std::mem::discriminant(change)
            };
            known.retain(|old| !is_outdated(old));
            known.push(change.clone());
        }
        is_new
    }
}

fn key(request: &Request) -> (String, String) {
    (request.prompt.project.clone(), request.model.to_owned())
}

impl Change {
    /// Returns whether, after this change, there is no point in trying that one.
    pub fn rules_out(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Api(Api::OpenAi), Self::Api(_)))
    }

    pub fn apply_to(&self, request: &mut Request) {
        let profile = &mut request.profile;
        match self {
            Self::Avoid(feature) => profile.refuses.get_or_insert_default().push(*feature),
            Self::Api(api) => request.api = *api,
            Self::Efforts(levels) => profile.efforts = Some(levels.clone()),
            Self::OutputLimit(tokens) => profile.max_output_tokens = Some(*tokens),
            Self::MaxImages(images) => profile.max_images = Some(*images),
            Self::FreshStart => request.is_fresh_start = true,
        }
    }
}

/// A refusal, and the request that met it.
pub(super) struct Refusal<'a> {
    pub request: &'a Request<'a>,
    /// The format that the provider was declared with.
    pub declared_api: Api,
    pub status: u16,
    /// The refusal's message, in lower case.
    pub text: &'a str,
    pub is_overflow: bool,
    /// The output limit that was sent.
    pub limit: Option<u32>,
}

impl Refusal<'_> {
    /// Returns what might get the request accepted, the likeliest first.
    pub fn workarounds(&self) -> Vec<Workaround> {
        let permanent = |change| Workaround { change, is_permanent: true };
        let mut workarounds = Vec::from_iter(self.output_limit());
        if self.is_overflow {
            return workarounds;
        }
        workarounds.extend(self.other_api().map(Change::Api).map(permanent));
        workarounds.extend(self.files().map(permanent));
        let is_permanent = !self.says(&ABOUT_VALUE);
        let named = WORDINGS.iter().filter(|(_, wordings)| self.says(wordings));
        workarounds
            .extend(named.map(|(feature, _)| Workaround { change: Change::Avoid(*feature), is_permanent }));
        if self.says(&ABOUT_NATIVE) {
            workarounds.push(Workaround { change: Change::FreshStart, is_permanent: false });
        }
        workarounds.extend(self.efforts().map(Change::Efforts).map(permanent));
        // Any other server error may go away by itself, and so make a useless workaround seem to work.
        workarounds.retain(|workaround| {
            self.status != 500
                || matches!(workaround.change, Change::Avoid(feature) if OF_TEMPLATES.contains(&feature))
        });
        workarounds
    }

    fn says(&self, wordings: &[&str]) -> bool {
        wordings.iter().any(|wording| self.text.contains(wording))
    }

    fn numbers(&self) -> impl Iterator<Item = u32> {
        self.text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
    }

    fn other_api(&self) -> Option<Api> {
        match (self.declared_api, self.request.api) {
            (Api::OpenAi, Api::OpenAi) if self.says(&["/responses", "responses api", "not a chat model"]) => {
                Some(Api::OpenAiResponses)
            }
            // The table chose Responses, and this server has only Chat Completions.
            (Api::OpenAi, Api::OpenAiResponses)
                if matches!(self.status, 404 | 405 | 501) && !self.request.is_vendor =>
            {
                Some(Api::OpenAi)
            }
            _ => None,
        }
    }

    fn output_limit(&self) -> Option<Workaround> {
        let names = [
            "max_tokens",
            "max_completion_tokens",
            "max_output_tokens",
            "maxoutputtokens",
            "in the completion",
        ];
        let sent = self.limit.filter(|_| self.says(&names))?;
        if self.is_overflow {
            // This history leaves less room than was asked for. If a small reply does not fit either, it is too long.
            let smaller = Some(sent / 4).filter(|tokens| *tokens >= 4 * MIN_OUTPUT_TOKENS)?;
            return Some(Workaround { change: Change::OutputLimit(smaller), is_permanent: false });
        }
        let is_about_size =
            self.says(&[">", "<", "large", "at most", "range", "maximum", "less than", "exceed"]);
        let is_limit =
            |tokens: &u32| (MIN_OUTPUT_TOKENS..sent).contains(tokens) && *tokens != u32::from(self.status);
        // A model's name may hold a date, which is far larger than any limit that was sent.
        let most = self.numbers().filter(is_limit).max().filter(|_| is_about_size)?;
        Some(Workaround {
            change: Change::OutputLimit(most - u32::from(self.says(&["(exclusive)"]))),
            is_permanent: true,
        })
    }

    fn files(&self) -> Option<Change> {
        let is_about_images = self.says(&["image", "multimodal", "vision"]);
        if self.says(&["many-image"]) {
            Some(Change::MaxImages(FEW_IMAGES))
        } else if is_about_images && self.says(&["at most", "too many", "maximum number", "up to"]) {
            // The numbers that count images stand just before that word.
            let counts = self
                .text
                .match_indices(" image")
                .filter_map(|(at, _)| self.text[..at].rsplit(' ').next()?.parse().ok());
            counts.min().map(Change::MaxImages)
        } else if self.says(&["either text or image_url"]) {
            Some(Change::Avoid(Feature::Pdfs))
        } else if !self.says(&UNSUPPORTED) || self.says(&["format", "function response"]) {
            None
        } else if self.says(&[
            "pdf",
            "`file`",
            "'file'",
            "input_file",
            "document",
            "file input",
            "content[].type",
        ]) {
            Some(Change::Avoid(Feature::Pdfs))
        } else {
            is_about_images.then_some(Change::Avoid(Feature::Images))
        }
    }

    /// Returns the levels that the refusal offers in place of the one that was sent, which may be none.
    fn efforts(&self) -> Option<Vec<Effort>> {
        let names = [
            "effort",
            "reasoning",
            "thinking level",
            "thinking_level",
            "thinkinglevel",
            "thinking.type",
            "adaptive",
            "supported values",
        ];
        let sent = self.request.effort().filter(|_| self.says(&names))?;
        // Anthropic's word for the effort `none` is `disabled`. A model that must think has the other levels.
        if sent == Effort::None && self.says(&["disabled", "turn thinking off"]) {
            let levels = self.request.profile.efforts.as_deref().unwrap_or(&Effort::ALL);
            return Some(levels.iter().copied().filter(|level| *level != Effort::None).collect());
        }
        let words = Vec::from_iter(self.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
        let is_named = |level: &Effort| words.contains(&level.as_str());
        let offered =
            Vec::from_iter(Effort::ALL.into_iter().filter(|level| *level != sent && is_named(level)));
        Some(match &self.request.profile.efforts {
            _ if !offered.is_empty() => offered,
            // Only this level is refused, so the usual ones are tried.
            known if is_named(&sent) => {
                let levels = known.clone().unwrap_or_else(|| vec![Effort::Low, Effort::Medium, Effort::High]);
                levels.into_iter().filter(|level| *level != sent).collect()
            }
            _ => Vec::new(),
        })
    }
}
