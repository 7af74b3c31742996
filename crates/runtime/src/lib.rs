//! Runs pipelines and changes them live.

pub mod status;
