//! Builds the address and the body for a cloud whose API differs from the vendor's own.

use everturn_contracts::{cloud::CloudKind, model::Api};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    BedrockClaude,
    VertexClaude,
    VertexGemini,
}

impl Route {
    pub fn of(cloud: CloudKind, api: Api) -> Option<Self> {
        match (cloud, api) {
            (CloudKind::Bedrock, Api::Anthropic) => Some(Self::BedrockClaude),
            (CloudKind::Vertex, Api::Anthropic) => Some(Self::VertexClaude),
            (CloudKind::Vertex, Api::Gemini) => Some(Self::VertexGemini),
            _ => None,
        }
    }

    /// Returns the segments that follow the provider's base address.
    pub fn segments(self, model: &str) -> Vec<String> {
        let published = |publisher: &str, method: &str| {
            ["publishers", publisher, "models", &format!("{model}:{method}")].map(str::to_owned).into()
        };
        match self {
            Self::BedrockClaude => ["model", model, "invoke-with-response-stream"].map(str::to_owned).into(),
            Self::VertexClaude => published("anthropic", "streamRawPredict"),
            Self::VertexGemini => published("google", "streamGenerateContent"),
        }
    }

    /// Takes out of a body what the address already says, and puts in what the cloud reads from no header.
    pub fn adapt(self, body: &mut Value, betas: &[String]) {
        let Some(fields) = body.as_object_mut() else { return };
        // These are the clouds' names for the version of the format that is spoken to Anthropic itself.
        let version = match self {
            Self::BedrockClaude => "bedrock-2023-05-31",
            Self::VertexClaude => "vertex-2023-10-16",
            Self::VertexGemini => return,
        };
        fields.shift_remove("model");
        fields.entry("anthropic_version").or_insert(version.into());
        if self == Self::BedrockClaude {
            fields.shift_remove("stream");
        }
        if !betas.is_empty() {
            fields.entry("anthropic_beta").or_insert(betas.into());
        }
    }
}
