//! Real repositories on disk, served by `git http-backend`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::Request;

use super::{Answer, FakeGitHub, ParsedRequest, State, auth::Caller};

/// This mode marks a submodule in a test's commit.
pub const SUBMODULE: &str = "160000";

pub(super) fn git(repository: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.args(arguments).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_DIR", repository).env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

/// Runs git and returns its output, or `None` if it fails.
pub(super) fn output(git: &mut Command, input: &[u8]) -> Option<Vec<u8>> {
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("git is installed");
    let mut stdin = child.stdin.take().expect("it is piped");
    let ended = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().expect("git ends")
    });
    ended.status.success().then_some(ended.stdout)
}

pub(super) fn tip(repository: &Path, branch: &str) -> Option<String> {
    let found =
        output(&mut git(repository, &["rev-parse", "-q", "--verify", &format!("refs/heads/{branch}")]), b"")?;
    Some(String::from_utf8_lossy(&found).trim().to_owned())
}

/// Makes a commit. Each change is a mode, a path and the content, and an empty mode deletes the file.
pub(super) fn commit(repository: &Path, branch: &str, changes: &[(&str, &str, &[u8])]) -> String {
    let parent = tip(repository, branch).map(|tip| format!("from {tip}\n")).unwrap_or_default();
    let head =
        format!("commit refs/heads/{branch}\ncommitter Ann <ann@acme.test> 1 +0000\ndata 4\nWork\n{parent}");
    let mut script = head.into_bytes();
    for (mode, path, content) in changes {
        script.extend(match *mode {
            "" => format!("D {path}\n").into_bytes(),
            SUBMODULE => format!("M {mode} {} {path}\n", "1".repeat(40)).into_bytes(),
            _ => [format!("M {mode} inline {path}\ndata {}\n", content.len()).as_bytes(), content].concat(),
        });
    }
    output(&mut git(repository, &["fast-import", "--quiet"]), &script).expect("the commit is made");
    tip(repository, branch).expect("the branch exists")
}

/// Answers a request from git, which sends a token as its password. An App's own JWT is not such a token.
pub(super) fn answer(state: &State, asked: &ParsedRequest, request: &Request<Bytes>) -> Answer {
    let basic = asked.header("authorization").strip_prefix("Basic ").unwrap_or_default();
    let pair = String::from_utf8(BASE64_STANDARD.decode(basic).unwrap_or_default()).unwrap_or_default();
    let token = pair.strip_prefix("x-access-token:").unwrap_or_default();
    if state.access.identify(token, asked.now).is_none_or(|caller| caller == Caller::App) {
        return Answer::text(401, "Invalid username or token.")
            .with("www-authenticate", "Basic realm=\"GitHub\"");
    }
    let place = request.uri().path()[1..].split_once(".git/");
    let Some((path, rest)) = place.and_then(|(name, rest)| Some((state.repositories.path(name)?, rest)))
    else {
        return Answer::text(404, "Repository not found.");
    };
    let mut backend = git(&path, &["http-backend"]);
    backend
        .env_remove("GIT_DIR")
        .env("PATH_TRANSLATED", path.join(rest))
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "bot"), ("REQUEST_METHOD", &asked.method)])
        .env("QUERY_STRING", request.uri().query().unwrap_or_default())
        .env("CONTENT_TYPE", asked.header("content-type"))
        .env("HTTP_CONTENT_ENCODING", asked.header("content-encoding"))
        .env("GIT_PROTOCOL", asked.header("git-protocol"));
    let Some(printed) = output(&mut backend, request.body()).map(Bytes::from) else {
        return Answer::text(500, "");
    };
    let end = printed.windows(4).position(|it| it == b"\r\n\r\n").expect("a CGI program prints headers");
    let headers = String::from_utf8_lossy(&printed[..end]);
    let header = |name| headers.lines().find_map(|line| line.strip_prefix(name));
    let status = header("Status: ").and_then(|status| status[..3].parse().ok()).unwrap_or(200);
    Answer::text(status, printed.slice(end + 4..))
        .with("content-type", header("Content-Type: ").unwrap_or("text/plain"))
}

impl FakeGitHub {
    /// Makes a person's commit, and returns its id. Each change is a mode, a path and the content, and an
    /// empty mode deletes the file.
    pub fn commit(&self, name: &str, branch: &str, changes: &[(&str, &str, &[u8])]) -> String {
        commit(&self.path(name), branch, changes)
    }

    /// Runs git in a repository, and returns what it printed.
    pub fn git(&self, name: &str, arguments: &[&str]) -> String {
        let printed = output(&mut git(&self.path(name), arguments), b"").expect("git succeeds");
        String::from_utf8_lossy(&printed).trim_end().to_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.hub.state.lock().repositories.path(name).expect("the repository exists")
    }
}
