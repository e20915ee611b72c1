//! Writes a response to a socket with the least work for the kernel.

use std::io::{self, IoSlice};
use std::num::NonZeroUsize;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::Interest;
use tokio_util::either::Either;

use super::listener::Stream;
use crate::pages;

#[cfg(target_os = "linux")]
const MORE_FOLLOWS: i32 = rustix::net::SendFlags::MORE.bits() as i32;
#[cfg(not(target_os = "linux"))]
const MORE_FOLLOWS: i32 = 0;

/// With `closing`, the last bytes wait for the FIN and share its packet.
pub fn poll_send(
    stream: &Stream,
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
    closing: bool,
) -> Poll<io::Result<usize>> {
    loop {
        let sent = match stream {
            Either::Left(tcp) => ready!(tcp.poll_write_ready(cx))
                .and_then(|()| tcp.try_io(Interest::WRITABLE, || send(&tcp.into(), slices, closing))),
            Either::Right(unix) => ready!(unix.poll_write_ready(cx))
                .and_then(|()| unix.try_io(Interest::WRITABLE, || send(&unix.into(), slices, closing))),
        };
        if !sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return Poll::Ready(sent);
        }
    }
}

/// `sendmsg` skips the file layer that `writev` goes through.
fn send(socket: &SockRef, slices: &[IoSlice<'_>], closing: bool) -> io::Result<usize> {
    let mut large = slices.iter().enumerate().filter(|(_, slice)| slice.len() >= pages::SMALLEST);
    match large.find_map(|(index, slice)| Some((index, pages::file_of(slice)?))) {
        Some((0, (file, offset))) => socket.sendfile(&*file, offset, NonZeroUsize::new(slices[0].len())),
        Some((index, _)) => socket.send_vectored_with_flags(&slices[..index], MORE_FOLLOWS),
        None => socket.send_vectored_with_flags(slices, if closing { MORE_FOLLOWS } else { 0 }),
    }
}
