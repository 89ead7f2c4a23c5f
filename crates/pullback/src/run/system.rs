//! What the operating system says of memory.

/// Whether the allocator gives this many bytes. Windows promises only what it has, whereas Linux and
/// macOS promise more, short of a limit on the address space.
pub(super) fn allocator_grants(bytes: f64) -> bool {
    let mut probe = Vec::<u8>::new();
    let is_granted = probe.try_reserve_exact(bytes as usize).is_ok();
    // The compiler may take an allocation that nobody uses for a success.
    std::hint::black_box(&mut probe);
    is_granted
}

/// Whether `ulimit -v` is in force.
#[cfg(unix)]
pub(super) fn has_address_limit() -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call only writes to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    limit.rlim_cur != libc::RLIM_INFINITY
}

#[cfg(not(unix))]
pub(super) fn has_address_limit() -> bool {
    false
}

/// The most bytes that this process could still fill, if the allocator would promise more.
#[cfg(target_os = "linux")]
pub(super) fn memory_left() -> Option<f64> {
    static CAPACITY: std::sync::OnceLock<Option<f64>> = std::sync::OnceLock::new();
    let read = |path: &std::path::Path| std::fs::read_to_string(path).ok();
    let capacity = (*CAPACITY.get_or_init(|| linux::capacity(read)))?;
    let status = read("/proc/self/status".as_ref()).unwrap_or_default();
    let used = ["RssAnon:", "VmSwap:"].into_iter().filter_map(|key| linux::bytes(&status, key));
    Some(capacity - used.sum::<f64>())
}

#[cfg(target_os = "macos")]
pub(super) fn memory_left() -> Option<f64> {
    // SAFETY: the call takes and returns plain numbers.
    let ask = |name| unsafe { libc::sysconf(name) };
    let (pages, size) = (ask(libc::_SC_PHYS_PAGES), ask(libc::_SC_PAGESIZE));
    (pages > 0 && size > 0).then_some(pages as f64 * size as f64)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(super) fn memory_left() -> Option<f64> {
    None
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;

    /// Memory, or the least limit of the process's control groups and those above them, plus swap.
    pub fn capacity(read: impl Fn(&Path) -> Option<String>) -> Option<f64> {
        let machine = read("/proc/meminfo".as_ref())?;
        let mut memory = bytes(&machine, "MemTotal:")?;
        for line in read("/proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
            let (root, file, group) = match *line.splitn(3, ':').collect::<Vec<_>>() {
                [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
                [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
                _ => continue,
            };
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                let limit = read(&Path::new(root).join(group).join(file));
                memory =
                    limit.and_then(|text| text.trim().parse().ok()).unwrap_or(memory).min(memory);
            }
        }
        Some(memory + bytes(&machine, "SwapTotal:").unwrap_or(0.0))
    }

    /// The size in a line such as `MemTotal:  1024 kB`.
    pub fn bytes(text: &str, key: &str) -> Option<f64> {
        let size = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(1024.0 * size.split_whitespace().next()?.parse::<f64>().ok()?)
    }

    #[test]
    fn the_least_limit_counts_in_both_versions_of_control_groups() {
        let with = |groups: &str| {
            capacity(|path| {
                Some(String::from(match path.to_str()? {
                    "/proc/meminfo" => "MemTotal:   1000 kB\nMemFree: 5 kB\nSwapTotal:  1 kB\n",
                    "/proc/self/cgroup" => groups,
                    "/sys/fs/cgroup/slurm/job/step/memory.max" => "max\n",
                    "/sys/fs/cgroup/slurm/job/memory.max" => "3000\n",
                    "/sys/fs/cgroup/slurm/memory.max" => "9000\n",
                    "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "5000\n",
                    _ => return None,
                }))
            })
        };
        assert_eq!(with("0::/\n"), Some(1001.0 * 1024.0));
        assert_eq!(with("0::/slurm/job/step\n"), Some(4024.0));
        // A container sees its own group at the root.
        assert_eq!(with("5:cpu:/slurm\n4:memory:/docker/abc\n0::/\n"), Some(6024.0));
    }
}
