use std::{
    env,
    fs::{self, File},
    future,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::files::{CONFIG, LOCK, PID};
use crate::local_broker::{Error, LocalBroker, locate, lock};

const PATIENCE: Duration = Duration::from_secs(120);

async fn binary() -> PathBuf {
    locate(env::var_os("EVERTURN_NATS_SERVER").as_deref().map(Path::new)).await.unwrap()
}

async fn start(dir: &Path) -> LocalBroker {
    LocalBroker::start(&binary().await, dir).await.unwrap()
}

fn pid(dir: &Path) -> Pid {
    Pid::from_raw(fs::read_to_string(dir.join(PID)).unwrap().parse().unwrap()).unwrap()
}

/// Splits a broker's URL into the user, the password and the address.
fn parts(url: &str) -> (&str, &str, &str) {
    let (login, address) = url.strip_prefix("nats://").unwrap().split_once('@').unwrap();
    let (user, password) = login.split_once(':').unwrap();
    (user, password, address)
}

/// Makes one request with no retry, so that the test fails if the broker was returned before it was ready.
async fn request(url: &str, subject: &str, body: &str) -> Result<Value, String> {
    let (user, pass, address) = parts(url);
    let login = json!({"user": user, "pass": pass, "verbose": false});
    let length = body.len();
    let script = format!("CONNECT {login}\r\nSUB reply 1\r\nPUB {subject} reply {length}\r\n{body}\r\n");
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(script.as_bytes()).await.unwrap();
    let mut lines = BufReader::new(stream).lines();
    loop {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        if line.starts_with("-ERR") {
            return Err(line);
        } else if line.starts_with('{') {
            return Ok(serde_json::from_str(&line).unwrap());
        }
    }
}

async fn create_stream(url: &str) {
    let config = json!({"name": "notes", "max_bytes": 512_u64 << 30}).to_string();
    let reply = request(url, "$JS.API.STREAM.CREATE.notes", &config).await.unwrap();
    assert_eq!(reply["did_create"], true, "{reply}");
}

async fn append(url: &str) -> Value {
    request(url, "notes", "a note").await.unwrap()["seq"].take()
}

/// Returns the state and command line of every living process in `group`.
async fn members(group: Pid) -> Vec<String> {
    let ps = Command::new("ps").args(["-A", "-ww", "-o", "pgid=", "-o", "stat=", "-o", "args="]).output();
    let prefix = format!("{} ", group.as_raw_nonzero());
    String::from_utf8_lossy(&ps.await.unwrap().stdout)
        .lines()
        .filter_map(|line| Some(line.trim_start().strip_prefix(&prefix)?.trim_start().to_owned()))
        .filter(|member| !member.starts_with('Z'))
        .collect()
}

async fn assert_ends(group: Pid) {
    let ended = async {
        while !members(group).await.is_empty() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    assert!(timeout(PATIENCE, ended).await.is_ok(), "still running: {:?}", members(group).await);
}

/// Another process that has started a broker, and leads a process group as a shell's job does.
struct Owner {
    process: Child,
    pid: Pid,
    url: String,
}

impl Owner {
    const DIR: &str = "EVERTURN_TEST_OWNER_DIR";

    /// Runs the calling test again in a new process. That test must begin with `play_if_asked`.
    async fn spawn(dir: &Path) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env(Self::DIR, dir)
            .stdout(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let pid = Pid::from_raw(process.id().unwrap().cast_signed()).unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        loop {
            let line = lines.next_line().await.unwrap().expect("the owner starts a broker");
            if line.starts_with("nats://") {
                return Self { process, pid, url: line };
            }
        }
    }

    /// In the owner's process, holds a broker and never returns. Elsewhere, does nothing.
    async fn play_if_asked() {
        let Some(dir) = env::var_os(Self::DIR) else { return };
        // Like `everturn dev`, it survives Ctrl-C.
        let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()).unwrap();
        let broker = start(Path::new(&dir)).await;
        println!("\n{}", broker.url());
        future::pending::<()>().await;
    }
}

#[tokio::test]
async fn data_survives_a_restart_in_a_directory_with_an_awkward_name() {
    let root = tempdir().unwrap();
    let dir = root.path().join(r#"it's "my" $HOME \ données 数据"#);
    let broker = start(&dir).await;
    create_stream(broker.url()).await;
    assert_eq!(append(broker.url()).await, 1);
    broker.stop().await;

    assert!(dir.join("jetstream").is_dir());
    assert_eq!(append(start(&dir).await.url()).await, 2);
}

#[tokio::test]
async fn the_password_is_required_and_kept_private() {
    let dir = tempdir().unwrap();
    let broker = start(dir.path()).await;
    let (_, password, address) = parts(broker.url());

    assert!(address.starts_with("127.0.0.1:"));
    let refusal = request(&broker.url().replace(password, "wrong"), "$JS.API.INFO", "").await.unwrap_err();
    assert!(refusal.contains("Authorization Violation"), "{refusal}");
    assert_eq!(fs::metadata(dir.path().join(CONFIG)).unwrap().permissions().mode() & 0o777, 0o600);
    let processes = members(pid(dir.path())).await;
    assert_eq!(processes.len(), 2, "the server and its watcher: {processes:?}");
    let log = fs::read_to_string(broker.files.log()).unwrap();
    assert!(!format!("{processes:?} {log} {broker:?}").contains(password));
}

#[tokio::test]
async fn an_early_exit_is_reported_with_the_end_of_the_log() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("jetstream"), "not a directory").unwrap();
    let error = LocalBroker::start(&binary().await, dir.path()).await.unwrap_err();
    assert!(matches!(error, Error::Exited { .. }), "{error}");
    assert!(error.to_string().contains("not a directory"), "{error}");
}

