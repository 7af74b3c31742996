//! Getting events in: sources that read, sockets that listen, and the inlet that both feed.

mod adoption;
mod bound;
mod connection;
mod datagrams;
mod inlet;
mod port;
mod reader;
mod replies;
mod socket;
mod wire;

pub use adoption::Intakes;
pub use bound::{Bound, SocketKey};
pub use inlet::{Inlet, Rerouted, Wiring};
pub use port::Binding;
pub use reader::{Reading, RunningReader};
pub use socket::Sockets;

/// Completes at `deadline`, or never.
async fn reached(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
