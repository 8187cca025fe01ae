//! Builds the seccomp program with which bubblewrap refuses certain system calls to a sandbox.

use std::io;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn program() -> io::Result<Vec<u8>> {
    let instructions = linux::compile().map_err(io::Error::other)?;
    // Bubblewrap reads an array of the kernel's `struct sock_filter`.
    let bytes = |it: seccompiler::sock_filter| {
        [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat()
    };
    Ok(instructions.into_iter().flat_map(bytes).collect())
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub(super) fn program() -> io::Result<Vec<u8>> {
    Err(io::Error::other("sandboxes need Linux on x86-64 or ARM64"))
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux {
    use std::collections::BTreeMap;

    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
        SeccompFilter, SeccompRule,
    };

    const REFUSED: [i64; 14] = [
        // These calls could tamper with the shell that supervises the command.
        libc::SYS_ptrace,
        libc::SYS_process_vm_writev,
        libc::SYS_pidfd_getfd,
        // No namespace separates these from the host.
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_keyctl,
        libc::SYS_syslog,
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
        libc::SYS_io_uring_setup,
        // These calls allocate memory that is not counted against any process.
        libc::SYS_memfd_create,
        libc::SYS_shmget,
        libc::SYS_msgget,
    ];
    /// Other families, such as that of a virtual machine's host, ignore the network namespace.
    const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    /// An x86-64 kernel may offer each call again to x32 programs, with this bit set in its number.
    /// The filter's check of the architecture cannot tell the two apart.
    const X32_BIT: i64 = 0x4000_0000;
    /// Some calls, such as `ptrace`, have different numbers in x32, which are in this range.
    const X32_OWN_CALLS: std::ops::RangeInclusive<i64> = 512..=547;

    /// A process that uses the calls of another architecture, such as 32-bit x86, is killed.
    pub(super) fn compile() -> Result<BpfProgram, BackendError> {
        // A refused call looks as if the kernel lacked it, so that programs use their fallback.
        let refusal = SeccompAction::Errno(libc::ENOSYS as u32);
        SeccompFilter::new(rules()?, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?
            .try_into()
    }

    /// A call is refused if one of its rules matches, or if it is listed with none.
    fn rules() -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
        let mut rules = BTreeMap::from(REFUSED.map(|call| (call, Vec::new())));
        let is_not =
            |family: i32| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64);
        let is_other_family = SOCKET_FAMILIES.into_iter().map(is_not).collect::<Result<_, _>>()?;
        rules.insert(libc::SYS_socket, vec![SeccompRule::new(is_other_family)?]);
        if cfg!(target_arch = "x86_64") {
            let x32_calls = REFUSED.into_iter().chain([libc::SYS_socket]).chain(X32_OWN_CALLS);
            rules.extend(x32_calls.map(|call| (call | X32_BIT, Vec::new())));
        }
        Ok(rules)
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_x32_numbers_of_the_refused_calls_are_refused_too() {
        // These are `ptrace`, `process_vm_writev`, `memfd_create` and `socket` in the kernel's `unistd_x32.h`.
        for call in [0x4000_0209, 0x4000_021c, 0x4000_013f, 0x4000_0029] {
            assert_eq!(rules().unwrap().get(&call), Some(&Vec::new()));
        }
    }
}
