//! Parameters that are accepted and have no effect. Each only advises OpenAI's own servers, or tunes what the
//! agent decides for itself, so an answer that ignores it is still a right one.

pub(super) const OF_BOTH_APIS: [&str; 4] =
    ["prompt_cache_key", "prompt_cache_retention", "service_tier", "verbosity"];
pub(super) const OF_CHAT: [&str; 3] = ["frequency_penalty", "presence_penalty", "prediction"];
pub(super) const OF_RESPONSES: [&str; 6] = [
    "access_programs",
    "background_options",
    "context_management",
    "image",
    "max_tool_calls",
    "storage_routing",
];
pub(super) const OF_PROMPT_CACHE_OPTIONS: [&str; 3] = ["comparison_response_id", "mode", "ttl"];
pub(super) const OF_REASONING: [&str; 4] = ["context", "generate_summary", "mode", "summary"];
pub(super) const OF_TEXT: [&str; 1] = ["verbosity"];
pub(super) const OF_STREAM_OPTIONS: [&str; 1] = ["include_obfuscation"];
pub(super) const OF_FUNCTIONS: [&str; 5] =
    ["allowed_callers", "async", "cache_control", "defer_loading", "output_schema"];
pub(super) const OF_FILES: [&str; 1] = ["detail"];

/// The fields that are ignored in messages, calls and their parts. Clients send whole answers back, including those of
/// other providers.
pub(super) const OF_ITEMS: [&str; 18] = [
    "annotations",
    "async",
    "cache_control",
    "caller",
    "id",
    "index",
    "logprobs",
    "namespace",
    "parsed",
    "parsed_arguments",
    "phase",
    "prompt_cache_breakpoint",
    "provider_specific_fields",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "refusal",
    "status",
];
