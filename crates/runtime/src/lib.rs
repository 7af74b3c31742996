//! Runs pipelines and changes them live.

pub mod route;
pub mod status;
