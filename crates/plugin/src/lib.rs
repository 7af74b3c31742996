//! What the author of a flowctl source, interceptor or sink builds on.
//!
//! A plugin is a settings struct that implements [`Plugin`], and the I/O that it builds. The
//! parser, the JSON Schema and the reference page all come from that struct. Sockets, batching,
//! retry, deadlines, dead letters, counters and reload belong to the runtime.

mod backoff;
mod build;
mod committing;
mod interceptor;
pub mod net;
mod position;
mod protocol;
mod registry;
mod report;
pub mod settings;
mod sink;
mod source;

pub use async_trait::async_trait;
pub use backoff::Backoff;
pub use build::{BuildContext, Claim, KeyPath, SettingError};
pub use committing::{CommittingSink, Feed, Mark, Parcel, Recovery, SinkContext};
pub use flowctl_disk::unblock;
pub use flowctl_event as event;
pub use interceptor::{
    CancelFlag, Intercepted, Interceptor, OnInvalid, Rejection, thread_cpu_time,
};
pub use position::{Position, PositionChange, Positions};
pub use protocol::{ConnectionState, DatagramProtocol, Decoded, Protocol, Stream};
pub use registry::{Catalog, Entry, Plugin, Registry};
pub use report::{InputStatus, Problem, Redactor, Reporter};
pub use sink::{Output, Rows, Sink};
pub use source::{Input, Outlet, Source, SourceContext, Stopped};

/// A failure that trying again may cure. Its message is shown to the operator as it is, so it
/// should name the place and the cause.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;
