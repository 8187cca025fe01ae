//! Runs services in Docker containers that have a limit on their memory.
//!
//! The image is empty, and this machine's libraries are mounted into it, so no registry is needed.

use std::{
    collections::BTreeMap,
    io::{Seek, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tokio::process::Child;

use super::load::fresh_name;

const LENT: [&str; 7] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ssl", "/etc/pki", "/usr/share/ca-certificates"];
const PROGRAM: &str = "/program";
/// An archive with no files is two blocks of zeros.
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];

/// Dropping this removes its containers and their image.
pub struct Containers {
    image: String,
    limit: String,
    /// Each service's container.
    names: BTreeMap<String, String>,
}

impl Containers {
    pub fn new(limit_mib: u32) -> Result<Self> {
        let (image, mut archive) = (format!("everturn-bench-{}", fresh_name()), tempfile::tempfile()?);
        archive.write_all(&EMPTY_ARCHIVE)?;
        archive.rewind()?;
        docker(&["import", "-", &image], archive.into())
            .context("containers need Docker; pass --no-containers to do without them")?;
        Ok(Self { image, limit: format!("{limit_mib}m"), names: BTreeMap::new() })
    }

    /// Runs a service's command in a new container. The child is Docker's client, which shows the service's output.
    pub fn run(&mut self, service: &str, command: &Command) -> Result<Child> {
        let name = format!("{}-{service}", self.image);
        let mut run = tokio::process::Command::new("docker");
        run.args(["run", "--name", &name, "--network", "host", "--read-only", "--tmpfs", "/tmp"]);
        run.args(["--memory", &self.limit, "--memory-swap", &self.limit]);
        let program = Path::new(command.get_program()).canonicalize()?;
        let lent = LENT.iter().map(|path| (Path::new(path), *path)).filter(|(path, _)| path.exists());
        for (source, target) in lent.chain([(&*program, PROGRAM)]) {
            run.arg("--volume").arg(format!("{}:{target}:ro", source.display()));
        }
        // The values go through the client's environment, since anyone can read its arguments.
        for (variable, value) in command.get_envs() {
            run.arg("--env").arg(variable).env(variable, value.unwrap_or_default());
        }
        run.args([self.image.as_str(), PROGRAM])
            .args(command.get_args())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        self.names.insert(service.to_owned(), name);
        Ok(run.spawn()?)
    }

    /// Returns each service's name and the id of its process on this machine.
    pub fn processes(&self) -> Result<Vec<(&str, Option<u32>)>> {
        let ids = self.inspect("{{.State.Pid}}")?.into_iter();
        Ok(ids.map(|(service, id)| (service, id.parse().ok().filter(|id| *id > 0))).collect())
    }

    /// Returns the services in which the kernel has killed a process for want of memory.
    pub fn out_of_memory(&self) -> Result<Vec<&str>> {
        let flags = self.inspect("{{.State.OOMKilled}}")?.into_iter();
        Ok(flags.filter(|(_, flag)| flag == "true").map(|(service, _)| service).collect())
    }

    fn inspect(&self, format: &str) -> Result<Vec<(&str, String)>> {
        let mut arguments = vec!["container", "inspect", "--format", format];
        arguments.extend(self.names.values().map(String::as_str));
        let lines = docker(&arguments, Stdio::null())?;
        Ok(self.names.keys().map(String::as_str).zip(lines.lines().map(str::to_owned)).collect())
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        let mut containers = vec!["rm", "--force"];
        containers.extend(self.names.values().map(String::as_str));
        for arguments in [containers, vec!["rmi", &self.image]] {
            if let Err(error) = docker(&arguments, Stdio::null()) {
                eprintln!("{error:#}");
            }
        }
    }
}

fn docker(arguments: &[&str], input: Stdio) -> Result<String> {
    let ran = Command::new("docker").args(arguments).stdin(input).output().context("cannot run docker")?;
    ensure!(ran.status.success(), "docker {}: {}", arguments[0], String::from_utf8_lossy(&ran.stderr).trim());
    Ok(String::from_utf8(ran.stdout)?)
}
