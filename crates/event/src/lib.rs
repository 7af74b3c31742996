//! Batches of events, their headers, and templates over them.
//!
//! An event is a body of bytes and some named headers. Events only ever travel in a [`Batch`],
//! so that the cost of routing, storing and confirming is paid once for thousands of them.

mod batch;
mod builder;
mod column;
mod origin;
mod span;
pub mod template;

pub use batch::{Batch, HeaderName};
pub use builder::BatchBuilder;
pub use column::{Column, ColumnBuilder};
pub use origin::Origin;
pub use span::Span;

/// The header that holds an event's time, in Unix milliseconds.
pub const TIMESTAMP_HEADER: &str = "timestamp";

/// The present time in Unix milliseconds.
pub fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
