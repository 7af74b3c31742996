//! Numbers, byte strings and blocks.

use flowctl_event::Span;

use super::Error;

/// Appends an `int`, a `long`, or the index of an enum or union.
#[inline]
pub fn put_long(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Appends a `string` or `bytes`.
#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// A place in some Avro data, which must be under 4 GiB. It allocates nothing, whatever the data
/// claims.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    data: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { data, at: 0 }
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.data[self.at..]
    }

    #[inline]
    pub fn fixed(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let bytes = self.rest().get(..len).ok_or(Error::Truncated)?;
        self.at += len;
        Ok(bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Error> {
        let mut zigzag = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.data.get(self.at).ok_or(Error::Truncated)?;
            self.at += 1;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Error::OutOfRange)
    }

    /// A `string` or `bytes`.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.long()?.try_into().map_err(|_| Error::OutOfRange)?;
        self.fixed(len)
    }

    /// Where the next `string` or `bytes` lies in the data.
    #[inline]
    pub fn span(&mut self) -> Result<Span, Error> {
        let len = self.bytes()?.len();
        Ok(Span::new(self.at - len, self.at))
    }

    /// The index of a union of `null` and one other type: whether the other follows.
    pub fn is_present(&mut self) -> Result<bool, Error> {
        match self.long()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Error::OutOfRange),
        }
    }

    /// Calls `item` for each item of an array. It must consume something, so that a false count
    /// ends with the data.
    #[inline]
    pub fn array(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes, for readers that skip it.
                ..0 => drop(self.long()?),
                1.. => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Calls `entry` with each key and value of a map of strings or bytes.
    #[inline]
    pub fn map(
        &mut self,
        mut entry: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.array(|reader| entry(reader.bytes()?, reader.bytes()?))
    }

    /// Passes over a map of strings or bytes, and returns it as it was encoded.
    pub fn skip_map(&mut self) -> Result<&'a [u8], Error> {
        let start = self.at;
        self.map(|_, _| Ok(()))?;
        Ok(&self.data[start..self.at])
    }
}
