//! Getting events in: sources that read, sockets that listen, and the inlet that both feed.

mod adoption;
mod connection;
mod inlet;
mod reader;
mod replies;
mod socket;

pub use adoption::Intakes;
pub use inlet::{Inlet, Rerouted, Wiring};
pub use reader::{Reading, RunningReader};
pub use socket::{Binding, Sockets};
