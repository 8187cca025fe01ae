//! The providers' flags and variables.

use std::{num::NonZeroU32, path::PathBuf};

/// Where the operator's providers are, and their keys. An empty value counts as unset.
// It does not derive `Debug`, which would print the keys.
#[derive(clap::Args, Clone, Default)]
pub struct ProviderSettings {
    /// The server for `openai/NAME` and `openai-responses/NAME` models, with its `/v1` [default: https://api.openai.com/v1]
    #[arg(long, env = "OPENAI_BASE_URL", hide_env_values = true, value_name = "URL")]
    pub openai_base_url: Option<String>,

    /// The key for `openai/NAME` and `openai-responses/NAME` models; optional with your own base URL
    #[arg(long, env = "OPENAI_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub openai_api_key: Option<String>,

    /// The server for `anthropic/NAME` models [default: https://api.anthropic.com]
    #[arg(long, env = "ANTHROPIC_BASE_URL", hide_env_values = true, value_name = "URL")]
    pub anthropic_base_url: Option<String>,

    /// The key for `anthropic/NAME` models; optional with your own base URL
    #[arg(long, env = "ANTHROPIC_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub anthropic_api_key: Option<String>,

    /// The server for `gemini/NAME` models [default: https://generativelanguage.googleapis.com]
    #[arg(long, env = "GEMINI_BASE_URL", hide_env_values = true, value_name = "URL")]
    pub gemini_base_url: Option<String>,

    /// The key for `gemini/NAME` models; optional with your own base URL
    #[arg(long, env = "GEMINI_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub gemini_api_key: Option<String>,

    /// A TOML file whose rows override the built-in table of models
    #[arg(long, env = "EVERTURN_MODEL_TABLE", value_name = "FILE")]
    pub model_table: Option<PathBuf>,
}

/// What the operator allows calls to do. Each number is for one replica. A call that must wait uses up its
/// turn's deadline, and no attempt.
#[derive(Clone, Default, clap::Args)]
pub struct CallLimits {
    /// Calls to OpenAI, or the server in its place, that may run at once [default: 2048]
    #[arg(long, env = "EVERTURN_OPENAI_MAX_CALLS")]
    pub openai_max_calls: Option<NonZeroU32>,
    /// Calls to Anthropic, or the server in its place, that may run at once [default: 2048]
    #[arg(long, env = "EVERTURN_ANTHROPIC_MAX_CALLS")]
    pub anthropic_max_calls: Option<NonZeroU32>,
    /// Calls to Gemini, or the server in its place, that may run at once [default: 2048]
    #[arg(long, env = "EVERTURN_GEMINI_MAX_CALLS")]
    pub gemini_max_calls: Option<NonZeroU32>,
    /// The projects whose providers may use this process's own identity at Azure, AWS or Google, comma-separated, or `*` for all [default: none]
    #[arg(long, env = "EVERTURN_CLOUD_IDENTITY_PROJECTS", value_name = "PROJECTS")]
    pub cloud_identity_projects: Option<Box<str>>,
}
