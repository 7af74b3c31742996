//! Drives the flowctl binary in tests. Whatever goes wrong panics, with the runner's log.
//!
//! ```ignore
//! let sandbox = sandbox!();
//! let address = free_address();
//! sandbox.save("web.yaml", &format!("
//!     sources:
//!       in: {{type: netcat, listen: '{address}', channels: [queue]}}
//!     channels:
//!       queue: {{}}
//!     sinks:
//!       out: {{type: file, channel: queue, path: ../out/web.log}}
//! "));
//! let runner = sandbox.start();
//! let sent = Traffic::numbered(0..1000).send_to(address).finish();
//! runner.wait_for_lines("out/web.log", sent.count);
//! runner.finish();
//! assert_exactly_once(&sandbox.read("out/web.log"), 0..sent.count);
//! ```

pub mod avro;
mod certificates;
pub mod conformance;
pub mod flume;
pub mod http;
mod numbered;
mod ports;
mod process;
mod runner;
mod sandbox;
mod status;
mod traffic;
mod wait;

pub use certificates::{Authority, Identity, TlsStream};
pub use numbered::{Audit, assert_exactly_once, count_lines, numbered_line, numbered_lines};
pub use ports::{connect, free_address, free_port};
pub use process::Process;
pub use runner::{Launch, Runner};
pub use rustix::process::Signal;
pub use sandbox::{Finished, Sandbox, dedent};
pub use status::Status;
pub use traffic::{Flow, Sent, Traffic};
pub use wait::{PATIENCE, poll, wait_for, wait_until};

/// A [`Sandbox`] for the flowctl binary of the package under test.
#[macro_export]
macro_rules! sandbox {
    () => {
        $crate::Sandbox::new(env!("CARGO_BIN_EXE_flowctl"))
    };
}

/// A tenth of `count`, or all of it with `FLOWCTL_TEST_FULL=1`.
pub fn scaled(count: u64) -> u64 {
    let full = std::env::var_os("FLOWCTL_TEST_FULL").is_some_and(|value| value == "1");
    if full { count } else { count.div_ceil(10) }
}

/// Panics with what was being done, at the line of the test.
trait OrPanic<T> {
    fn or_panic(self, doing: impl std::fmt::Display) -> T;
}

impl<T, E: std::fmt::Display> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self, doing: impl std::fmt::Display) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("cannot {doing}: {error}"),
        }
    }
}
