//! A stdio server's process: whether it may be started, and making sure that it ends.

use std::{collections::BTreeMap, io, process::Stdio, str::FromStr, time::Duration};

use everturn_base::Host;
use everturn_contracts::tool::Tool;
use everturn_processor::Failure;
use everturn_secrets::Plaintext;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStdin, ChildStdout, Command},
    sync::oneshot,
};

/// Leads the server's process group, and ends the whole group once its input closes. Only this process
/// holds that pipe, so it closes however this process ends.
const WATCHER: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
/// All that a server inherits.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "TMPDIR"];
/// Variables that begin so make loaders and interpreters run other code than the command names.
const STEERING: &str = "LD_ DYLD_ GCONV_ GLIBC_ OPENSSL_ XDG_ BASH SHELLOPTS PS4 ZDOTDIR PYTHON PIP_ PIPX_ UV_ \
    NODE_OPTIONS NODE_PATH NPM_ YARN_ BUN_ DENO_ PERL RUBY GEM_ BUNDLE_ JAVA_ _JAVA_ JDK_ CLASSPATH DOTNET_ \
    CORECLR_ PHP_INI PHPRC GIT_ DOCKER_";
const STDERR_BYTES: u64 = 64 * 1024;
const LAST_WORDS_TIME: Duration = Duration::from_secs(2);

/// The words that a command must begin with.
#[derive(Clone, Debug)]
pub struct AllowedCommand(Vec<String>);

impl FromStr for AllowedCommand {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words = shlex::split(text).ok_or("a quote is not closed")?;
        if words.is_empty() { Err("a command is empty") } else { Ok(Self(words)) }
    }
}

pub(super) fn check(allowed: &[AllowedCommand], tool: &Tool) -> Result<(), Failure> {
    let is_steering = |name: &&String| {
        let name = name.to_ascii_uppercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        !is_plain
            || ["PATH", "HOME", "ENV"].contains(&name.as_str())
            || STEERING.split_whitespace().any(|prefix| name.starts_with(prefix))
    };
    let reason = if !allowed.iter().any(|prefix| tool.command.starts_with(&prefix.0)) {
        "the server's command is not among EVERTURN_MCP_COMMANDS".to_owned()
    } else if let Some(name) = tool.env.keys().find(is_steering) {
        format!("a tool may not set {name}, which could change what its command runs")
    } else {
        return Ok(());
    };
    Err(Failure::permanent("command_not_allowed", reason))
}

/// Dropping it ends the process group.
pub(super) struct Program {
    alive: oneshot::Sender<()>,
    stderr: oneshot::Receiver<Vec<u8>>,
}

impl Program {
    pub fn start(
        host: &Host,
        command: &[String],
        variables: &BTreeMap<String, Plaintext>,
    ) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        let missing = || io::Error::other("it ended at once");
        let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut watcher = clean("/bin/sh")
            .args(["-c", WATCHER])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let (tether, group) = (watcher.stdin.take(), watcher.id().ok_or_else(missing)?);
        let mut server = clean(name)
            .args(arguments)
            .envs(variables.iter().map(|(name, value)| (name, value.expose())))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.cast_signed())
            .spawn()?;
        let (stdout, stdin) = server.stdout.take().zip(server.stdin.take()).ok_or_else(missing)?;
        let mut stderr = server.stderr.take().ok_or_else(missing)?;
        let ((alive, dropped), (said, heard)) = (oneshot::channel(), oneshot::channel());
        host.spawn(async move {
            let mut words = Vec::new();
            let _closed = (&mut stderr).take(STDERR_BYTES).read_to_end(&mut words).await;
            let _unwanted = said.send(words);
            // A server that cannot write there would stop.
            let _closed = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        })
        .detach();
        host.spawn(async move {
            tokio::select! {
                _ = dropped => {}
                _ = server.wait() => {}
            }
            drop(tether);
            let _group_is_gone = watcher.wait().await;
            // It may have left the group for one of its own.
            if let Some(own_group) = server.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                let _has_none = kill_process_group(own_group, Signal::KILL);
            }
            let _reaped = server.kill().await;
        })
        .detach();
        Ok((Self { alive, stderr: heard }, stdout, stdin))
    }

    /// Ends it, and gives the whole lines at the start of its standard error.
    pub async fn last_words(self) -> String {
        drop(self.alive);
        let words = tokio::time::timeout(LAST_WORDS_TIME, self.stderr).await;
        let words = words.ok().and_then(Result::ok).unwrap_or_default();
        String::from_utf8_lossy(&words).rsplit_once('\n').unwrap_or_default().0.to_owned()
    }
}

fn clean(program: &str) -> Command {
    let mut command = Command::new(program);
    let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(inherited).stdin(Stdio::piped());
    command
}

#[cfg(test)]
mod tests {
    use everturn_contracts::tool::Kind;

    use super::*;

    #[test]
    fn a_command_must_begin_with_every_word_of_an_allowed_one_and_set_no_loader_variable() {
        let allowed = ["python3 '/srv/my server.py'".parse().unwrap()];
        let is_allowed = |command: &[&str], variable: &str| {
            let command = command.iter().map(ToString::to_string).collect();
            let env = [(variable.to_owned(), String::new())].into();
            check(&allowed, &Tool { command, env, ..Tool::of_kind(Kind::Mcp) }).is_ok()
        };
        let server = ["python3", "/srv/my server.py", "--verbose"];
        assert!(is_allowed(&server, "GITHUB_TOKEN"));
        for command in [&["python3"][..], &["python3", "-c", "1"], &["python3", "/srv/my server.py2"]] {
            assert!(!is_allowed(command, "TOKEN"), "{command:?}");
        }
        for variable in ["PATH", "LD_PRELOAD", "PYTHONPATH", "npm_config_registry", "A=B"] {
            assert!(!is_allowed(&server, variable), "{variable}");
        }
        assert!(" ".parse::<AllowedCommand>().is_err());
    }
}
