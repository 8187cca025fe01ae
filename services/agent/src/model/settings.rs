//! The providers' flags and variables.

/// Where the model providers are, and their keys. An empty value counts as unset.
// No `Debug`: it would print the keys.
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
}
