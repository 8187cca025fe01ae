//! Unpacks Debian testing's nats-server, which needs only libc and so runs on stable releases too.
//! It comes from the machine's own mirror, apt checks its signature, and nothing is installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;

use super::{NAME, command};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const STEP_WITHIN: Duration = Duration::from_secs(120);
const MAX_MIRRORS: usize = 3;

/// The machine's hooks and default release are about its own package lists, not these.
/// apt's download user could not enter the private directory.
const APT_CONF: &str = r#"#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
APT::Update::Error-Mode "any";
APT::Sandbox::User "root";
"#;

/// Returns the binary's path under `work`.
pub(super) async fn fetch(work: &Path) -> Result<PathBuf, String> {
    if !Path::new(KEYRING).exists() {
        return Err("this machine is not Debian (it lacks the archive's keyring)".to_owned());
    }
    // apt reads both formats of source list, and needs no earlier `apt-get update` to do so.
    let format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
    let mut list = Command::new("apt-get");
    list.args(["indextargets", "--no-release-info", "--format", format]);
    let targets = run("apt-get indextargets", &mut list).await?;
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();

    let mut failures = Vec::new();
    for (index, mirror) in mirrors(&targets, &os_release).into_iter().take(MAX_MIRRORS).enumerate() {
        match unpack(mirror, &work.join(index.to_string())).await {
            Ok(binary) => return Ok(binary),
            Err(failure) => failures.push(failure),
        }
    }
    Err(if failures.is_empty() { "apt has no Debian mirror".to_owned() } else { failures.join("; ") })
}

/// Returns the sources that look like Debian's main archive. The likeliest come first, because other vendors also call
/// their suites `stable`.
fn mirrors<'a>(targets: &'a str, os_release: &str) -> Vec<&'a str> {
    let codename = os_release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let codename = codename.map(|name| name.trim_matches('"'));
    let mut mirrors = Vec::new();
    for suite in codename.into_iter().chain(["testing", "unstable", "sid", "oldstable", "stable"]) {
        let suffix = format!(" {suite} main");
        for mirror in targets.lines().filter_map(|line| line.strip_suffix(&suffix)) {
            if !mirrors.contains(&mirror) {
                mirrors.push(mirror);
            }
        }
    }
    mirrors
}

async fn unpack(mirror: &str, work: &Path) -> Result<PathBuf, String> {
    prepare(mirror, work).map_err(|error| format!("could not write to {work:?}: {error}"))?;
    run("apt-get update", apt(work).arg("update")).await?;
    run("apt-get download", apt(work).arg("download").arg(format!("{NAME}/testing"))).await?;

    let package = (fs::read_dir(work).into_iter().flatten().flatten().map(|entry| entry.path()))
        .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
        .ok_or("apt-get download left no package")?;
    let root = work.join("root");
    run("dpkg-deb", Command::new("dpkg-deb").arg("--extract").arg(package).arg(&root)).await?;
    let binary = root.join("usr/sbin").join(NAME);
    if binary.is_file() { Ok(binary) } else { Err(format!("the package has no /usr/sbin/{NAME}")) }
}

fn prepare(mirror: &str, work: &Path) -> io::Result<()> {
    for dir in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(work.join(dir))?;
    }
    fs::write(work.join("apt.conf"), APT_CONF)?;
    let source = format!("deb [signed-by={KEYRING} target=Packages] {mirror} testing main\n");
    fs::write(work.join("sources.list"), source)
}

/// Returns an `apt-get` command that keeps all its state under `work`. The machine's proxy settings still apply.
fn apt(work: &Path) -> Command {
    let mut apt = Command::new("apt-get");
    apt.current_dir(work).args(["-qq", "-c", "apt.conf"]);
    for (key, path) in [
        ("Dir::Etc::sourcelist=", "sources.list"),
        ("Dir::Etc::sourceparts=", "empty"),
        ("Dir::State::lists=", "lists"),
        ("Dir::Cache=", "cache"),
    ] {
        let mut option = OsString::from(key);
        option.push(work.join(path));
        apt.arg("-o").arg(option);
    }
    apt
}

async fn run(name: &str, program: &mut Command) -> Result<String, String> {
    command::stdout(program, STEP_WITHIN).await.map_err(|failure| format!("`{name}` {failure}"))
}

#[cfg(test)]
mod tests {
    use super::mirrors;

    #[test]
    fn the_main_archive_is_tried_once_and_before_lookalikes() {
        let targets = "http://browser.example/ stable main\n\
                       http://mirror.example/security/ bookworm-security main\n\
                       http://engine.example/ bookworm edge\n\
                       http://mirror.example/debian/ bookworm main\n\
                       http://mirror.example/debian/ bookworm main\n\
                       file:/flat/ ./ $(COMPONENT)\n";
        assert_eq!(
            mirrors(targets, "ID=debian\nVERSION_CODENAME=bookworm\n"),
            ["http://mirror.example/debian/", "http://browser.example/"]
        );
    }
}
