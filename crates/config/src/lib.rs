//! Loads, checks and compiles pipeline files.
//!
//! A [`Listing`] finds the files. The [`Compiler`] parses each into a tree that remembers places,
//! and takes every part through the same steps: substitute references, validate against the
//! part's JSON Schema, deserialize, build. It then checks the parts as a graph, and [`conflicts`]
//! checks pipelines against each other.
//!
//! A value that is wrong or unknown is replaced by a stand-in and marked as doubtful. Checking
//! goes on and says nothing more of doubtful values, so one run reports every mistake once.

mod cases;
mod claims;
mod compiler;
mod diagnostic;
mod document;
mod draft;
mod environment;
mod graph;
mod listing;
mod names;
mod pipeline;
mod reader;
mod reference;
mod report;
mod resolve;
mod schema;
mod secrets;
mod spec;

pub use cases::{ExampleEvent, Expectation, ExpectedEvent, Fate, TestCase};
pub use claims::{Conflict, Footprint, conflicts};
pub use compiler::{Checked, Compilation, Compiler};
pub use diagnostic::{Diagnostic, Place, Severity};
pub use draft::Routing;
pub use environment::Environment;
pub use listing::{Listing, is_pipeline_file};
pub use pipeline::*;
