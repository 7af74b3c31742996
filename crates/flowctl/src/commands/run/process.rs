//! Settings of the process as a whole.

use rustix::process::{Resource, getrlimit, setrlimit};

/// The usual soft limit of 1,024 is for programs that use `select`.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

/// A batch is allocated on one thread and freed on another. By default glibc would keep a heap of
/// them for each thread, and give pages back to the kernel only to fault them in again.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (option, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: `mallopt` takes two integers, and no other thread has started yet.
        #[allow(unsafe_code)]
        unsafe {
            libc::mallopt(option, value);
        }
    }
}
