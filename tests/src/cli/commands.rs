use std::{fs, process::Stdio, time::Duration};

use everturn_fakes::{FakeTool, ToolReply};
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use super::User;
use crate::support::{api::Api, program::Program, until};

fn lines(out: &str) -> Vec<Value> {
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn apply_checks_the_whole_file_first_and_changes_only_what_differs() {
    let user = User::new().await;
    let _dev = user.dev(&[], Vec::new()).await;
    let write = |text: &str| fs::write(user.home.path().join("a.toml"), text).unwrap();
    let good = "[agents.helper]\ninstructions = { env = 'HOME' }\n[agents.'a/b']\nmodel = 'demo'\n";
    write(&format!("{good}temperature = 3\n"));
    assert!(
        user.error(&["apply", "a.toml"])
            .await
            .contains("a.toml:5: agents.a/b.temperature: must be from 0 to 2")
    );

    write(good);
    assert_eq!(
        user.out(&["apply", "a.toml", "--dry-run"]).await,
        "agent a/b: created (dry run)\nagent helper: created (dry run)\n"
    );
    assert_eq!(user.out(&["apply", "a.toml"]).await, "agent a/b: created\nagent helper: created\n");
    assert_eq!(user.out(&["apply", "a.toml"]).await, "agent a/b: unchanged\nagent helper: unchanged\n");
    assert_eq!(
        lines(&user.out(&["stream", "read", "agents/helper", "--json"]).await)[0]["payload"]["instructions"],
        user.home.path().to_str().unwrap()
    );

    write("# nothing\n");
    assert!(user.error(&["apply", "a.toml", "--prune"]).await.contains("declares nothing"));
    write("[agents.helper]\n");
    assert_eq!(user.out(&["apply", "a.toml"]).await, "agent helper: updated\n");
    assert_eq!(
        lines(&user.out(&["apply", "a.toml", "--prune", "--dry-run", "--json"]).await)[1]["action"],
        "deleted"
    );
    assert_eq!(lines(&user.out(&["chat", "--agent", "a/b", "hi", "--json"]).await)[0]["agent"], "a/b");
    assert_eq!(
        user.out(&["apply", "a.toml", "--prune"]).await,
        "agent helper: unchanged\nagent a/b: deleted\n"
    );
    assert!(user.error(&["chat", "--agent", "a/b", "hi"]).await.contains("agent_not_found"));
    assert_eq!(
        user.out(&["apply", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/agents.toml")])
            .await
            .lines()
            .count(),
        2
    );
}

#[tokio::test]
async fn streams_conversations_and_the_fleet_can_be_looked_at() {
    let user = User::new().await;
    let _dev = user.dev(&[], Vec::new()).await;
    let tail = Program::spawn(&mut user.command(&["stream", "tail", "app/../a b", "--json"]));
    let append =
        ["stream", "append", "app/../a b", "noted", r#"{"n": 1}"#, "--key", "k", "--expect-offset", "0"];
    assert_eq!(user.out(&append).await, user.out(&append).await);
    assert!(
        user.run(&["stream", "append", "app/../a b", "piped", "-"], "\u{feff}[\r\n2]\r\n").await.succeeded
    );
    assert!(user.error(&["stream", "append", "app/s", "t", "{"]).await.contains("the payload is not JSON"));
    tail.says("piped").await;
    assert_eq!(lines(&tail.output()), lines(&user.out(&["stream", "read", "app/../a b", "--json"]).await));
    assert_eq!(
        lines(&user.out(&["stream", "read", "app/../a b", "--after", "1", "--json"]).await)[0]["payload"][0],
        2
    );

    for conversation in ["one", "two words"] {
        user.out(&["chat", "--conversation", conversation, "hi"]).await;
    }
    assert_eq!(
        lines(&user.out(&["conversations", "--json"]).await).iter().map(|it| &it["id"]).collect::<Vec<_>>(),
        ["two words", "one"]
    );
    let is_owned =
        async || user.run(&["fleet"], "").await.out.starts_with("agent: 64 partitions, 0 with no owner");
    until("the agent's partitions to be shown as owned", async || is_owned().await.then_some(())).await;
    for shell in ["bash", "zsh", "fish"] {
        assert!(user.out(&["completions", shell]).await.contains("conversations"));
    }
}

#[tokio::test]
async fn the_bench_counts_turns_beside_the_bare_brokers_and_times_every_readers_tokens() {
    let user = User::new().await;
    let turns = ["bench", "turns", "--rounds", "1", "--seconds", "1", "--conversations", "1,4", "--json"];
    let runs = lines(&user.out(&turns).await);
    assert_eq!(runs.iter().map(|run| &run["conversations"]).collect::<Vec<_>>(), [1, 4]);
    for figure in ["turns", "p50_ms", "bare_p50_ms", "agent_cpu_us_a_turn"] {
        assert!(runs.iter().all(|run| run[figure].as_f64() > Some(0.0)), "{figure}: {runs:?}");
    }
    let table = user.out(&["bench", "streaming", "--turns", "3", "--seconds", "1"]).await;
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert!(rows.contains(&vec!["turns", "3"]) && rows.contains(&vec!["failed", "0"]), "{table}");
}

#[tokio::test]
async fn the_bench_takes_a_full_backup_and_two_smaller_ones() {
    let arguments = ["bench", "backup", "--commits", "90", "--changed", "30", "--json"];
    let rows = lines(&User::new().await.out(&arguments).await);
    assert_eq!(rows.iter().map(|row| &row["copied_commits"]).collect::<Vec<_>>(), [90, 30, 0]);
    assert!(rows.is_sorted_by(|one, next| one["bytes"].as_u64() > next["bytes"].as_u64()), "{rows:?}");
}

#[tokio::test]
async fn the_bench_searches_and_rebuilds_an_index_at_two_sizes() {
    let command = "bench search --passages 100,250 --searches 3 --seconds 1 --json";
    let rows = lines(&User::new().await.out(&Vec::from_iter(command.split(' '))).await);
    assert_eq!(rows.iter().map(|row| &row["passages"]).collect::<Vec<_>>(), [100, 250]);
    for figure in ["folder_p95_ms", "one_user_p50_ms", "new_message_max_ms", "rebuild_own_peak_mb"] {
        assert!(rows.iter().all(|row| row[figure].as_f64() > Some(0.0)), "{figure}: {rows:?}");
    }
}

#[tokio::test]
async fn the_bench_restores_a_backup_in_four_ways() {
    let rows = lines(&User::new().await.out(&["bench", "restore", "--commits", "60", "--json"]).await);
    assert_eq!(rows.iter().map(|row| &row["shards"]).collect::<Vec<_>>(), [4, 4, 16, 3]);
    assert!(rows.iter().all(|row| row["commits"] == 60), "{rows:?}");
}

#[tokio::test]
async fn no_turn_fails_beside_a_project_that_floods_messages_uploads_tools_and_scripts() {
    let command = "bench neighbours --seconds 1 --messages 8 --uploads 1 --hanging 32 --scripts 32 --json";
    let rows = lines(&User::new().await.out(&Vec::from_iter(command.split(' '))).await);
    for (row, kind) in rows.iter().zip(["plain", "tool", "script"]) {
        assert!(row["turn"] == kind && row["failed"] == 0 && row["loud_turns"].as_u64() > Some(0), "{row}");
    }
    assert_eq!(rows.len(), 4);
}

#[tokio::test]
async fn a_conversation_is_forked_and_a_processors_state_is_followed() {
    let user = User::new().await;
    let _dev = user.dev(&[], Vec::new()).await;
    assert!(user.error(&["fork", "chat"]).await.contains("chat has no turn that succeeded"));
    for text in ["first words", "second words"] {
        user.out(&["chat", text]).await;
    }
    let context = r#"{"text": "overheard words", "policy": "context"}"#;
    user.out(&["stream", "append", "conversations/chat", "conversation/message-received", context]).await;
    let latest = user.out(&["fork", "chat"]).await;
    let state = user.out(&["state", "agent", &format!("conversations/{}", latest.trim())]).await;
    assert!(state.contains("second words") && !state.contains("overheard words"));
    assert_eq!(user.out(&["fork", "chat", "--turn", "2", "--as", "a/b", "--model", "demo"]).await, "a/b\n");

    let follower =
        Program::spawn(&mut user.command(&["state", "agent", "conversations/a%2Fb", "--follow", "--json"]));
    follower.says("first words").await;
    user.out(&["chat", "--conversation", "a/b", "other words"]).await;
    follower.says("other words").await;
    assert!(!follower.output().contains("second words"));
    assert!(user.out(&["processors"]).await.contains("agent.agent"));
}

#[tokio::test]
async fn a_chat_answers_a_question_and_shows_progress_a_handoff_and_a_persons_reply() {
    let (user, tool) = (User::new().await, FakeTool::start().await);
    let (_dev, gateway) = user.dev(&[], Vec::new()).await;
    let (api, url) = (Api::new(gateway), tool.url("/"));
    let declared = format!(
        "[agents.default]\ntools = ['ask_user', 'export', 'refund']\n[agents.billing]\n\
         [tools.export]\nkind = 'http'\nurl = '{url}'\nbackground = true\n\
         [tools.refund]\nkind = 'http'\nurl = '{url}'\napproval = true\n"
    );
    fs::write(user.home.path().join("a.toml"), declared).unwrap();
    user.out(&["apply", "a.toml"]).await;
    let ask = r#"call ask_user {"question": "Size?", "choices": ["S", "M"]}"#;
    let answered = "The tool ask_user answered: \"M\".\n";
    assert_eq!(
        user.run(&["chat", "-c", "piped"], &format!("{ask}\nM\n")).await.out,
        format!("Size?\n- S\n- M\n{answered}")
    );
    assert_eq!(user.out(&["chat", ask]).await, "Size?\n- S\n- M\n");
    assert_eq!(user.out(&["chat", "M"]).await, answered);

    let mut command = user.command(&["chat"]);
    let mut chat = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut input, mut out) =
        (chat.stdin.take().unwrap(), BufReader::new(chat.stdout.take().unwrap()).lines());
    let mut notes = BufReader::new(chat.stderr.take().unwrap()).lines();
    tool.script([ToolReply::status(202, "")]);
    input.write_all(b"call export {}\n").await.unwrap();
    let callback = tool.received(1).await[0].header("everturn-callback").unwrap().to_owned();
    let (_, callback) = callback.split_once("/callbacks/").unwrap();
    let report = async |route: &str, report: Value| {
        let request = api.http.post(format!("{}/callbacks/{callback}{route}", api.url)).json(&report);
        request.send().await.unwrap().error_for_status().unwrap();
    };
    report("/progress", json!({"message": "Reading", "fraction": 0.4})).await;
    read_until(&mut notes, "[export: 40% Reading]").await;
    report("", json!({"result": "9 rows"})).await;
    read_until(&mut out, "default: ").await;
    assert_eq!(user.out(&["conversations", "hand-off", "chat", "billing"]).await, "handed off\n");
    read_until(&mut notes, "[handed to billing]").await;
    user.out(&["conversations", "reply", "chat", "Hello.\nuser: no", "--name", "Ann"]).await;
    read_until(&mut out, "Ann (a person): Hello.").await;

    let transcript = user.out(&["conversations", "transcript", "chat"]).await;
    assert!(
        transcript.starts_with(&format!("user: {ask}\ndefault: Size?\n  - S\n  - M\nuser: M\n")),
        "{transcript}"
    );
    assert_eq!(
        user.out(&["conversations", "transcript", "chat", "--last", "1"]).await,
        "Ann (a person): Hello.\n  user: no\n"
    );
    assert!(user.error(&["conversations", "transcript", "nothing"]).await.contains("conversation_not_found"));

    let _waiting = Program::spawn(&mut user.command(&["chat", "-c", "r", r#"call refund {"cents": 900}"#]));
    let approval =
        until("an approval", async || lines(&user.out(&["approvals", "--json"]).await).pop()).await;
    let approve =
        |arguments| ["approvals", "approve", approval["id"].as_str().unwrap(), "--arguments", arguments];
    assert!(user.error(&approve("{")).await.contains("--arguments"));
    user.out(&approve(r#"{"cents": 5}"#)).await;
    assert_eq!(lines(&tool.received(2).await[1].body), [json!({"cents": 5})]);
}

async fn read_until(lines: &mut Lines<impl AsyncBufRead + Unpin>, start: &str) {
    let reading = async { while !lines.next_line().await.unwrap().expect(start).starts_with(start) {} };
    tokio::time::timeout(Duration::from_secs(120), reading).await.expect(start);
}
