//! The cloud that hosts a provider, which decides how requests are addressed and signed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

// These are the names of a cloud's sealed fields among a provider's credentials.
pub const CLIENT_SECRET: &str = "cloud.client_secret";
pub const ACCESS_KEY_ID: &str = "cloud.access_key_id";
pub const SECRET_ACCESS_KEY: &str = "cloud.secret_access_key";
pub const SESSION_TOKEN: &str = "cloud.session_token";
pub const SERVICE_ACCOUNT: &str = "cloud.service_account";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cloud {
    pub kind: CloudKind,
    /// The AWS region, if the provider's address does not name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The Microsoft Entra application whose client secret is sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application: Option<Application>,
    /// Requests are made with the identity that the cloud gives to the agent's own process.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub operator_identity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CloudKind {
    Azure,
    /// The service at `bedrock-runtime.REGION.amazonaws.com`.
    Bedrock,
    /// The service at `bedrock-mantle.REGION.api.aws`.
    BedrockMantle,
    Vertex,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Application {
    pub tenant_id: String,
    pub client_id: String,
    /// Where its tokens come from, if that is not Microsoft's public service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority_url: Option<String>,
}

impl Cloud {
    /// Returns the AWS region that requests to `base` are signed for.
    pub fn region_at<'a>(&'a self, base: &'a Url) -> Option<&'a str> {
        self.region.as_deref().or_else(|| base.domain()?.split('.').find(|label| is_region(label)))
    }
}

impl CloudKind {
    /// Returns whether `base` is this cloud's own service for models. Anybody can have a name under
    /// `amazonaws.com` or `googleapis.com`, so the whole host is matched, and the path too.
    pub fn is_own_address(self, base: &Url) -> bool {
        let host = Vec::from_iter(base.domain().unwrap_or_default().split('.'));
        let path = Vec::from_iter(base.path().split('/').filter(|segment| !segment.is_empty()));
        let is_known = match self {
            Self::Azure => {
                matches!(
                    host[..],
                    [_, "openai" | "cognitiveservices", "azure", "com"]
                        | [_, "services", "ai", "azure", "com"]
                ) && matches!(path[..], ["openai", "v1"] | ["openai", "deployments", _] | ["anthropic"])
            }
            Self::Bedrock => {
                matches!(host[..], ["bedrock-runtime" | "bedrock-runtime-fips", region, "amazonaws", "com"] if is_region(region))
                    && matches!(path[..], [] | ["openai", "v1"])
            }
            Self::BedrockMantle => {
                matches!(host[..], ["bedrock-mantle", region, "api", "aws"] if is_region(region))
                    && matches!(path[..], ["v1"] | ["openai", "v1"] | ["anthropic"])
            }
            Self::Vertex => {
                let is_vertex = match host[..] {
                    [name, "googleapis", "com"] => name == "aiplatform" || name.ends_with("-aiplatform"),
                    ["aiplatform", "us" | "eu", "rep", "googleapis", "com"] => true,
                    _ => false,
                };
                let location = path.strip_suffix(&["endpoints", "openapi"]).unwrap_or(&path);
                is_vertex && matches!(location, ["v1" | "v1beta1", "projects", _, "locations", _])
            }
        };
        is_known
            && base.scheme() == "https"
            && base.port().is_none()
            && !base.path().contains(['%', ':', ';'])
    }
}

/// Returns whether a name has the form of an AWS region, such as `us-east-1`.
pub fn is_region(name: &str) -> bool {
    let Some((place, number)) = name.rsplit_once('-') else { return false };
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    place.contains('-') && place.split('-').all(is_word) && number.parse::<u8>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::CloudKind::*;

    #[test]
    fn only_a_clouds_service_for_models_is_its_own_address() {
        let vertex = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5";
        for (kind, url, is_own) in [
            (Azure, "https://shop.openai.azure.com/openai/v1/", true),
            (Azure, "https://shop.services.ai.azure.com/anthropic", true),
            (Azure, "http://shop.openai.azure.com/openai/v1", false),
            (Azure, "https://shop.openai.azure.com:8443/openai/v1", false),
            (Azure, "https://shop.openai.azure.com.example.com/openai/v1", false),
            (Azure, "https://shop.westus.cloudapp.azure.com/openai/v1", false),
            (Bedrock, "https://bedrock-runtime.us-gov-west-1.amazonaws.com", true),
            (Bedrock, "https://bedrock-runtime.s3.amazonaws.com", false),
            (Bedrock, "https://bedrock-runtime.s3-us-west-2.amazonaws.com", false),
            (Bedrock, vertex, false),
            (BedrockMantle, "https://bedrock-mantle.eu-west-1.api.aws/anthropic", true),
            (Vertex, vertex, true),
            (Vertex, &format!("{vertex}/endpoints/openapi"), true),
            (Vertex, &format!("{vertex}/customJobs"), false),
            (Vertex, &format!("{vertex}%2FcustomJobs"), false),
            (Vertex, "https://us-aiplatform.storage.googleapis.com/v1/projects/p/locations/us", false),
        ] {
            assert_eq!(kind.is_own_address(&url.parse().unwrap()), is_own, "{url}");
        }
    }
}
