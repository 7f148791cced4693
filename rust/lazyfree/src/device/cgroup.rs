//! The limits that Linux's control groups, of version 1 or 2, put on this process's memory.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The names in one version of the memory controller.
struct Version {
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for the page cache, which the kernel gives up before it kills a process.
    cache: [&'static str; 2],
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const V2: Version =
    Version { limit: "memory.max", usage: "memory.current", cache: ["active_file", "inactive_file"] };

/// Cuts the host's available and total bytes to what the process's group, and each group above it, allows.
pub fn confine(host: (u64, u64)) -> (u64, u64) {
    let read = |file| std::fs::read(file).map(|it| String::from_utf8_lossy(&it).into_owned());
    match (read("/proc/self/cgroup"), read("/proc/self/mountinfo")) {
        (Ok(membership), Ok(mounts)) => confine_to(host, &membership, &mounts),
        _ => host,
    }
}

fn confine_to(host: (u64, u64), membership: &str, mounts: &str) -> (u64, u64) {
    let mut memory = host;
    for (version, top, own) in mounts.lines().filter_map(|mount| locate(mount, membership)) {
        let groups = own.ancestors().take_while(|group| group.starts_with(&top));
        for (available, limit) in groups.filter_map(|group| measure(version, group, host.1)) {
            memory = (memory.0.min(available), memory.1.min(limit));
        }
    }
    memory
}

/// For a line of `mountinfo` that shows the process's group: the mount point, and the folder of that group.
fn locate(mount: &str, membership: &str) -> Option<(&'static Version, PathBuf, PathBuf)> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let has_memory = |controllers: &str| controllers.split(',').any(|it| it == "memory");
    let is_v2 = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_memory(options) => false,
        _ => return None,
    };
    let group = membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        (if is_v2 { controllers.is_empty() } else { has_memory(controllers) }).then_some(group)
    })?;
    let mut paths = place.split(' ').skip(3).map(|it| it.replace("\\040", " ").replace("\\134", "\\"));
    // A container's mount may begin at its own group.
    let (root, top) = (paths.next()?, PathBuf::from(paths.next()?));
    let own = top.join(Path::new(group).strip_prefix(root).ok()?);
    Some((if is_v2 { &V2 } else { &V1 }, top, own))
}

/// A group's available bytes and its limit, if that is below the host's memory.
fn measure(version: &Version, group: &Path, host_total: u64) -> Option<(u64, u64)> {
    let number = |file| read_to_string(group.join(file)).ok()?.trim().parse::<u64>().ok();
    let own_limit = number(version.limit)?;
    let stat = read_to_string(group.join("memory.stat")).unwrap_or_default();
    let line = |key: &str| stat.lines().find_map(|it| it.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    // Version 1 also tells the limit of the groups that are out of sight.
    let limit = own_limit.min(line("hierarchical_memory_limit").unwrap_or(u64::MAX));
    let used = number(version.usage)?.saturating_sub(version.cache.into_iter().filter_map(line).sum());
    (limit < host_total).then(|| (limit.saturating_sub(used), limit))
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs;

    const HOST: (u64, u64) = (9000, 10_000);

    /// `mounts` has `TOP` for a folder with these files.
    fn confine(name: &str, membership: &str, mounts: &str, files: &[(&str, &str)]) -> (u64, u64) {
        let top = std::env::temp_dir().join(format!("lazyfree {name} {}", std::process::id()));
        for (file, text) in files {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), text).unwrap();
        }
        let mounts = mounts.replace("TOP", &top.to_str().unwrap().replace(' ', "\\040"));
        let memory = super::confine_to(HOST, membership, &mounts);
        fs::remove_dir_all(top).unwrap();
        memory
    }

    #[test]
    fn the_tightest_of_nested_groups_counts_and_the_page_cache_does_not() {
        let files = [
            ("pods/memory.max", "6000\n"),
            ("pods/memory.current", "5800\n"),
            ("pods/memory.stat", "file 900\nshmem 600\ninactive_file 200\nactive_file 100\n"),
            ("pods/a/memory.max", "2000\n"),
            ("pods/a/memory.current", "100\n"),
            ("pods/a/job:1/memory.max", "max\n"),
            ("pods/a/job:1/memory.current", "100\n"),
        ];
        let mounts =
            "20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:26 / TOP rw shared:4 - cgroup2 cgroup2 rw\n";
        assert_eq!(confine("nested", "0::/pods/a/job:1\n", mounts, &files), (500, 2000));
        assert_eq!(confine("nested", "0::/\n", mounts, &files), HOST);
    }

    #[test]
    fn a_container_of_version_1_sees_its_own_group_at_the_top() {
        let confine = |limit, usage, stat| {
            let files =
                [("memory.limit_in_bytes", limit), ("memory.usage_in_bytes", usage), ("memory.stat", stat)];
            let mounts = "40 36 0:36 /docker/a\\134x2db TOP ro - cgroup cgroup rw,memory\n";
            confine("first", "5:cpu,cpuacct:/other\n4:memory:/docker/a\\x2db\n0::/\n", mounts, &files)
        };
        let none = "9223372036854771712\n";
        assert_eq!(confine("4000\n", "3000\n", "active_file 1\ntotal_active_file 500\n"), (1500, 4000));
        assert_eq!(confine("4000\n", "4100\n", ""), (0, 4000));
        assert_eq!(confine(none, "1000\n", "hierarchical_memory_limit 3000\n"), (2000, 3000));
        assert_eq!(confine(none, "1000\n", ""), HOST);
    }
}
