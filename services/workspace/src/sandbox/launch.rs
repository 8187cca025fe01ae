//! Starts bubblewrap with the arguments that decide what a sandbox can see and do.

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

use everturn_workspace_contract::workspace::ROOT;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{MIB, filter};
use crate::{Confinement, WorkspaceSettings};

/// The host's paths that a sandbox sees, which are those that packages install to. `/usr/local`, `/usr/src` and the
/// rest of `/etc` are left out, because they may hold an operator's own files.
const HOST_SYSTEM_PATHS: &str = "bin sbin lib lib32 lib64 usr/bin usr/sbin usr/lib usr/lib32 usr/lib64 usr/libexec \
    usr/include usr/share etc/alternatives etc/ld.so.cache";
const IMAGE_SYSTEM_PATHS: &str = "bin sbin lib lib32 lib64 usr etc opt";
/// None of these is a `-try` option, so a sandbox that cannot be confined does not start.
const CONFINEMENT_OPTIONS: &str = "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup \
    --disable-userns --cap-drop ALL --uid 1000 --gid 1000 --hostname sandbox --clearenv --new-session \
    --die-with-parent --as-pid-1";
/// With `/proc/1` covered, a command cannot reach into the shell that supervises it.
const DEVICE_OPTIONS: &str = "--proc /proc --tmpfs /proc/1 --remount-ro /proc/1 --dev /dev";
const NOBODY: u32 = 65534;

/// Lets one sandbox start at a time, because any process started while the filter's descriptor is open inherits it.
static SPAWNING: Mutex<()> = Mutex::new(());

pub(super) fn spawn(settings: &WorkspaceSettings, input: OwnedFd, output: OwnedFd) -> io::Result<Child> {
    if settings.sandbox == Confinement::Off {
        return Err(io::Error::other("EVERTURN_SANDBOX is off"));
    }
    let mut command = Command::new(&settings.bwrap);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).process_group(0);
    command.stdin(input).stderr(output.try_clone()?).stdout(output);
    // The kernel does not limit the number of root's processes, even when a namespace maps root to another user.
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.args(CONFINEMENT_OPTIONS.split_whitespace());
    match &settings.sandbox_image {
        Some(image) => mount_system(&mut command, image, IMAGE_SYSTEM_PATHS),
        None => mount_system(&mut command, Path::new("/"), HOST_SYSTEM_PATHS),
    }
    command.args(DEVICE_OPTIONS.split_whitespace());
    let bytes = u64::from(settings.sandbox_files_mib.get()) * MIB;
    for (place, bytes) in [(ROOT, bytes), ("/tmp", bytes / 4), ("/dev/shm", bytes / 4)] {
        command.args(["--size", &bytes.to_string(), "--tmpfs", place]);
    }
    command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]);

    let _exclusive = SPAWNING.lock();
    let (program, mut sender) = io::pipe()?;
    sender.write_all(&filter::program()?)?;
    drop(sender);
    fcntl_setfd(&program, FdFlags::empty())?;
    command.args(["--seccomp", &program.as_raw_fd().to_string(), "/bin/sh"]);
    command
        .spawn()
        .map_err(|error| io::Error::other(format!("{} did not start: {error}", settings.bwrap.display())))
}

/// Mounts these parts of `root` read-only. A symbolic link is recreated and not followed, so that a link in an image
/// never leads to the host's files.
fn mount_system(command: &mut Command, root: &Path, parts: &str) {
    for part in parts.split_whitespace() {
        let (source, place) = (root.join(part), format!("/{part}"));
        match fs::read_link(&source) {
            Ok(target) => command.arg("--symlink").arg(target).arg(place),
            Err(_) => command.arg("--ro-bind-try").arg(source).arg(place),
        };
    }
}
