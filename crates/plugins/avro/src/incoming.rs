//! One direction of a connection, compressed or not, as frames.

use bytes::{Buf, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress};

use crate::Compression;
use crate::frame::{Error, Frame, Scan};

/// The least and the most that is inflated before the frame's lengths are checked again.
const STEP_BYTES: (usize, usize) = (1 << 10, 256 << 10);

pub struct Incoming {
    scan: Scan,
    inflater: Option<Inflater>,
}

impl Incoming {
    pub fn new(compression: Compression) -> Self {
        let inflater = (compression == Compression::Deflate).then(Inflater::new);
        Self { scan: Scan::default(), inflater }
    }

    pub fn is_deflated(&self) -> bool {
        self.inflater.is_some()
    }

    /// How much has been inflated and has not become a frame.
    pub fn inflated_bytes(&self) -> usize {
        self.inflater.as_ref().map_or(0, |inflater| inflater.plain.len())
    }

    /// The next frame, of at most `limit` bytes. After one, another may follow from no more input.
    pub fn next(&mut self, input: &mut BytesMut, limit: usize) -> Result<Option<Frame>, Error> {
        let Some(inflater) = &mut self.inflater else { return self.scan.take(input, limit) };
        loop {
            if let Some(Frame { serial, message }) = self.scan.take(&mut inflater.plain, limit)? {
                inflater.is_oversized = true;
                return Ok(Some(Frame { serial, message: Bytes::copy_from_slice(&message) }));
            }
            if !inflater.step(input)? {
                return Ok(None);
            }
        }
    }
}

/// The whole direction is one zlib stream, which is flushed after each frame and never ended.
struct Inflater {
    zlib: Decompress,
    plain: BytesMut,
    /// `plain` still has the room of frames that have gone.
    is_oversized: bool,
}

impl Inflater {
    fn new() -> Self {
        Self { zlib: Decompress::new(true), plain: BytesMut::new(), is_oversized: false }
    }

    /// Returns whether it got any further.
    fn step(&mut self, input: &mut BytesMut) -> Result<bool, Error> {
        if std::mem::take(&mut self.is_oversized) {
            self.plain = BytesMut::from(&self.plain[..]);
        }
        let (start, read, written) =
            (self.plain.len(), self.zlib.total_in(), self.zlib.total_out());
        self.plain.resize(start + (input.len() * 8).clamp(STEP_BYTES.0, STEP_BYTES.1), 0);
        let status = self.zlib.decompress(input, &mut self.plain[start..], FlushDecompress::None);
        let (read, written) = (self.zlib.total_in() - read, self.zlib.total_out() - written);
        self.plain.truncate(start + written as usize);
        input.advance(read as usize);
        let has_moved = read + written > 0;
        // Input that cannot be taken lies beyond the end of the stream.
        if status.is_err() || !(has_moved || input.is_empty()) {
            return Err(Error::NotDeflate);
        }
        Ok(has_moved)
    }
}
