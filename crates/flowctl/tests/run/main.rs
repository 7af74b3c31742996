//! `flowctl run`: starting, stopping, `--once`, and senders that misbehave.
#![allow(clippy::unwrap_used)]

mod lifecycle;
mod senders;
