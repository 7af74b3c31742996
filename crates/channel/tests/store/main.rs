//! The store over a simulated disk.

#![allow(clippy::unwrap_used)]

mod crashes;
mod damage;
mod full_disk;
mod memory;
mod queueing;
mod support;
