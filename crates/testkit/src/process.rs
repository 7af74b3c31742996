//! What `/proc` says about a process.

use std::time::Duration;

use rustix::process::{Pid, Signal};

use crate::OrPanic;

/// A process that the test started, or one of its descendants, by id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    #[track_caller]
    pub fn signal(self, signal: Signal) {
        let pid = Pid::from_raw(self.0 as i32).expect("a process id is not zero");
        rustix::process::kill_process(pid, signal).or_panic(format_args!("signal {self:?}"));
    }

    /// False once it has exited, reaped or not.
    pub fn is_alive(self) -> bool {
        self.stat().is_some_and(|fields| !matches!(&*fields[0], "Z" | "X"))
    }

    /// False once it has exited and been reaped.
    pub fn exists(self) -> bool {
        self.stat().is_some()
    }

    /// Resident memory, in bytes.
    #[track_caller]
    pub fn rss(self) -> u64 {
        self.status("VmRSS:") << 10
    }

    /// The most that [`Self::rss`] has been.
    #[track_caller]
    pub fn peak_rss(self) -> u64 {
        self.status("VmHWM:") << 10
    }

    #[track_caller]
    pub fn threads(self) -> u64 {
        self.status("Threads:")
    }

    #[track_caller]
    pub fn descriptors(self) -> u64 {
        let listing = std::fs::read_dir(format!("/proc/{}/fd", self.0));
        listing.or_panic(format_args!("list the descriptors of {self:?}")).count() as u64
    }

    /// User and system time so far, in steps of a clock tick.
    #[track_caller]
    pub fn cpu_time(self) -> Duration {
        let fields = self.stat().expect("the process is gone");
        let ticks: u32 = fields[11..13].iter().filter_map(|field| field.parse::<u32>().ok()).sum();
        Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32
    }

    /// The fields of `stat` from the state on.
    fn stat(self) -> Option<Vec<String>> {
        let text = std::fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        Some(text.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
    }

    #[track_caller]
    fn status(self, key: &str) -> u64 {
        let text = std::fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
        value.and_then(|value| value.parse().ok()).expect("the process is gone")
    }
}
