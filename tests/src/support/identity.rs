//! An OpenID Connect provider that is not ours: PyPI's `oidc-provider-mock`, which is built on Authlib.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::process::Command;

use super::{program::Program, python::python};

pub const CLIENT: &str = "everturn";

pub struct IdentityProvider {
    pub url: String,
    pub program: Program,
}

impl IdentityProvider {
    pub async fn install() -> PathBuf {
        python("oidc", &Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/oidc/requirements.txt")).await
    }

    /// Starts a provider with new keys. Each user is a subject, and the groups that it belongs to.
    pub async fn start(port: &str, users: &[(&str, &[&str])]) -> Self {
        let mut command = Command::new(Self::install().await.with_file_name("oidc-provider-mock"));
        command.args(["--port", port, "--require-nonce", "true"]).env_clear().kill_on_drop(true);
        for (subject, groups) in users {
            let claims =
                json!({"sub": subject, "email": format!("{subject}@shop.example"), "groups": groups});
            command.arg("--user-claims").arg(claims.to_string());
        }
        let program = Program::spawn(&mut command);
        Self {
            url: format!("http://127.0.0.1:{}", program.word_after("on http://127.0.0.1:").await),
            program,
        }
    }

    /// Returns the gateway's settings for this provider.
    pub fn env(&self, roles: &Value) -> [(&'static str, String); 4] {
        [
            ("EVERTURN_OIDC_ISSUER", self.url.clone()),
            ("EVERTURN_OIDC_CLIENT_ID", CLIENT.to_owned()),
            ("EVERTURN_OIDC_CLIENT_SECRET", "client-secret".to_owned()),
            ("EVERTURN_OIDC_ROLES", roles.to_string()),
        ]
    }
}
