//! Measures the total memory of a sandbox's processes. Without a cgroup, the kernel can only limit each process
//! separately.

use std::{collections::HashMap, fs, io};

/// Returns the bytes that `ancestor` and its descendants use. A process that ends meanwhile is left out.
pub(super) fn used_below(ancestor: u32) -> io::Result<u64> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for process in fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = parent_of(process) {
            children.entry(parent).or_default().push(process);
        }
    }
    let (mut kibibytes, mut unvisited) = (0, vec![ancestor]);
    while let Some(process) = unvisited.pop() {
        kibibytes += resident_kibibytes(process).unwrap_or(0);
        unvisited.extend(children.remove(&process).unwrap_or_default());
    }
    Ok(kibibytes * 1024)
}

/// Reads one of a process's files in `/proc`. It may not be UTF-8, because it holds the name that the process chose.
fn read(process: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{file}")).ok()?).into_owned())
}

fn parent_of(process: u32) -> Option<u32> {
    read(process, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// Returns a process's resident memory. Programs and libraries are not counted, since the kernel can drop their pages.
fn resident_kibibytes(process: u32) -> Option<u64> {
    let amount = |line: &str| {
        let value = line.strip_prefix("RssAnon:").or_else(|| line.strip_prefix("RssShmem:"))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some(read(process, "status")?.lines().filter_map(amount).sum())
}
