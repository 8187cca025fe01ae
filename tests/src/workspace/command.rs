use std::fs;

use crate::support::{api::TOKEN, installation::Stack, program::command};

#[tokio::test]
async fn a_local_directory_is_shared_mounted_and_changed_and_the_changes_survive_export_and_import() {
    let (stack, local) = (Stack::start().await, tempfile::tempdir().unwrap());
    let run = async |line: &str| {
        let mut everturn = command("everturn");
        everturn.args(line.split(' ')).current_dir(&local).env("EVERTURN_URL", &stack.api.url);
        everturn.env("EVERTURN_TOKEN", TOKEN).env("EVERTURN_NATS_URL", stack.site.brokers.urls());
        let ran = everturn.output().await.unwrap();
        assert!(ran.status.success(), "{line}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    };
    fs::create_dir_all(local.path().join("handbook/shop")).unwrap();
    for (name, text) in
        [("handbook/shop/50%?.md", "Half"), ("handbook/rules.md", "Be kind"), ("mine", "Mine")]
    {
        fs::write(local.path().join(name), text).unwrap();
    }
    run("files put . handbook --folder handbook").await;
    assert!(run("files folders").await.contains("handbook  2"));
    run("files mount docs --folder handbook --conversation c --mode copy_on_write").await;
    run("files put docs/rules.md mine --conversation c").await;
    assert!(run("files list docs --recursive --conversation c").await.contains("docs/shop/50%?.md"));

    run("stream export conversations/c --output c.jsonl").await;
    run("stream import c.jsonl --as conversations/d").await;
    run("files unmount docs --conversation c").await;
    assert!(!run("files mounts --conversation c").await.contains("docs"));
    assert_eq!(run("files get docs/rules.md --conversation d").await, "Mine");
    assert_eq!(run("files get docs/shop/50%?.md --conversation d").await, "Half");
    run("files delete shop --folder handbook").await;
    assert!(!run("files list docs --conversation d").await.contains("shop"));
}
