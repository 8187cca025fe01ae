//! This module runs one git process, with limits on time and disk and without this machine's git settings.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use everturn_github_contract::limits;
use everturn_sdk::Failure;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Folder, blocking, unusable};

/// At most this much output is held in memory. It has room for a batch of files, or for the listing of the
/// largest tree.
const OUTPUT_BYTES: usize = 4 * everturn_workspace_contract::limits::FILE_BYTES;
const STDERR_CHARS: usize = 400;
const CHECKS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));
/// Git reads the file of this name as its standard input.
pub(super) const INPUT: &str = "input";

/// Git inherits these variables, because the API client obeys the same proxy settings.
const INHERITED: [&str; 8] =
    ["PATH", "HTTPS_PROXY", "https_proxy", "http_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"];
const RENAMED: [(&str, &str); 3] =
    [("HTTP_PROXY", "http_proxy"), ("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")];
const VARIABLES: [(&str, &str); 4] = [
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ALLOW_PROTOCOL", "http:https"),
    // Git's error messages are parsed, so they must be in English.
    ("LC_ALL", "C"),
];
const SETTINGS: [(&str, &str); 7] = [
    // A redirect could take the token to another host.
    ("http.followRedirects", "false"),
    // This also ends a git process whose worker was killed.
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
    ("fetch.unpackLimit", "1"),
    ("maintenance.auto", "false"),
    ("core.bigFileThreshold", "16m"),
    ("pack.threads", "1"),
];

pub(super) struct Run {
    arguments: Vec<String>,
    /// This text is written to [`INPUT`] before git starts.
    input: Option<String>,
    header: Option<String>,
    settings: Vec<(&'static str, String)>,
}

pub(super) struct Finished {
    pub has_succeeded: bool,
    pub output: Bytes,
    /// This holds the beginning of git's standard error, on one line.
    pub stderr: String,
}

impl Run {
    pub fn of<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            arguments: arguments.into_iter().map(str::to_owned).collect(),
            input: None,
            header: None,
            settings: Vec::new(),
        }
    }

    pub fn input(self, input: String) -> Self {
        Self { input: Some(input), ..self }
    }

    pub fn header(self, header: String) -> Self {
        Self { header: Some(header), ..self }
    }

    pub fn settings(self, settings: Vec<(&'static str, String)>) -> Self {
        Self { settings, ..self }
    }

    pub fn name(&self) -> &str {
        self.arguments.first().map_or("", String::as_str)
    }

    /// Runs git in the folder. Git and its helpers are killed if the future is dropped.
    pub async fn run_in(self, folder: Arc<Folder>) -> Result<Finished, Failure> {
        let (_waiting, waiter) = mpsc::channel();
        blocking(move || {
            let mut child = self.spawn(&folder).map_err(unusable)?;
            let has_succeeded = wait_within_limits(&mut child, &folder, &waiter).inspect_err(|_| {
                let _killed_or_gone = kill_process_group(Pid::from_child(&child), Signal::KILL);
                let _reaped = child.wait();
            })?;
            let output = read(&folder.path("output"), OUTPUT_BYTES + 1).map_err(unusable)?;
            if output.len() > OUTPUT_BYTES {
                return Err(too_large(format!("git {} printed more than {OUTPUT_BYTES} bytes", self.name())));
            }
            let errors = read(&folder.path("errors"), OUTPUT_BYTES).map_err(unusable)?;
            Ok(Finished { has_succeeded, output: output.into(), stderr: self.stderr(&errors) })
        })
        .await
    }

    fn spawn(&self, folder: &Folder) -> io::Result<Child> {
        if let Some(input) = &self.input {
            fs::write(folder.path(INPUT), input)?;
        }
        let mut git = Command::new("git");
        git.args(&self.arguments).current_dir(folder.directory.path()).process_group(0).env_clear();
        for (ours, gits) in RENAMED.into_iter().chain(INHERITED.map(|name| (name, name))) {
            git.envs(env::var_os(ours).filter(|value| !value.is_empty()).map(|value| (gits, value)));
        }
        let header = self.header.as_deref().map(|header| ("http.extraHeader", header));
        let own = self.settings.iter().map(|(key, value)| (*key, value.as_str()));
        let settings: Vec<_> = SETTINGS.into_iter().chain(own).chain(header).collect();
        for (index, (key, value)) in settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git.env("GIT_CONFIG_COUNT", settings.len().to_string())
            .env("GIT_DIR", folder.path("repository"))
            .env("HOME", folder.directory.path())
            .envs(VARIABLES)
            .stdin(File::options().read(true).append(true).create(true).open(folder.path(INPUT))?)
            .stdout(File::create(folder.path("output"))?)
            .stderr(File::create(folder.path("errors"))?)
            .spawn()
    }

    /// Shortens git's standard error and removes the token. Git repeats what a server says, and a server may
    /// repeat what it was sent.
    fn stderr(&self, errors: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(errors).into_owned();
        if let Some(secret) = self.header.as_ref().and_then(|header| header.rsplit(' ').next()) {
            text = text.replace(secret, "[token]");
        }
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1).take(STDERR_CHARS).collect()
    }
}

/// Waits for git, and returns whether it succeeded. After an error the process is still running.
fn wait_within_limits(child: &mut Child, folder: &Folder, waiter: &Receiver<()>) -> Result<bool, Failure> {
    let (started, (mut pause, longest)) = (Instant::now(), CHECKS);
    loop {
        if let Some(status) = child.try_wait().map_err(unusable)? {
            return Ok(status.success());
        }
        if size_of(folder.directory.path()) > limits::GIT_SCRATCH_BYTES as u64 {
            return Err(too_large(format!(
                "git needs more than {} bytes of disk",
                limits::GIT_SCRATCH_BYTES
            )));
        }
        let is_wanted = waiter.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
        if !is_wanted || started.elapsed() > limits::GIT_TIME {
            let message = format!("git did not finish in {} s", limits::GIT_TIME.as_secs());
            return Err(Failure::transient("git_timeout", message));
        }
        pause = (pause * 3 / 2).min(longest);
    }
}

fn size_of(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_of(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

fn read(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn too_large(message: String) -> Failure {
    Failure::permanent("repository_too_large", message)
}
