//! Finds a process's budget of memory, and reports how much of it is in use.

use std::{fs, path::Path};

use everturn_base::Budget;

/// The budget of a process whose container has no limit.
const USUAL_BYTES: u64 = 512 << 20;
/// The least budget, in mebibytes. A smaller one would leave nothing for work.
pub const LEAST_MEMORY_MIB: u32 = 64;
/// The first version of cgroups writes "no limit" as a number just below 2⁶³.
const UNLIMITED_FROM: u64 = 1 << 60;

/// Returns the budget in bytes, which is the setting if there is one.
pub(crate) fn budget_bytes(setting_mib: Option<u32>) -> u64 {
    let derived = || {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        from_cgroups(Path::new("/sys/fs/cgroup"), &membership).max(u64::from(LEAST_MEMORY_MIB) << 20)
    };
    setting_mib.map_or_else(derived, |mebibytes| u64::from(mebibytes) << 20)
}

/// A container sees its own cgroup at the top of `mount`, and that limit is the budget. A cgroup further down, such
/// as a login session's, may be shared with other programs, so its limit can only lower the budget.
fn from_cgroups(mount: &Path, membership: &str) -> u64 {
    let groups = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let first_version = groups().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
    let (top, file, own) = match first_version {
        Some((_, own)) => (mount.join("memory"), "memory.limit_in_bytes", own),
        None => {
            let own = groups().find(|(controllers, _)| controllers.is_empty());
            (mount.to_owned(), "memory.max", own.map_or("/", |(_, own)| own))
        }
    };
    let limit_of = |group: &Path| {
        let text = fs::read_to_string(top.join(group).join(file)).ok()?;
        text.trim().parse::<u64>().ok().filter(|bytes| *bytes < UNLIMITED_FROM)
    };
    let of_container = limit_of(Path::new("")).unwrap_or(USUAL_BYTES);
    Path::new(own.trim_start_matches('/')).ancestors().filter_map(limit_of).fold(of_container, u64::min)
}

pub(crate) fn measure(budget: &Budget) {
    metrics::gauge!("everturn_memory_budget_bytes").set(budget.total() as f64);
    for (name, pool) in [("streams", budget.streams()), ("work", budget.work()), ("reads", budget.reads())] {
        metrics::gauge!("everturn_memory_capacity_bytes", "pool" => name).set(pool.capacity() as f64);
        metrics::gauge!("everturn_memory_held_bytes", "pool" => name).set(pool.held() as f64);
        metrics::gauge!("everturn_memory_waiting", "pool" => name).set(pool.waiting() as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_the_containers_limit_and_a_shared_cgroup_can_only_lower_it() {
        const V1: &str = "5:cpu,cpuacct:/other\n4:memory:/a/b\n0::/";
        const NO_V1_LIMIT: (&str, &str) = ("memory/memory.limit_in_bytes", "9223372036854771712\n");
        for (membership, files, mebibytes) in [
            ("", &[][..], 512),
            ("0::/", &[("memory.max", "max\n")], 512),
            ("0::/", &[("memory.max", "2147483648\n")], 2048),
            ("0::/a/b", &[("a/memory.max", "268435456\n"), ("a/b/memory.max", "max\n")], 256),
            ("0::/a/b", &[("a/b/memory.max", "8589934592\n")], 512),
            (V1, &[("memory/memory.limit_in_bytes", "1073741824\n")], 1024),
            (V1, &[NO_V1_LIMIT], 512),
            (V1, &[NO_V1_LIMIT, ("memory/a/b/memory.limit_in_bytes", "134217728\n")], 128),
        ] {
            let mount = tempfile::tempdir().unwrap();
            for (name, text) in files {
                let path = mount.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            assert_eq!(from_cgroups(mount.path(), membership) >> 20, mebibytes, "{membership} {files:?}");
        }
    }
}
