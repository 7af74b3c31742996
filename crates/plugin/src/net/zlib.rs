//! TLS inside a zlib stream, which is how Flume 1.11 stacks the two. Others compress first.

use std::io;
use std::os::fd::OwnedFd;

use flate2::{Decompress, FlushDecompress};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::STALL_LIMIT;

/// What a stream starts with. No TLS record starts with its first byte.
pub const HEADER: [u8; 2] = [0x78, 0x01];

const BUFFER_BYTES: usize = 16 << 10;

/// Under 64 KiB of `bytes` as the next part of a stream, uncompressed. That needs no state.
pub fn stored_block(bytes: &[u8]) -> Vec<u8> {
    let len = bytes.len() as u16;
    [&[0][..], &len.to_le_bytes(), &(!len).to_le_bytes(), bytes].concat()
}

/// A socket that carries what is inside the zlib streams of `outer`.
///
/// It is one of a local pair, and a task relays the other. So nothing else need know of zlib.
pub fn unwrap(mut outer: TcpStream) -> io::Result<TcpStream> {
    let (near, mut far) = UnixStream::pair()?;
    tokio::spawn(async move {
        let ((from_peer, to_peer), (from_near, mut to_near)) = (outer.split(), far.split());
        let inward = async {
            let _ = inflate(from_peer, &mut to_near).await;
            let _ = to_near.shutdown().await;
            // The last replies have yet to go out.
            std::future::pending().await
        };
        tokio::select! { () = inward => {} _ = store(from_near, to_peer) => {} }
    });
    TcpStream::from_std(OwnedFd::from(near.into_std()?).into())
}

async fn inflate(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut zlib = Decompress::new(true);
    let (mut input, mut plain) = (vec![0; BUFFER_BYTES], Vec::with_capacity(BUFFER_BYTES));
    while let len @ 1.. = from.read(&mut input).await? {
        let start = zlib.total_in();
        loop {
            let read = zlib.total_in();
            plain.clear();
            let rest = &input[(read - start) as usize..len];
            zlib.decompress_vec(rest, &mut plain, FlushDecompress::None)?;
            if plain.is_empty() && zlib.total_in() == read {
                break;
            }
            to.write_all(&plain).await?;
        }
    }
    Ok(())
}

/// What is encrypted does not compress, so it is not tried.
async fn store(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut input, mut header) = (vec![0; BUFFER_BYTES], &HEADER[..]);
    while let len @ 1.. = from.read(&mut input).await? {
        let bytes = [std::mem::take(&mut header), &stored_block(&input[..len])].concat();
        timeout(STALL_LIMIT, to.write_all(&bytes)).await??;
    }
    Ok(())
}
