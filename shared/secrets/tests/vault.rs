#![expect(clippy::unwrap_used, reason = "a failure here is a test's failure")]

use std::{sync::Arc, time::Duration};

use clap::Parser;
use everturn_base::{Host, StreamId};
use everturn_broker::MemoryBroker;
use everturn_contracts::secret::{Destination, Secret};
use everturn_journal::{Config, Journal};
use everturn_secrets::{Callback, Error, Keyring, Plaintext, Vault};
use serde_json::{Value, json};

const VALUE: &str = "sesame-1234";

async fn start() -> (Journal, Vault) {
    let broker = Arc::new(MemoryBroker::default());
    let journal = Journal::open(Host::system(), broker, &Config::new("test")).await.unwrap();
    let vault = Vault::new(&journal, &Keyring::of([1; 32]));
    (journal, vault)
}

async fn put(vault: &Vault, project: &str, name: &str, value: &str) -> u64 {
    let origins = ["https://api.example".to_owned()];
    vault.put(project, name, &Plaintext::new(value), &origins, None).await.unwrap().number
}

async fn open(vault: &Vault, project: &str, name: &str) -> Result<String, Error> {
    Ok(vault.open(project, name).await?.value.expose().to_owned())
}

async fn record(journal: &Journal, key: &str) -> Option<Value> {
    Some(serde_json::from_slice(&journal.secrets().get(key).await.unwrap().value?).unwrap())
}

#[tokio::test]
async fn a_secret_is_stored_sealed_and_is_replaced_and_erased() {
    let (journal, vault) = start().await;
    put(&vault, "p", "key", "first").await;
    assert_eq!(put(&vault, "p", "key", VALUE).await, 2);
    let opened = vault.open("p", "key").await.unwrap();
    assert_eq!(opened.value.expose(), VALUE);
    assert!(!opened.allows(Destination::Declared(&url::Url::parse("https://other.example").unwrap())));
    let events = journal.definition::<Secret>("p", "key").unwrap().read(0, 10).await.unwrap();
    assert!(!format!("{events:?} {:?}", record(&journal, "p.secret.key").await.unwrap()).contains(VALUE));
    for _ in 0..2 {
        vault.delete("p", "key", None).await.unwrap();
    }
    assert_eq!(open(&vault, "p", "key").await, Err(Error::NotFound("key".to_owned())));
    assert_eq!(record(&journal, "p.secret.key").await, None);
}

#[tokio::test]
async fn of_puts_that_race_the_last_revision_wins() {
    let (_, vault) = start().await;
    let values = ["a", "b", "c", "d"];
    let revisions = futures::future::join_all(values.map(|value| put(&vault, "p", "key", value))).await;
    let last = revisions.iter().position(|revision| *revision == 4).unwrap();
    assert_eq!(open(&vault, "p", "key").await.unwrap(), values[last]);
}

#[tokio::test]
async fn a_ciphertext_opens_under_no_other_project_name_or_origins() {
    let (journal, vault) = start().await;
    put(&vault, "p", "key", VALUE).await;
    let sealed = record(&journal, "p.secret.key").await.unwrap();
    let mut widened = sealed.clone();
    widened["origins"] = json!([]);
    for (project, name, record) in [("q", "key", &sealed), ("p", "other", &sealed), ("p", "key", &widened)] {
        put(&vault, project, name, "own").await;
        let (bucket, key) = (journal.secrets(), format!("{project}.secret.{name}"));
        bucket.put(&key, record.to_string().into(), bucket.get(&key).await.unwrap().revision).await.unwrap();
        assert!(matches!(open(&vault, project, name).await, Err(Error::Damaged(_))), "{key}");
    }
}

#[tokio::test]
async fn a_purge_takes_one_projects_secrets_and_signing_key() {
    let (_, vault) = start().await;
    for project in ["p", "p.q"] {
        put(&vault, project, "key", VALUE).await;
    }
    let (first, second) = tokio::join!(vault.jwks("p"), vault.jwks("p"));
    assert_eq!(first, second);
    vault.purge("p").await.unwrap();
    assert!(open(&vault, "p", "key").await.is_err() && open(&vault, "p.q", "key").await.is_ok());
    assert_ne!(vault.jwks("p").await, first);
}

#[tokio::test]
async fn a_callback_token_holds_only_for_its_project_and_until_it_expires() {
    let (journal, vault) = start().await;
    let (signer, now) = (vault.signer("p").await.unwrap(), journal.host().now());
    vault.signer("q").await.unwrap();
    let conversation = StreamId::parse("p", "conversations/c").unwrap();
    let callback = Callback { conversation, call: 7, era: 1, expires_at: now + Duration::from_secs(3600) };
    let token = signer.callback_token(&callback);
    assert_eq!(vault.verify_callback("p", &token).await.as_ref(), Ok(&callback));
    let other = signer.callback_token(&Callback { call: 8, ..callback.clone() });
    let spliced = format!("{}.{}", other.split_once('.').unwrap().0, token.split_once('.').unwrap().1);
    let jwt = signer.jwt(&json!([callback.conversation, 7, callback.expires_at]));
    let expired = signer.callback_token(&Callback { expires_at: now, ..callback });
    for (project, token) in [("q", &token), ("none", &token), ("p", &spliced), ("p", &jwt), ("p", &expired)] {
        assert_eq!(vault.verify_callback(project, token).await, Err(Error::BadToken));
    }
    assert_eq!(record(&journal, "none.signing").await, None);
}

#[test]
fn a_malformed_key_is_refused_without_being_printed() {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        _keyring: Keyring,
    }
    let error = Command::try_parse_from(["service", "--secret-key", VALUE]).err().unwrap().to_string();
    assert!(error.contains("EVERTURN_SECRET_KEY must be 32 bytes") && !error.contains(VALUE), "{error}");
}