#[tokio::test]
async fn a_missing_binary_is_named_in_the_error() {
    let dir = tempdir().unwrap();
    let error = LocalBroker::start(&dir.path().join("absent"), dir.path()).await.unwrap_err();
    assert!(error.to_string().contains("absent"), "{error}");
}

#[tokio::test]
async fn exited_resolves_when_the_broker_dies() {
    let dir = tempdir().unwrap();
    let mut broker = start(dir.path()).await;
    assert!(timeout(Duration::ZERO, broker.exited()).await.is_err());
    create_stream(broker.url()).await;

    kill_process(pid(dir.path()), Signal::KILL).unwrap();
    let error = timeout(PATIENCE, broker.exited()).await.unwrap();
    assert!(error.to_string().contains("SIGKILL"), "{error}");
    broker.stop().await;
}

#[tokio::test]
async fn stop_lets_the_broker_shut_down() {
    let dir = tempdir().unwrap();
    let broker = start(dir.path()).await;
    let (group, log) = (pid(dir.path()), broker.files.log());
    broker.stop().await;
    assert!(fs::read_to_string(log).unwrap().contains("JetStream Shutdown"));
    assert_ends(group).await;
}

#[tokio::test]
async fn dropping_ends_the_broker_and_its_watcher() {
    let dir = tempdir().unwrap();
    let broker = start(dir.path()).await;
    let group = pid(dir.path());
    drop(broker);
    assert_ends(group).await;
}

#[tokio::test]
async fn a_directory_in_use_is_refused_and_its_broker_left_alone() {
    let dir = tempdir().unwrap();
    let (binary, first) = (binary().await, start(dir.path()).await);
    let group = pid(dir.path());

    tokio::time::pause();
    let error = LocalBroker::start(&binary, dir.path()).await.unwrap_err();
    tokio::time::resume();

    assert!(matches!(error, Error::InUse { .. }), "{error}");
    assert_eq!(pid(dir.path()), group);
    create_stream(first.url()).await;
}

#[tokio::test]
async fn a_start_waits_until_the_store_is_free() {
    let dir = tempdir().unwrap();
    let binary = binary().await;
    let held: File = lock::acquire(&dir.path().join(LOCK), "", PATIENCE).await.unwrap().unwrap();
    let mut starting = Box::pin(LocalBroker::start(&binary, dir.path()));
    assert!(timeout(Duration::from_millis(100), &mut starting).await.is_err());
    assert!(!dir.path().join(CONFIG).exists());

    drop(held);
    create_stream(starting.await.unwrap().url()).await;
}

#[tokio::test]
async fn a_broker_ends_when_its_owner_is_killed_even_if_it_hangs() {
    Owner::play_if_asked().await;
    let dir = tempdir().unwrap();
    let mut owner = Owner::spawn(dir.path()).await;
    let group = pid(dir.path());
    kill_process(group, Signal::STOP).unwrap();
    owner.process.kill().await.unwrap();
    assert_ends(group).await;
}

#[tokio::test]
async fn a_broker_ends_when_its_owners_whole_group_is_killed() {
    Owner::play_if_asked().await;
    let dir = tempdir().unwrap();
    let owner = Owner::spawn(dir.path()).await;
    let group = pid(dir.path());
    kill_process_group(owner.pid, Signal::KILL).unwrap();
    assert_ends(group).await;
}

#[tokio::test]
async fn ctrl_c_does_not_reach_the_broker() {
    Owner::play_if_asked().await;
    let dir = tempdir().unwrap();
    let owner = Owner::spawn(dir.path()).await;
    kill_process_group(owner.pid, Signal::INT).unwrap();
    assert_ne!(getpgid(Some(pid(dir.path()))).unwrap(), owner.pid);
    create_stream(&owner.url).await;
}

#[tokio::test]
async fn a_start_right_after_a_kill_follows_the_old_broker_and_finds_its_data() {
    Owner::play_if_asked().await;
    let dir = tempdir().unwrap();
    let binary = binary().await;
    let owner = Owner::spawn(dir.path()).await;
    create_stream(&owner.url).await;
    assert_eq!(append(&owner.url).await, 1);
    let old = pid(dir.path());

    kill_process(owner.pid, Signal::KILL).unwrap();
    let broker = LocalBroker::start(&binary, dir.path()).await.unwrap();
    assert_eq!(append(broker.url()).await, 2);
    assert_ends(old).await;
}
