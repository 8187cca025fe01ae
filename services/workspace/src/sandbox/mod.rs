//! One running sandbox. Its first process is a shell, which the worker gives one step at a time.
//!
//! The files live in the sandbox's own memory, and travel in and out as archives. So no path that a command chose is
//! ever opened on the host, and nothing is left there. The functions in this module block their thread.

mod archive;
mod filter;
mod launch;
mod memory;
mod shell;

use std::{
    collections::BTreeMap,
    io::{self, Read},
    process::Child,
    time::{Duration, Instant},
};

use everturn_sdk::Timestamp;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    files::{Content, Tree},
    workspace::{FileEntry, FileKind, FilePath, ROOT},
};

use self::shell::Shell;
use crate::WorkspaceSettings;

pub(crate) use self::archive::Differences;

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
/// The programs that the worker's own shell steps run. The system image must have them.
const REQUIRED_PROGRAMS: &str = "cat chmod env find head setsid tar";
/// How often a command's memory is counted.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const MIB: u64 = 1 << 20;

pub(crate) struct Sandbox {
    bubblewrap: Child,
    shell: Shell,
    settings: WorkspaceSettings,
    /// The files in the sandbox's workspace, or `None` if it holds something that the index cannot describe.
    files: Option<FileIndex>,
}

/// The files of a sandbox, by path. The incarnation in each entry is not used here.
type FileIndex = BTreeMap<FilePath, FileEntry>;

pub(crate) struct Command {
    pub text: String,
    pub variables: BTreeMap<String, String>,
    pub time: Duration,
}

pub(crate) struct Finished {
    pub exit: ExitReason,
    /// Standard output and standard error, interleaved in the order in which they were written.
    pub output: Vec<u8>,
}

pub(crate) enum ExitReason {
    Exited(u8),
    TimeLimit,
    MemoryLimit,
    OutputLimit,
    Interrupted,
}

impl Sandbox {
    /// Starts a sandbox. It ends when the calling thread does, so do not call this from a thread pool that shrinks.
    pub fn spawn(settings: &WorkspaceSettings, nonce: String) -> io::Result<Self> {
        let (shell, script, data) = Shell::new(nonce)?;
        let bubblewrap = launch::spawn(settings, script, data)?;
        Ok(Self { bubblewrap, shell, settings: settings.clone(), files: Some(FileIndex::new()) })
    }

