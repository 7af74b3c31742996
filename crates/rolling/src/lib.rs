//! Rolling, publishing and committing files on any file store.
