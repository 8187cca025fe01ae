//! The system calls that a sandbox is refused, as a seccomp program.

use std::io;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn program() -> io::Result<Vec<u8>> {
    use libc::*;

    const REFUSED: [c_long; 14] = [
        // They reach into the shell that supervises the command.
        SYS_ptrace,
        SYS_process_vm_writev,
        SYS_pidfd_getfd,
        // No namespace separates these from the host.
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
        SYS_syslog,
        SYS_bpf,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_io_uring_setup,
        // They hold memory that counts as no process's.
        SYS_memfd_create,
        SYS_shmget,
        SYS_msgget,
    ];
    /// The kernel's `AUDIT_ARCH_X86_64` and `AUDIT_ARCH_AARCH64`.
    const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
    /// From here on, the numbers are those of the x32 interface.
    const FOREIGN_CALLS: u32 = 0x4000_0000;
    // Offsets in `seccomp_data`.
    const CALL: u32 = 0;
    const ITS_ARCHITECTURE: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;

    let instruction = |code: u32, skipped_if: u8, skipped_unless: u8, operand: u32| {
        [&(code as u16).to_ne_bytes()[..], &[skipped_if, skipped_unless], &operand.to_ne_bytes()].concat()
    };
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset);
    let when = |test, value| instruction(BPF_JMP | test, 0, 1, value);
    let unless = |test, value| instruction(BPF_JMP | test, 1, 0, value);
    let allow = || instruction(BPF_RET, 0, 0, SECCOMP_RET_ALLOW);
    // As on a kernel without it, so that programs take their other way.
    let refuse = || instruction(BPF_RET, 0, 0, SECCOMP_RET_ERRNO | ENOSYS as u32);

    let mut program = vec![load(ITS_ARCHITECTURE), unless(BPF_JEQ, ARCHITECTURE), refuse()];
    program.extend([load(CALL), when(BPF_JGE, FOREIGN_CALLS), refuse()]);
    program.extend(REFUSED.into_iter().flat_map(|call| [when(BPF_JEQ, call as u32), refuse()]));
    // Other families, such as that of a virtual machine's host, ignore the network namespace.
    program.extend([unless(BPF_JEQ, SYS_socket as u32), allow(), load(FIRST_ARGUMENT)]);
    let families = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];
    program.extend(families.into_iter().flat_map(|family| [when(BPF_JEQ, family as u32), allow()]));
    program.push(refuse());
    Ok(program.concat())
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub(super) fn program() -> io::Result<Vec<u8>> {
    Err(io::Error::other("sandboxes need Linux on x86-64 or ARM64"))
}
