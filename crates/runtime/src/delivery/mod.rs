//! Getting events out: one task for each channel, which runs whatever consumer it is given.

mod consumer;
mod feed;
mod group;
mod journal;
mod outflow;
mod plain;
mod rejections;
mod worker;

pub use consumer::{Consumer, Group, GroupSettings, RunningSink};
pub use outflow::{Assignment, Outflow, Surroundings, Suspension, Writer};
pub use rejections::Rejections;
