//! The file and file_roll sinks.

mod append;
mod local;
mod roll;

use flowctl_plugin::Registry;
use flowctl_rolling::RollingRecovery;

pub fn register(registry: &mut Registry) {
    registry
        .committing_sink::<append::FileSettings>(append::FileRecovery)
        .committing_sink::<roll::FileRoll>(RollingRecovery::<roll::LocalDisk>::default());
}
