//! Reads and changes one Secret at the API server.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(30);
/// A write fails only because another one succeeded, so few tries are ever needed.
const MOST_TRIES: usize = 10;

#[derive(clap::Args)]
pub struct Cluster {
    /// The API server's address
    #[arg(long, env = "KUBERNETES_SERVICE_HOST")]
    host: String,
    /// The API server's port
    #[arg(long, env = "KUBERNETES_SERVICE_PORT", default_value_t = 443)]
    port: u16,
    /// The folder with the service account's `token`, `ca.crt` and `namespace`
    #[arg(long, default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    account: PathBuf,
}

/// A Secret's values by name, each in base64 as the API has them.
pub type Data = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Secret {
    metadata: Value,
    #[serde(default)]
    data: Data,
}

impl Cluster {
    /// Returns the way to a Secret in this pod's namespace.
    pub fn api(&self, secret: &str) -> Result<Api> {
        let read = |name: &str| {
            let path = self.account.join(name);
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let http = everturn_http::client_builder()
            .tls_certs_only(Certificate::from_pem_bundle(read("ca.crt")?.as_bytes())?)
            .no_proxy()
            .timeout(PATIENCE)
            .build()?;
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let url = format!(
            "https://{host}:{}/api/v1/namespaces/{}/secrets/{}?fieldManager=everturn",
            self.port,
            read("namespace")?.trim(),
            secret
        );
        Ok(Api { http, url, secret: secret.to_owned(), token: read("token")?.trim().to_owned() })
    }
}

/// The one Secret, at the API server.
pub struct Api {
    http: reqwest::Client,
    url: String,
    secret: String,
    token: String,
}

impl Api {
    /// Makes the Secret if it is missing, and writes what `changes` returns for its values. Returns the names of those.
    pub async fn update(&self, changes: impl Fn(&Data) -> Result<Data>) -> Result<Vec<String>> {
        // An apply names its object in the URL, so unlike a create it can be allowed for one Secret alone.
        // This one holds no data, so it leaves the data of an existing Secret as they are.
        let empty = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.secret, "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            }},
        });
        for _ in 0..MOST_TRIES {
            let Some(stored) = self.patch("application/apply-patch+yaml", "&force=true", &empty).await?
            else {
                continue;
            };
            let changes = changes(&stored.data)?;
            // With the version, a second Job that runs at the same moment cannot replace what this one made.
            let version = &stored.metadata["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "data": changes});
            if changes.is_empty() || self.patch("application/merge-patch+json", "", &patch).await?.is_some() {
                return Ok(changes.into_keys().collect());
            }
        }
        bail!("something else keeps changing the Secret {}", self.secret)
    }

    /// Returns the Secret as it is after the patch, or `None` if another write came first.
    async fn patch(&self, kind: &str, options: &str, patch: &Value) -> Result<Option<Secret>> {
        let request = self.http.patch(format!("{}{options}", self.url)).bearer_auth(&self.token);
        let sent = request.header(CONTENT_TYPE, kind).body(patch.to_string()).send().await;
        let response = sent.context("cannot reach the API server; a network policy may be in the way")?;
        let status = response.status();
        if status == StatusCode::CONFLICT {
            return Ok(None);
        }
        let answer: Value = response.json().await.unwrap_or_default();
        ensure!(status.is_success(), "the API server answered {status}: {}", answer["message"]);
        Ok(Some(serde_json::from_value(answer).context("the API server's answer is not a Secret")?))
    }
}
