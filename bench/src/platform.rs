//! What only Linux with glibc tells us. Elsewhere, the figures for CPU time and memory are left out.

pub(crate) use system::*;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod system {
    use std::path::Path;
    use std::time::Duration;

    use malloc_info::info::{SystemType, TotalType};
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    use nix::unistd::Pid;

    /// A whole run leaves about half of this in transaction logs and snapshots.
    const ROOM_FOR_DATA: u64 = 6 << 30;

    /// The CPU time that all threads of a process have used, in the kernel too.
    pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(pid.try_into().ok()?)).ok()?;
        clock.now().ok().map(Duration::from)
    }

    /// The bytes that the allocator has handed out, with its headers and padding. Asking it afterwards,
    /// unlike counting each allocation, costs the timed work nothing.
    pub(crate) fn heap_bytes() -> Option<usize> {
        let info = malloc_info::malloc_info().ok()?;
        let total = |kind| info.total.iter().find(|total| total.r#type == kind).map(|total| total.size);
        let arenas = info.system.iter().find(|system| system.r#type == SystemType::Current)?.size;
        (arenas + total(TotalType::Mmap)?).checked_sub(total(TotalType::Fast)? + total(TotalType::Rest)?)
    }

    /// The most memory that a process has had resident, in bytes.
    pub(crate) fn peak_memory(pid: u32) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
    }

    /// Keeps the kernel from rounding this thread's sleeps up by 50 µs.
    pub(crate) fn sleep_precisely() {
        let _ = nix::sys::prctl::set_timerslack(1);
    }

    /// The usual soft limit of 1,024 open files is too low for 1,000 sessions.
    pub(crate) fn allow_many_sockets() {
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    }

    pub(crate) fn memory_backed_folder() -> Option<&'static Path> {
        let folder = Path::new("/dev/shm");
        let space = nix::sys::statvfs::statvfs(folder).ok()?;
        let free = u128::from(space.blocks_available()) * u128::from(space.fragment_size());
        (free >= ROOM_FOR_DATA.into()).then_some(folder)
    }

    pub(crate) fn processor() -> Option<String> {
        let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
        let line = info.lines().find(|line| line.starts_with("model name"))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod system {
    pub(crate) fn cpu_time(_pid: u32) -> Option<std::time::Duration> {
        None
    }

    pub(crate) fn heap_bytes() -> Option<usize> {
        None
    }

    pub(crate) fn peak_memory(_pid: u32) -> Option<u64> {
        None
    }

    pub(crate) fn sleep_precisely() {}

    pub(crate) fn allow_many_sockets() {}

    pub(crate) fn memory_backed_folder() -> Option<&'static std::path::Path> {
        None
    }

    pub(crate) fn processor() -> Option<String> {
        None
    }
}
