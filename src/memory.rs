//! How much memory the program may still take.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Bytes that can be allocated without swapping or passing the limit of a container or a batch job.
pub fn available_memory() -> u64 {
    // A system that does not say, by an error or by a zero, is no reason to refuse anything.
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let machine = Some(system.available_memory()).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
    let own_group = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only_the_process = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_the_process);
        system.process(pid)?.cgroup_limits()
    });
    // A group's own figure for free memory counts the file cache as taken, though it gives way.
    let group = own_group.or_else(|| system.cgroup_limits()).map(|group| group.total_memory.saturating_sub(group.rss));
    machine.min(group.unwrap_or(u64::MAX))
}
