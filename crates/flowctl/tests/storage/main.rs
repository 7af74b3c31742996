//! Disk channels, and the commands on what is stored, through the binary.

#![allow(clippy::unwrap_used)]

mod channel_commands;
mod dead_letters;
mod disk_channels;
mod full_disk;
mod positions;
mod stored_fixture;
mod support;
