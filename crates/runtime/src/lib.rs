//! Runs pipelines and changes them live.
//!
//! A [`Runner`] holds a data directory and the graph that runs on it. A [`Service`] feeds it the
//! operator's files, and [`control`] lets commands talk to it.

pub mod admin;
mod component;
pub mod control;
pub mod dead_letter;
mod delivery;
mod error;
mod files;
mod graph;
mod history;
pub mod plan;
pub mod route;
mod runner;
mod service;
mod source;
pub mod status;

pub use error::Error;
pub use files::{Files, Snapshot};
pub use runner::{Options, Reloaded, Runner};
pub use service::{Service, secure_data_dir};
