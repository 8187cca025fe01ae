//! Tests the commands that make, list and restore backups, on real brokers.

use std::{fs, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Host, Timestamp};
use everturn_journal::{Config, Journal};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    Site,
    archive::{events, id, note},
    succeeded,
};
use crate::{
    observability::scrape::scrape,
    support::{
        brokers::Port,
        installation::Installation,
        program::{Program, command},
        until,
    },
};

const PRIVATE: &str = "Nobody else may read this. ";
const S3_CREDENTIALS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "fake-id"), ("AWS_SECRET_ACCESS_KEY", "fake-secret")];

fn key(byte: u8) -> String {
    BASE64_STANDARD.encode([byte; 32])
}

async fn answers(command: &mut Command) -> Vec<Value> {
    let lines = succeeded(command.arg("--json").output().await.unwrap());
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn refusal(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

/// Takes a chain of backups whose first has several parts, and restores it on another broker.
async fn back_up_and_restore(variables: &[(&str, &str)]) {
    let (old, new) = tokio::join!(Site::new(), Site::new());
    let everturn = |site: &Site, arguments: &[&str]| {
        let mut command = site.command(arguments);
        command.envs(variables.iter().copied()).env("EVERTURN_BACKUP_KEY", key(1));
        // A restore from a store needs no disk.
        command.env("TMPDIR", "/nonexistent");
        command
    };
    let (gateway, _) =
        Installation::serve(old.command(&["serve", "gateway"]).env("EVERTURN_OPS_LISTEN", "127.0.0.1:0"))
            .await;
    let (journal, large) = (old.journal().await, PRIVATE.repeat((9 << 20) / PRIVATE.len() + 1));
    let blob = journal.stream(&id("app/kept")).put_blob(&large.clone().into_bytes().into()).await.unwrap();
    for stream in ["app/kept", "app/erased"] {
        note(&journal, &id(stream), None).await;
    }
    assert!(refusal(&mut everturn(&new, &["restore"])).await.contains("holds no backup"));
    let full = answers(&mut everturn(&old, &["backup"])).await.remove(0);

    note(&journal, &id("app/kept"), None).await;
    let erased = journal.stream(&id("app/erased"));
    erased.remove("test", None).await.unwrap();
    erased.purge_removed().await.unwrap();
    let second = answers(&mut everturn(&old, &["backup"])).await.remove(0);
    assert_eq!((&full["kind"], &second["kind"]), (&json!("full"), &json!("incremental")));
    assert!(
        full["bytes"].as_u64().unwrap() > 9 << 20 && second["bytes"].as_u64().unwrap() < 100_000,
        "{second}"
    );
    let listed = answers(&mut everturn(&old, &["backups"])).await;
    let listed = Vec::from_iter(listed.iter().map(|it| json!([it["id"], it["state"]])));
    assert_eq!(listed, [json!([full["id"], "whole"]), json!([second["id"], "whole"])]);

    let at = full["id"].as_str().unwrap();
    assert_eq!(
        answers(&mut everturn(&new, &["restore", "--check", "--at", at])).await[0]["checksum"],
        full["checksum"]
    );
    let wrong_key = refusal(everturn(&new, &["restore"]).env("EVERTURN_BACKUP_KEY", key(2))).await;
    assert!(wrong_key.contains("another EVERTURN_BACKUP_KEY"), "{wrong_key}");
    answers(&mut everturn(&new, &["restore"])).await;
    new.run(&["verify"]).await;
    let restored = new.journal().await;
    assert_eq!(events(&restored, &id("app/kept")).await, events(&journal, &id("app/kept")).await);
    assert!(restored.stream(&id("app/kept")).blob(&blob).await.unwrap().unwrap() == large);
    let notes = new.search("test/noted").await;
    assert!(notes.iter().all(|subject| !subject.ends_with("erased")), "{notes:?}");

    let taken_at: Timestamp = serde_json::from_value(second["taken_at"].clone()).unwrap();
    let series = format!("everturn_last_backup_timestamp_seconds {}\n", taken_at.as_micros() / 1_000_000);
    until(&series, async || scrape(&gateway).await.contains(&series).then_some(())).await;

    let third = answers(&mut everturn(&new, &["backup", "--keep-days", "0"])).await.remove(0);
    assert_eq!((&third["kind"], &third["pruned"]), (&json!("full"), &json!(2)));
    assert_eq!(answers(&mut everturn(&new, &["backups"])).await.len(), 1);
}

#[tokio::test]
async fn a_chain_in_a_folder_is_restored_and_then_pruned() {
    let folder = tempfile::tempdir().unwrap();
    back_up_and_restore(&[(
        "EVERTURN_BACKUP_URL",
        &format!("file://{}/new/folder", folder.path().display()),
    )])
    .await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS, which scripts/test_s3.sh fetches"]
async fn a_chain_in_s3_is_restored_and_then_pruned() {
    let (folder, [(_, id), (_, secret)]) = (tempfile::tempdir().unwrap(), S3_CREDENTIALS);
    let identity = json!({"name": "test", "credentials": [{"accessKey": id, "secretKey": secret}], "actions": ["Admin"]});
    fs::write(folder.path().join("identities.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let mut weed = Command::new(std::env::var_os("EVERTURN_TEST_WEED").expect("the path of `weed`"));
    weed.env_clear().kill_on_drop(true).current_dir(folder.path()).args(["server", "-s3", "-dir=."]);
    weed.args(["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]);
    weed.args(["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]);
    weed.args([
        "-s3.config=identities.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
    ]);
    let ports = ["s3", "master", "volume", "filer"].map(|part| {
        let (http, grpc) = (Port::reserve(), Port::reserve());
        weed.args([format!("-{part}.port={}", http.number), format!("-{part}.port.grpc={}", grpc.number)]);
        (http, grpc)
    });
    let (_weed, endpoint) = (Program::spawn(&mut weed), format!("http://127.0.0.1:{}", ports[0].0.number));
    until("the bucket", async || {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--noproxy", "*", "--request", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args([
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "--user",
            &format!("{id}:{secret}"),
        ]);
        curl.arg(format!("{endpoint}/backups")).output().await.unwrap().status.success().then_some(())
    })
    .await;

    let mut variables = vec![("AWS_ENDPOINT", endpoint.as_str()), ("AWS_ALLOW_HTTP", "true")];
    variables.extend(S3_CREDENTIALS);
    variables.push(("EVERTURN_BACKUP_URL", "s3://backups/everturn"));
    back_up_and_restore(&variables).await;

    let mut stranger = command("everturn");
    stranger
        .arg("backups")
        .envs(variables)
        .env("EVERTURN_BACKUP_KEY", key(1))
        .env("AWS_SECRET_ACCESS_KEY", "wrong");
    let error = refusal(&mut stranger).await;
    assert!(error.contains("cannot list s3://backups/everturn") && error.contains("403"), "{error}");
}

#[tokio::test]
async fn an_encrypted_backup_goes_through_pipes_and_a_file() {
    let ((old, new), folder) = (tokio::join!(Site::new(), Site::new()), tempfile::tempdir().unwrap());
    let journal = Journal::open(Host::system(), old.broker().await, &Config::new("everturn")).await.unwrap();
    journal.stream(&id("app/a")).put_blob(&PRIVATE.into()).await.unwrap();
    note(&journal, &id("app/a"), None).await;
    let holds_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(PRIVATE);
    assert!(holds_text(&old.command(&["backup", "-"]).output().await.unwrap().stdout));

    let piped = old.command(&["backup", "-"]).env("EVERTURN_BACKUP_KEY", key(1)).output().await.unwrap();
    assert!(piped.status.success() && !holds_text(&piped.stdout));
    for arguments in [&["restore", "--check", "-"][..], &["restore", "-"]] {
        let mut restore = new.command(arguments);
        restore
            .env("EVERTURN_BACKUP_KEY", key(1))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut restore = restore.spawn().unwrap();
        restore.stdin.take().unwrap().write_all(&piped.stdout).await.unwrap();
        assert!(succeeded(restore.wait_with_output().await.unwrap()).contains("1 commits"));
    }
    assert_eq!(events(&new.journal().await, &id("app/a")).await, events(&journal, &id("app/a")).await);

    let (abandoned, running) =
        (folder.path().join(".everturn-partial-a"), folder.path().join(".everturn-partial-b"));
    for partial in [&abandoned, &running] {
        fs::write(partial, "half a backup").unwrap();
    }
    let lock = fs::File::open(&running).unwrap();
    lock.lock().unwrap();
    let file = folder.path().join("backup").to_str().unwrap().to_owned();
    answers(old.command(&["backup", &file]).env("EVERTURN_BACKUP_KEY", key(1))).await;
    assert_eq!((abandoned.exists(), running.exists()), (false, true));
    assert!(old.refusal(&["restore", "--check", &file]).await.contains("set EVERTURN_BACKUP_KEY"));
    answers(old.command(&["restore", "--check", &file]).env("EVERTURN_BACKUP_KEY", key(1))).await;

    let doctor =
        String::from_utf8(old.command(&["doctor", "--json"]).output().await.unwrap().stdout).unwrap();
    assert!(doctor.contains(r#""check":"backup","status":"ok""#), "{doctor}");
}

#[tokio::test]
async fn a_store_that_is_named_wrongly_is_refused_with_the_cause() {
    for (arguments, key, cause) in [
        (&["backups", "file:///nonexistent"][..], String::new(), "a store needs EVERTURN_BACKUP_KEY"),
        (&["backups", "file:///nonexistent"], "short".to_owned(), "must be 32 bytes in base64"),
        (&["backups", "file://relative"], key(1), "is no store"),
        (&["backups", "monday.backup"], key(1), "is no store"),
        (&["restore", "file:///nonexistent", "--at", "monday"], key(1), "no backup's id"),
        (
            &["restore", "monday.backup", "--at", "20270104T030000.125Z-9f3a07c2"],
            key(1),
            "--at chooses among",
        ),
    ] {
        let error = refusal(command("everturn").args(arguments).env("EVERTURN_BACKUP_KEY", key)).await;
        assert!(error.contains(cause), "{error}");
    }
}