    /// Waits until the sandbox has started, and checks that its system image has the required programs.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.shell.step(&format!(
            r#"export PATH={PATH}; for program in {REQUIRED_PROGRAMS}; do
                command -v $program >/dev/null || {{ echo "the system image has no $program"; exit 1; }}
            done"#
        ))
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.bubblewrap.try_wait(), Ok(None))
    }

    /// Returns whether the sandbox can be made to match `tree` by adding and overwriting files, without deleting any.
    pub fn can_grow_into(&self, tree: &Tree) -> bool {
        let stays = |(path, entry): (&FilePath, &FileEntry)| {
            tree.get(path).is_some_and(|file| file.is_directory() == (entry.kind == FileKind::Directory))
        };
        self.files.as_ref().is_some_and(|files| files.iter().all(stays))
    }

    pub fn holds(&self, path: &FilePath, entry: &FileEntry) -> bool {
        self.files.as_ref().and_then(|files| files.get(path)).is_some_and(|known| is_same(known, entry))
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.files = Some(FileIndex::new());
        self.shell.step(&format!("find {ROOT} -mindepth 1 -delete"))
    }

    pub fn put(&mut self, files: Vec<(FilePath, Content)>, now: Timestamp) -> io::Result<()> {
        let archive = archive::pack(&files, now)?;
        // The rest is read even if tar gives up, or sending it would block.
        let unpack = format!("tar -xf - -C {ROOT}; status=$?; cat >/dev/null; exit $status");
        // The shell's error output is the same socket as its output, and the pipe leaves it in place.
        self.shell.begin(&format!("head -c {} <&2 | ({unpack})", archive.len()))?;
        self.shell.feed(&archive)?;
        self.shell.finish()?;
        self.files
            .get_or_insert_default()
            .extend(files.into_iter().map(|(path, content)| (path, content.entry(0))));
        Ok(())
    }

    /// Runs a command. However the command ends, none of its processes is left running.
    pub fn run(&mut self, command: &Command, is_interrupted: impl Fn() -> bool) -> io::Result<Finished> {
        let script = self.script(command)?;
        self.shell.begin_in_background(&script)?;
        let (deadline, mut output) = (Instant::now() + command.time, Vec::new());
        let exit = loop {
            let until = deadline.min(Instant::now() + MEMORY_CHECK_INTERVAL);
            match self.shell.read_output(&mut output, until, limits::COMMAND_OUTPUT_BYTES)? {
                _ if output.len() > limits::COMMAND_OUTPUT_BYTES => break ExitReason::OutputLimit,
                Some(status) => break ExitReason::Exited(status),
                None if is_interrupted() => break ExitReason::Interrupted,
                None if Instant::now() >= deadline => break ExitReason::TimeLimit,
                None if memory::used_below(self.bubblewrap.id())? > self.memory_bytes() => {
                    break ExitReason::MemoryLimit;
                }
                None => {}
            }
        };
        output.truncate(limits::COMMAND_OUTPUT_BYTES);
        // `wait` leaves out orphans, which count against the next command's processes until they have ended and been
        // reaped. The shell reaps them while it waits for a subshell.
        self.shell.step("kill -9 -1; wait; while kill -0 -1 2>/dev/null; do (:); done")?;
        Ok(Finished { exit, output })
    }

    /// Returns what differs from the files that were put in.
    pub fn collect(&mut self) -> io::Result<Differences> {
        let before = self.files.take().unwrap_or_default();
        self.shell.begin(&format!("{{ chmod -R u+rwX {ROOT}; tar -cf - -C {ROOT} .; }} 2>/dev/null"))?;
        // The archive needs a limit of its own, because a sparse file takes no room in the sandbox but can be any size
        // here.
        let most = 2 * u64::from(self.settings.sandbox_files_mib.get()) * MIB;
        let (found, after) = archive::compare((&mut self.shell).take(most), &before)?;
        self.shell.finish()?;
        self.files = found.skipped.is_empty().then_some(after);
        Ok(found)
    }

    /// Returns the shell script that runs a command. The command gets its own session, so that a `kill 0` in it spares
    /// the shell that reports its end.
    fn script(&self, command: &Command) -> io::Result<String> {
        let usual = [("PATH", PATH), ("HOME", "/tmp"), ("LANG", "C.UTF-8")];
        let own = command.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let variables: Vec<_> =
            usual.into_iter().chain(own).map(|(name, value)| format!("{name}={value}")).collect();
        let words = variables.iter().map(String::as_str).chain(["/bin/sh", "-c", &command.text]);
        let words = shlex::try_join(words).map_err(io::Error::other)?;
        // The sandbox itself uses three processes. Bash and dash name this limit differently.
        let (processes, kibibytes) =
            (self.settings.sandbox_processes.get().saturating_add(3), self.memory_bytes() / 1024);
        Ok(format!(
            "(cd {ROOT} && echo 1000 >/proc/self/oom_score_adj && ulimit -c 0 && ulimit -d {kibibytes} \
             && {{ ulimit -u {processes} 2>/dev/null || ulimit -p {processes}; }} && exec setsid env -i {words})"
        ))
    }

    fn memory_bytes(&self) -> u64 {
        u64::from(self.settings.sandbox_memory_mib.get()) * MIB
    }
}

impl Drop for Sandbox {
    /// The shell dies with bubblewrap, and every other process with the shell.
    fn drop(&mut self) {
        if let Err(error) = self.bubblewrap.kill().and_then(|()| self.bubblewrap.wait()) {
            tracing::warn!(%error, "a sandbox could not be ended");
        }
    }
}

fn is_same(one: &FileEntry, other: &FileEntry) -> bool {
    one.kind == other.kind && one.blob.digest == other.blob.digest
}
