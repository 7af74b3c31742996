use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use flowctl_codec::framing::Framed;
use flowctl_event::{Batch, Column, ColumnBuilder, HeaderName, Origin};

/// The names of the headers that say where an event was read.
#[derive(Debug)]
pub struct FileHeaders {
    pub path: Option<HeaderName>,
    pub name: Option<HeaderName>,
    pub offset: Option<HeaderName>,
}

impl FileHeaders {
    /// Gives the events of the file at `path` their headers and their origin.
    pub fn label(&self, framed: Framed, path: &Path, origin: u128) -> Batch {
        let Framed { mut batch, offsets, .. } = framed;
        let name = path.file_name().unwrap_or_default();
        for (header, value) in [(&self.path, path.as_os_str()), (&self.name, name)] {
            if let Some(header) = header {
                let value = Bytes::copy_from_slice(value.as_bytes());
                batch.set_header(header.clone(), Column::Constant(value));
            }
        }
        if let Some(header) = &self.offset {
            let mut column = ColumnBuilder::with_capacity(offsets.len());
            let mut digits = itoa::Buffer::new();
            offsets.iter().for_each(|&offset| column.push(Some(digits.format(offset).as_bytes())));
            batch.set_header(header.clone(), column.finish());
        }
        batch.with_origin(Origin::new(origin, offsets))
    }
}
