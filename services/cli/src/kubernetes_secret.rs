//! `everturn kubernetes-secret` makes an installation's credentials once, from a Job of the Helm chart.
//!
//! A chart cannot do that itself: where it is only rendered, as by Argo CD, it cannot see what it made before.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use everturn_base::Host;
use everturn_service::BrokerSettings;
use reqwest::{Certificate, StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::terminal;

const PATIENCE: Duration = Duration::from_secs(30);
/// A write fails only because another one succeeded, so few tries are ever needed.
const MOST_TRIES: usize = 10;
const JOURNAL_EXISTS_IN: &str = "EVERTURN_JOURNAL_EXISTS_IN";
const SEALING_KEY: &str = "EVERTURN_SECRET_KEY";

#[derive(clap::Args)]
pub struct KubernetesSecret {
    /// The Secret, in this pod's namespace
    secret: String,
    /// The credentials that it must hold. Each is this process's variable of that name, else what it holds, else new
    #[arg(required_unless_present = "note_journal")]
    names: Vec<String>,
    /// Wait until the broker has the journal, and then store its namespace as EVERTURN_JOURNAL_EXISTS_IN
    #[arg(long)]
    note_journal: bool,
    /// The API server's address
    #[arg(long, env = "KUBERNETES_SERVICE_HOST")]
    host: String,
    /// The API server's port
    #[arg(long, env = "KUBERNETES_SERVICE_PORT", default_value_t = 443)]
    port: u16,
    /// The folder with the service account's `token`, `ca.crt` and `namespace`
    #[arg(long, default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    account: PathBuf,
    #[command(flatten)]
    broker: BrokerSettings,
}

/// A Secret's values by name, each in base64 as the API has them.
type Data = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Secret {
    metadata: Value,
    #[serde(default)]
    data: Data,
}

impl KubernetesSecret {
    pub async fn run(mut self) -> Result<()> {
        if self.note_journal {
            self.broker.wait_for_journal(&Host::system()).await?;
            self.names.push(JOURNAL_EXISTS_IN.to_owned());
        }
        let given = |name: &str| match name {
            JOURNAL_EXISTS_IN => Some(self.broker.namespace.clone()),
            _ => std::env::var(name).ok(),
        };
        let api = self.api()?;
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
            let Some(stored) = api.patch("application/apply-patch+yaml", "&force=true", &empty).await? else {
                continue;
            };
            let changes = changes(&stored.data, &self.names, given)?;
            if changes.is_empty() {
                return terminal::line(format!("The Secret {} already has every credential.", self.secret));
            }
            // With the version, a second Job that runs at the same moment cannot replace what this one made.
            let version = &stored.metadata["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "data": changes});
            if api.patch("application/merge-patch+json", "", &patch).await?.is_some() {
                let names = Vec::from_iter(changes.into_keys()).join(", ");
                return terminal::line(format!("Wrote {names} to the Secret {}.", self.secret));
            }
        }
        bail!("something else keeps changing the Secret {}", self.secret)
    }

    fn api(&self) -> Result<Api> {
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
            self.secret
        );
        Ok(Api { http, url, token: read("token")?.trim().to_owned() })
    }
}

/// The one Secret, at the API server.
struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Api {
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

/// Returns what must be written to the Secret.
///
/// A given value is stored too. Otherwise, taking it out of the chart's values would bring an older one back.
fn changes(stored: &Data, names: &[String], given: impl Fn(&str) -> Option<String>) -> Result<Data> {
    let mut changes = Data::new();
    for name in names {
        let is_key = name.starts_with(SEALING_KEY);
        let old = stored.get(name).filter(|old| !old.is_empty());
        let new = match (given(name), old) {
            (Some(given), _) => BASE64_STANDARD.encode(given),
            (None, Some(_)) => continue,
            (None, None) => BASE64_STANDARD.encode(generate(is_key)?),
        };
        if old == Some(&new) {
            continue;
        }
        // This may be the only copy of a key that the journal, or a backup, still needs.
        if let Some(old) = old.filter(|_| is_key) {
            changes
                .insert(format!("{name}.replaced-{}", hex::encode(&Sha256::digest(old)[..4])), old.clone());
        }
        changes.insert(name.clone(), new);
    }
    Ok(changes)
}

/// Makes a sealing key, or a password that needs no quoting in a URL.
fn generate(is_key: bool) -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(if is_key { BASE64_STANDARD.encode(bytes) } else { hex::encode(bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> [String; 3] {
        ["EVERTURN_TOKEN", SEALING_KEY, "EVERTURN_SECRET_KEY_2"].map(str::to_owned)
    }

    fn text(stored: &str) -> String {
        String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap()
    }

    #[test]
    fn only_what_is_missing_is_made() {
        let mut stored = changes(&Data::new(), &names(), |_| None).unwrap();
        assert_eq!(text(&stored["EVERTURN_TOKEN"]).len(), 64);
        assert_eq!(BASE64_STANDARD.decode(text(&stored[SEALING_KEY])).unwrap().len(), 32);
        assert_ne!(stored[SEALING_KEY], stored["EVERTURN_SECRET_KEY_2"]);
        assert_eq!(changes(&stored, &names(), |_| None).unwrap(), Data::new());

        stored.remove("EVERTURN_SECRET_KEY_2");
        let added = changes(&stored, &names(), |_| None).unwrap();
        assert_eq!(Vec::from_iter(added.into_keys()), ["EVERTURN_SECRET_KEY_2"]);
    }

    #[test]
    fn a_given_value_stays_when_it_is_no_longer_given_and_no_key_is_ever_lost() {
        let mut stored = changes(&Data::new(), &names(), |_| None).unwrap();
        let (first_key, first_token) = (stored[SEALING_KEY].clone(), stored["EVERTURN_TOKEN"].clone());
        for value in ["second", "third"] {
            let given = |_: &str| Some(value.to_owned());
            stored.extend(changes(&stored, &names(), given).unwrap());
            assert_eq!(changes(&stored, &names(), given).unwrap(), Data::new());
        }
        assert_eq!(changes(&stored, &names(), |_| None).unwrap(), Data::new());
        assert_eq!(text(&stored[SEALING_KEY]), "third");
        assert!(stored.values().any(|value| *value == first_key));
        assert!(stored.values().any(|value| text(value) == "second"));
        assert!(stored.values().all(|value| *value != first_token));
    }
}
