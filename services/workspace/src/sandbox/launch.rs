//! What a sandbox can see and do, as bubblewrap's arguments.

use std::{
    fs,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Child, Command},
};

use everturn_contracts::workspace::ROOT;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{MIB, filter};
use crate::{Confinement, WorkspaceSettings};

/// What packages install. `/usr/local`, `/usr/src` and the rest of `/etc` may hold an operator's own files.
const OF_THE_HOST: &str = "bin sbin lib lib32 lib64 usr/bin usr/sbin usr/lib usr/lib32 usr/lib64 usr/libexec \
    usr/include usr/share etc/alternatives etc/ld.so.cache";
const OF_AN_IMAGE: &str = "bin sbin lib lib32 lib64 usr etc opt";
/// None of these is a `-try` option: what cannot be confined does not start.
const CONFINED: &str = "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup \
    --disable-userns --cap-drop ALL --uid 1000 --gid 1000 --hostname sandbox --clearenv --new-session \
    --die-with-parent --as-pid-1";
/// With `/proc/1` covered, a command cannot reach into the shell that supervises it.
const DEVICES: &str = "--proc /proc --tmpfs /proc/1 --remount-ro /proc/1 --dev /dev";
const NOBODY: u32 = 65534;

/// The filter's descriptor is inherited by whatever is started while it is open.
static SPAWNING: Mutex<()> = Mutex::new(());

pub(super) fn spawn(settings: &WorkspaceSettings, input: OwnedFd, output: OwnedFd) -> io::Result<Child> {
    if settings.sandbox == Confinement::Off {
        return Err(io::Error::other("EVERTURN_SANDBOX is off"));
    }
    let mut command = Command::new(&settings.bwrap);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).process_group(0);
    command.stdin(input).stderr(output.try_clone()?).stdout(output);
    // The kernel does not limit the processes of root, under whatever name.
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.args(CONFINED.split_whitespace());
    match &settings.sandbox_image {
        Some(image) => show_system(&mut command, image, OF_AN_IMAGE),
        None => show_system(&mut command, Path::new("/"), OF_THE_HOST),
    }
    command.args(DEVICES.split_whitespace());
    let bytes = u64::from(settings.sandbox_files_mib.get()) * MIB;
    for (place, bytes) in [(ROOT, bytes), ("/tmp", bytes / 4), ("/dev/shm", bytes / 4)] {
        command.args(["--size", &bytes.to_string(), "--tmpfs", place]);
    }
    command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]);

    let _alone = SPAWNING.lock();
    let (program, mut sender) = io::pipe()?;
    sender.write_all(&filter::program()?)?;
    drop(sender);
    fcntl_setfd(&program, FdFlags::empty())?;
    command.args(["--seccomp", &program.as_raw_fd().to_string(), "/bin/sh"]);
    command
        .spawn()
        .map_err(|error| io::Error::other(format!("{} did not start: {error}", settings.bwrap.display())))
}

/// A link stays a link, so that one in an image never leads to the host's files.
fn show_system(command: &mut Command, root: &Path, parts: &str) {
    for part in parts.split_whitespace() {
        let (source, place) = (root.join(part), format!("/{part}"));
        match fs::read_link(&source) {
            Ok(target) => command.arg("--symlink").arg(target).arg(place),
            Err(_) => command.arg("--ro-bind-try").arg(source).arg(place),
        };
    }
}
