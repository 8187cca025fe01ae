//! Tokens, credentials files and TLS, each against a broker that demands it.

use std::{fs, process::Stdio};

use everturn::local_broker::Tethered;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{
    brokers,
    installation::Installation,
    program::{Program, command},
    until,
};

struct Guarded {
    _server: Tethered,
    url: String,
}

impl Guarded {
    async fn start(folder: &TempDir, security: &str) -> Self {
        let binary = brokers::binary().await;
        let config = format!(
            "listen: \"127.0.0.1:-1\"\njetstream {{ store_dir: store, sync_interval: always, max_file_store: 8GB }}\n{security}"
        );
        fs::write(folder.path().join("nats.conf"), config).unwrap();
        let log = folder.path().join("log");
        let server = Tethered::spawn(
            &binary,
            folder.path(),
            "nats.conf",
            Stdio::null(),
            fs::File::create(&log).unwrap(),
        )
        .unwrap();
        let address = async || {
            Some(
                fs::read_to_string(&log)
                    .unwrap()
                    .split_once("client connections on ")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        Self { _server: server, url: until("the broker's address", address).await }
    }

    async fn admits(&self, folder: &TempDir, settings: &[(&str, &str)]) {
        let service = |name| {
            let mut service = command(name);
            service.current_dir(folder).env("EVERTURN_NATS_URL", &self.url).envs(settings.iter().copied());
            service
        };
        let _agent = Program::spawn(&mut service("everturn-agent"));
        let (_gateway, api) = Installation::serve(&mut service("everturn-gateway")).await;
        assert_eq!(api.ask("c", json!({"text": "hi"})).await["status"], "succeeded");
        let verified = service("everturn").arg("verify").output().await.unwrap();
        assert!(String::from_utf8(verified.stdout).unwrap().contains("1 settled, 0 open"));
    }

    async fn refuses(&self, folder: &TempDir, settings: &[(&str, &str)], cause: &str) {
        let mut agent = Program::spawn(
            command("everturn-agent")
                .current_dir(folder)
                .env("EVERTURN_NATS_URL", &self.url)
                .envs(settings.iter().copied()),
        );
        assert!(!agent.ended().await.success());
        assert!(
            agent.output().contains(cause) && !agent.output().contains("wrong-secret"),
            "{}",
            agent.output()
        );
    }
}

#[tokio::test]
async fn a_token_admits_and_a_wrong_one_is_an_error_that_does_not_quote_it() {
    let folder = TempDir::new().unwrap();
    let broker = Guarded::start(&folder, "authorization { token: right, timeout: 30 }").await;
    broker.refuses(&folder, &[("EVERTURN_NATS_TOKEN", "wrong-secret")], "authorization").await;
    broker.admits(&folder, &[("EVERTURN_NATS_TOKEN", "right")]).await;
}

#[tokio::test]
async fn a_credentials_file_admits() {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
    use nkeys::KeyPair;
    let jwt = |issuer: &KeyPair, subject: &KeyPair, mut claims: serde_json::Value| {
        claims["version"] = 2.into();
        let body = json!({"jti": "test", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "test", "nats": claims});
        let signed = format!(
            "{}.{}",
            BASE64.encode(r#"{"typ":"JWT","alg":"ed25519-nkey"}"#),
            BASE64.encode(body.to_string())
        );
        format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
    };
    let (operator, system, account, user) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account(), KeyPair::new_user());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
    let security = format!(
        "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{1}: {}\n{}: {}\n}}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    );
    let credentials = format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1})),
        user.seed().unwrap(),
    );
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("user.creds"), credentials.replace('\n', "\r\n")).unwrap();
    let broker = Guarded::start(&folder, &security).await;
    broker.refuses(&folder, &[], "authorization").await;
    broker.refuses(&folder, &[("EVERTURN_NATS_CREDS", "missing.creds")], "missing.creds").await;
    broker.admits(&folder, &[("EVERTURN_NATS_CREDS", "user.creds")]).await;
}

#[tokio::test]
async fn mutual_tls_admits_and_an_unknown_authority_is_not_trusted() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, pem: String| fs::write(folder.path().join(name), pem).unwrap();
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(name, authority.pem());
        authority
    };
    let (ours, _) = (authority("ca.pem"), authority("other.pem"));
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        write(
            &format!("{name}.pem"),
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ours).unwrap().pem(),
        );
        write(&format!("{name}.key"), key.serialize_pem());
    }
    let broker = Guarded::start(
        &folder,
        "tls { cert_file: server.pem, key_file: server.key, ca_file: ca.pem, verify: true, timeout: 30 }",
    )
    .await;
    let client = |authority| {
        [
            ("EVERTURN_NATS_CA", authority),
            ("EVERTURN_NATS_CERT", "client.pem"),
            ("EVERTURN_NATS_KEY", "client.key"),
        ]
    };
    let mut distrustful = command("everturn-agent");
    let distrustful = Program::spawn(
        distrustful.current_dir(&folder).env("EVERTURN_NATS_URL", &broker.url).envs(client("other.pem")),
    );
    distrustful.says("invalid peer certificate").await;
    broker.admits(&folder, &client("ca.pem")).await;
}
