//! Writes a response to a socket with the least work for the kernel.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::num::NonZeroUsize;
use std::task::{Context, Poll, ready};

use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::Interest;
use tokio_util::either::Either;

use super::listener::ClientStream;
use crate::bodies;

#[cfg(target_os = "linux")]
const MORE_FOLLOWS: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const MORE_FOLLOWS: SendFlags = SendFlags::empty();
const LARGEST_JOINED: usize = 8 * 1024;

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Limits what waits in the kernel for a slow client, which would otherwise be megabytes and counts against a
/// container's memory. What is on its way to a distant client is not limited.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn shorten_queue(stream: &ClientStream) {
    #[cfg(target_os = "linux")]
    if let Either::Left(tcp) = stream {
        let _ = SockRef::from(tcp).set_tcp_notsent_lowat(64 * 1024);
    }
}

/// With `closing`, the kernel holds the last bytes back, and sends them in the same packet as the FIN.
pub fn poll_send(
    stream: &ClientStream,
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

/// Small responses are joined and written with `send`, which costs the kernel less than `sendmsg` or `writev`. A large
/// body in a [memory file](bodies) is written with `sendfile`.
fn send(socket: &SockRef, slices: &[IoSlice<'_>], closing: bool) -> io::Result<usize> {
    let flags = if closing { MORE_FOLLOWS } else { SendFlags::empty() };
    if slices.iter().map(|slice| slice.len()).sum::<usize>() <= LARGEST_JOINED {
        return JOINED.with_borrow_mut(|joined| {
            joined.clear();
            slices.iter().for_each(|slice| joined.extend_from_slice(slice));
            Ok(rustix::net::send(&**socket, joined, flags)?)
        });
    }
    let mut large = slices.iter().enumerate().filter(|(_, slice)| slice.len() >= bodies::SMALLEST_COUNTED);
    match large.find_map(|(index, slice)| Some((index, bodies::file_of(slice)?))) {
        Some((0, (file, offset))) => socket.sendfile(&file.0, offset, NonZeroUsize::new(slices[0].len())),
        Some((index, _)) => socket.send_vectored_with_flags(&slices[..index], MORE_FOLLOWS.bits() as i32),
        None => socket.send_vectored_with_flags(slices, flags.bits() as i32),
    }
}
