//! Providers in the file that `everturn apply` takes.

use everturn_fakes::FakeModel;
use serde_json::json;

use super::{KEY, Keyed, assert_answered};
use crate::support::{api::TOKEN, program::command};

#[tokio::test]
async fn a_file_declares_providers_before_their_agents_and_prunes_them() {
    let (Keyed { api, .. }, fake) = (&Keyed::start().await, FakeModel::start().await);
    let file = tempfile::NamedTempFile::new().unwrap();
    let apply = async |text: &str| {
        std::fs::write(&file, text).unwrap();
        let mut apply = command("everturn");
        apply.envs([("EVERTURN_URL", api.url.as_str()), ("EVERTURN_TOKEN", TOKEN), ("KEY", KEY)]);
        let output = apply.args(["apply", "--prune"]).arg(file.path()).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let address = format!("api = 'openai'\nbase_url = '{}/v1'", fake.url());
    let own = format!(
        "[agents.default]\nmodel = 'own/m'\n[providers.own]\n{address}\napi_key = {{ env = 'KEY' }}\n\
         extra_body.metadata = {{ env = 'live' }}\n"
    );
    let both = format!("{own}[providers.local]\n{address}\nprices.m = {{ input = 1, output = 2 }}\n");
    assert_eq!(
        apply(&both).await,
        "provider local: created\nprovider own: created\nagent default: created\n"
    );
    assert_answered(&api.ask("c", json!({"text": "hi"})).await);
    assert_eq!(fake.requests()[0].body["metadata"], json!({"env": "live"}));

    assert_eq!(
        apply(&both).await,
        "provider local: unchanged\nprovider own: set\nagent default: unchanged\n"
    );
    assert!(apply(&own).await.ends_with("provider local: deleted\n"));
    assert_eq!(api.each("providers", "revision").await, [1]);

    let misspelt = apply("[agents.a]\nmodel = 'openai/m'\n[agents.z]\nfallback_models = ['onw/m']\n").await;
    assert!(misspelt.contains("nothing was applied") && misspelt.contains("onw"), "{misspelt}");
    assert!(apply("[agents.a]\nmodel = 'own/m'\n").await.contains("which --prune would delete"));
    assert_eq!(api.each("agents", "name").await, ["default"]);

    let refusal = apply(&format!("[providers.own]\n{address}\napi_key = 12345678\n")).await;
    assert!(
        refusal.contains(":4: providers.own.api_key: must be text") && !refusal.contains("12345678"),
        "{refusal}"
    );
}
