use std::{fs, io::ErrorKind, net::TcpListener, os::unix::fs::PermissionsExt, path::Path, process::Command};

use everturn_sdk::testkit::simulate;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::sandbox::EXEC;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::world::{World, assert_refused};

/// Returns a folder that every user may write to, so that only the sandbox can be what keeps a command out.
fn public_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

#[test]
fn a_command_has_no_network_no_variables_and_no_files_of_the_host() {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), public_folder());
    listener.set_nonblocking(true).unwrap();
    simulate(async |sim| {
        let (world, port) = (World::new(sim).await, listener.local_addr().unwrap().port());
        let calling = world.exec(&format!("bash -c 'echo hello >/dev/tcp/127.0.0.1/{port}'")).await;
        assert!(calling["output"].as_str().unwrap().contains("Connection refused"), "{calling}");
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        assert_eq!(world.output("env | cut -d= -f1 | sort | xargs").await, "HOME LANG PATH PWD\n");
        assert_eq!(world.exec(&format!("test -e {}", folder.path().display())).await["exit_code"], 1);
        let system = world.output("ls -d /* /etc/* /usr/*").await;
        for hidden in ["/home", "/root", "/var", "/run", "/sys", "/etc/passwd", "/usr/local", "/usr/src"] {
            assert!(system.lines().all(|shown| shown != hidden), "{system}");
        }
        let writable = world
            .output("for it in / /usr /usr/bin /etc /dev /dev/shm /tmp .; do test -w $it && echo $it; done")
            .await;
        assert_eq!(writable, "/dev/shm\n/tmp\n.\n");
        let status = world
            .output("grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | xargs; ls /proc/1")
            .await;
        assert_eq!(status, "CapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2\n");
    });
}

#[test]
fn a_link_that_a_command_makes_leads_no_tool_and_no_later_command_out() {
    let folder = public_folder();
    let (outside, private) = (folder.path().display(), folder.path().join("private"));
    fs::write(&private, "untouched").unwrap();
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.output(&format!("ln -s {outside} directory; ln -s {outside}/private file")).await;
        assert_refused(world.read("file").await, "file_conflict: file is a link");
        assert_refused(world.read("directory/private").await, "file_not_found");
        assert_refused(
            world.write("directory/new", "x").await,
            "file_conflict: directory is not a directory",
        );
        assert_eq!(world.exec("cat file").await["exit_code"], 1);
        world.write("file", "replaced").await.unwrap();
        assert_eq!(world.output("cat file").await, "replaced");
    });
    assert_eq!(
        (fs::read_to_string(private).unwrap().as_str(), fs::read_dir(folder.path()).unwrap().count()),
        ("untouched", 1)
    );
}

#[test]
fn a_command_is_stopped_at_its_time_and_at_its_output_and_its_files_are_saved() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let slow = json!({"command": "trap '' TERM; echo begun | tee a; sleep 600", "timeout_seconds": 3});
        let report: Value = world.call(EXEC, slow).await.unwrap().parse().unwrap();
        assert_eq!(
            report,
            json!({"exit_code": null, "stopped": "time_limit", "saved": ["a"], "output": "begun\n"})
        );

        let report = world.exec("touch b; yes").await;
        assert_eq!((&report["stopped"], &report["saved"]), (&json!("output_limit"), &json!(["b"])));
        assert_eq!(report["output"].as_str().unwrap().len(), limits::COMMAND_OUTPUT_BYTES);
        assert_eq!(world.output("ls tool-results | wc -l").await, "1\n");
    });
}

#[test]
fn memory_processes_and_room_for_files_are_limited() {
    simulate(async |sim| {
        let world =
            World::with(sim, "--sandbox-memory-mib 32 --sandbox-processes 20 --sandbox-files-mib 4").await;
        let fails_with = async |command, text| {
            let report = world.exec(command).await;
            assert!(
                report["exit_code"] != 0 && report["output"].as_str().unwrap().contains(text),
                "{report}"
            );
        };
        world.output("dd if=/dev/zero of=/dev/null bs=16M count=1").await;
        fails_with("dd if=/dev/zero of=/dev/null bs=64M count=1", "memory exhausted").await;
        let together = "for it in 1 2 3 4; do dd if=/dev/zero bs=16M count=1 | sleep 600 & done; wait";
        // Processes that hold much memory are slow to end, and none of them may count against the next command.
        for _ in 0..3 {
            assert_eq!(world.exec(together).await["stopped"], "memory_limit");
            world.output("for it in $(seq 15); do sleep 600 & done").await;
        }
        fails_with("for it in $(seq 25); do sleep 600 & done", "fork").await;
        fails_with("head -c 5M /dev/zero >a || rm -v a b", "No space left").await;
        fails_with("head -c 2M /dev/zero >/tmp/a", "No space left").await;
        assert_eq!(world.life().await, "created started");
    });
}

#[test]
fn where_no_sandbox_can_be_had_the_command_is_refused_and_the_files_still_work() {
    let folder = public_folder();
    let (empty, trace) = (folder.path().display(), folder.path().join("ran"));
    for (flags, reason) in [
        ("--sandbox off".to_owned(), "EVERTURN_SANDBOX is off"),
        (format!("--bwrap {empty}/bwrap"), "bwrap did not start"),
        (format!("--sandbox-image {empty}"), "/bin/sh: No such file"),
    ] {
        simulate(async |sim| {
            let world = World::with(sim, &flags).await;
            let error =
                world.call(EXEC, json!({"command": format!("touch {}", trace.display())})).await.unwrap_err();
            assert!(error.starts_with("sandbox_unavailable") && error.contains(reason), "{error}");
            assert!(!trace.exists() && world.life().await.is_empty());
            world.write("a", "").await.unwrap();
        });
    }
}

/// Copies one of this machine's programs, with its libraries.
fn install(image: &Path, program: &str) {
    let libraries = String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap();
    for file in libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([program]) {
        let copy = image.join(&file[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

#[test]
fn the_operators_image_is_the_whole_system() {
    let image = public_folder();
    for program in [
        "/bin/sh",
        "/bin/cat",
        "/bin/chmod",
        "/usr/bin/env",
        "/usr/bin/find",
        "/usr/bin/head",
        "/usr/bin/setsid",
    ] {
        install(image.path(), program);
    }
    fs::write(image.path().join("usr/greeting"), "hello").unwrap();
    simulate(async |sim| {
        let world = World::with(sim, &format!("--sandbox-image {}", image.path().display())).await;
        let error = world.call(EXEC, json!({"command": "true"})).await.unwrap_err();
        assert!(error.contains("the system image has no tar"), "{error}");
        install(image.path(), "/bin/tar");
        assert_eq!(
            world.output("cat /usr/greeting; ! command -v ls && ! test -w /usr/greeting").await,
            "hello"
        );
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_refused_system_call_or_socket_family_looks_absent_and_the_usual_ones_work() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let error_of = async |call: String| {
            world.output(&format!("perl -e '$name = \"x\"; print syscall({call}) < 0 ? $! + 0 : 0'")).await
        };
        let socket = |family| format!("{}, {family}, {}, 0", libc::SYS_socket, libc::SOCK_DGRAM);
        let absent = libc::ENOSYS.to_string();
        assert_eq!(error_of(format!("{}, $name, 0", libc::SYS_memfd_create)).await, absent);
        assert_eq!(error_of(socket(libc::AF_APPLETALK)).await, absent);
        for family in [libc::AF_UNIX, libc::AF_INET] {
            assert_eq!(error_of(socket(family)).await, "0");
        }
    });
}
