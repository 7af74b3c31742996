//! Drives the flowctl binary in tests.
