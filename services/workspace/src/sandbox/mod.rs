//! One running sandbox. Its first process is a shell, which the worker gives one step at a time.
//!
//! The files live in the sandbox's own memory, and travel in and out as archives. So no path that a
//! command chose is ever opened on the host, and nothing is left there. All of this blocks.

mod archive;
mod filter;
mod launch;
mod link;
mod memory;

use std::{
    collections::BTreeMap,
    io::{self, Read},
    process::Child,
    time::{Duration, Instant},
};

use everturn_base::{Timestamp, limits};
use everturn_contracts::workspace::{Entry, FileKind, FilePath, ROOT};
use everturn_files::{Content, Tree};

pub(crate) use self::archive::Found;
use self::link::Link;
use crate::WorkspaceSettings;

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
/// What the steps run. The system image must have them.
const PROGRAMS: &str = "cat chmod env find head setsid tar";
/// How often a command's memory is counted.
const WATCH: Duration = Duration::from_millis(100);
const MIB: u64 = 1 << 20;

pub(crate) struct Sandbox {
    bubblewrap: Child,
    link: Link,
    settings: WorkspaceSettings,
    /// What is in its workspace. `None` if that holds something which has no entry.
    held: Option<Held>,
}

/// The entries' incarnations mean nothing here.
type Held = BTreeMap<FilePath, Entry>;

pub(crate) struct Command {
    pub text: String,
    pub variables: BTreeMap<String, String>,
    pub time: Duration,
}

pub(crate) struct Ran {
    pub end: End,
    /// Standard output and standard error, as they came.
    pub output: Vec<u8>,
}

pub(crate) enum End {
    Exited(u8),
    Time,
    Memory,
    Output,
    Interrupted,
}

impl Sandbox {
    /// It ends with the thread that calls this, so that must not be one of a pool that shrinks.
    pub fn spawn(settings: &WorkspaceSettings, nonce: String) -> io::Result<Self> {
        let (link, script, data) = Link::new(nonce)?;
        let bubblewrap = launch::spawn(settings, script, data)?;
        Ok(Self { bubblewrap, link, settings: settings.clone(), held: Some(Held::new()) })
    }

    /// Waits until it has started, and checks its system image.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.link.step(&format!(
            r#"export PATH={PATH}; for program in {PROGRAMS}; do
                command -v $program >/dev/null || {{ echo "the system image has no $program"; exit 1; }}
            done"#
        ))
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.bubblewrap.try_wait(), Ok(None))
    }

    /// Whether putting files in is enough to make it hold this tree.
    pub fn can_grow_into(&self, tree: &Tree) -> bool {
        let stays = |(path, entry): (&FilePath, &Entry)| {
            tree.get(path).is_some_and(|file| file.is_directory() == (entry.kind == FileKind::Directory))
        };
        self.held.as_ref().is_some_and(|held| held.iter().all(stays))
    }

    pub fn holds(&self, path: &FilePath, entry: &Entry) -> bool {
        self.held.as_ref().and_then(|held| held.get(path)).is_some_and(|held| is_same(held, entry))
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.held = Some(Held::new());
        self.link.step(&format!("find {ROOT} -mindepth 1 -delete"))
    }

    pub fn put(&mut self, files: Vec<(FilePath, Content)>, now: Timestamp) -> io::Result<()> {
        let archive = archive::pack(&files, now)?;
        // The rest is read even if tar gives up, or sending it would block.
        let unpack = format!("tar -xf - -C {ROOT}; status=$?; cat >/dev/null; exit $status");
        // The shell's error output is the same socket as its output, and the pipe leaves it in place.
        self.link.begin(&format!("head -c {} <&2 | ({unpack})", archive.len()))?;
        self.link.feed(&archive)?;
        self.link.finish()?;
        self.held
            .get_or_insert_default()
            .extend(files.into_iter().map(|(path, content)| (path, content.entry(0))));
        Ok(())
    }

    /// However it ends, none of its processes is left.
    pub fn run(&mut self, command: &Command, is_interrupted: impl Fn() -> bool) -> io::Result<Ran> {
        let script = self.script(command)?;
        self.link.begin_in_background(&script)?;
        let (deadline, mut output) = (Instant::now() + command.time, Vec::new());
        let end = loop {
            let until = deadline.min(Instant::now() + WATCH);
            match self.link.read_output(&mut output, until, limits::COMMAND_OUTPUT_BYTES)? {
                _ if output.len() > limits::COMMAND_OUTPUT_BYTES => break End::Output,
                Some(status) => break End::Exited(status),
                None if is_interrupted() => break End::Interrupted,
                None if Instant::now() >= deadline => break End::Time,
                None if memory::used_below(self.bubblewrap.id())? > self.memory_bytes() => break End::Memory,
                None => {}
            }
        };
        output.truncate(limits::COMMAND_OUTPUT_BYTES);
        self.link.step("kill -9 -1; wait; true")?;
        Ok(Ran { end, output })
    }

    /// What differs from the files that were put in.
    pub fn collect(&mut self) -> io::Result<Found> {
        let before = self.held.take().unwrap_or_default();
        self.link.begin(&format!("{{ chmod -R u+rwX {ROOT}; tar -cf - -C {ROOT} .; }} 2>/dev/null"))?;
        // A sparse file takes no room in there, and any amount here.
        let most = 2 * u64::from(self.settings.sandbox_files_mib.get()) * MIB;
        let (found, after) = archive::compare((&mut self.link).take(most), &before)?;
        self.link.finish()?;
        self.held = found.skipped.is_empty().then_some(after);
        Ok(found)
    }

    /// The command has a session of its own, so that its `kill 0` spares the shell that reports its end.
    fn script(&self, command: &Command) -> io::Result<String> {
        let usual = [("PATH", PATH), ("HOME", "/tmp"), ("LANG", "C.UTF-8")];
        let own = command.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let variables: Vec<_> =
            usual.into_iter().chain(own).map(|(name, value)| format!("{name}={value}")).collect();
        let words = variables.iter().map(String::as_str).chain(["/bin/sh", "-c", &command.text]);
        let words = shlex::try_join(words).map_err(io::Error::other)?;
        // Three of them are the sandbox's own. Bash and dash name this limit differently.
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

fn is_same(one: &Entry, other: &Entry) -> bool {
    one.kind == other.kind && one.blob.digest == other.blob.digest
}
