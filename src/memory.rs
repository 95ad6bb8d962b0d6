//! How much memory the program may still take.

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Bytes that can be allocated without swapping, or passing the limit of a container, a batch job or `ulimit`.
pub fn available_memory() -> u64 {
    // A system that does not say, by an error or by a zero, is no reason to refuse anything.
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let machine = Some(system.available_memory()).filter(|&bytes| bytes > 0);

    let pid = sysinfo::Pid::from_u32(std::process::id());
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let process = system.process(pid);

    let group = process.and_then(sysinfo::Process::cgroup_limits).or_else(|| system.cgroup_limits());
    // A group's own figure for free memory counts the file cache as taken, though it gives way.
    let group = group.map(|group| group.total_memory.saturating_sub(group.rss));
    let addresses = left_under(Resource::As, process.map_or(0, sysinfo::Process::virtual_memory));
    let heap = left_under(Resource::Data, process.map_or(0, sysinfo::Process::memory));
    [machine, group, addresses, heap].into_iter().flatten().min().unwrap_or(u64::MAX)
}

/// An eighth of the limit is held back, because threads reserve stacks and heaps that count against it.
fn left_under(resource: Resource, used: u64) -> Option<u64> {
    let limit = getrlimit(resource).current?;
    Some((limit - limit / 8).saturating_sub(used))
}
