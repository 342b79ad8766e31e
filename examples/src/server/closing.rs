//! Closing the clients' port without leaving a caller in doubt.
//!
//! The system completes a connection before it is accepted, and resets it if the port closes first.
//! Its client has sent a request by then, and cannot tell that nobody read it. So new connections
//! are stopped first, and the port closes once those on their way are in.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::Instant;

/// Longer than a round trip between zones.
const HANDSHAKE: Duration = Duration::from_millis(25);

/// Has the system ignore new callers, who are refused when they try again. Gives the time until
/// which the others must still be accepted.
pub(super) fn begin(listener: &TcpListener) -> Instant {
    #[cfg(target_os = "linux")]
    {
        use socket2::{SockFilter, SockRef};
        const LOAD_BYTE: u16 = 0x30;
        const JUMP_IF_SET: u16 = 0x45;
        const KEEP_BYTES: u16 = 0x06;
        const TCP_FLAGS: u32 = 13;
        const SYN: u32 = 0x02;
        let _ = SockRef::from(listener).attach_filter(&[
            SockFilter::new(LOAD_BYTE, 0, 0, TCP_FLAGS),
            SockFilter::new(JUMP_IF_SET, 0, 1, SYN),
            SockFilter::new(KEEP_BYTES, 0, 0, 0),
            SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        ]);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = listener;
    Instant::now() + HANDSHAKE
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{ErrorKind, Write};
    use std::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_caller_that_is_in_is_heard_and_no_other_gets_in() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut early = TcpStream::connect(address).unwrap();
        begin(&listener);
        let late = TcpStream::connect_timeout(&address, HANDSHAKE);
        assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
        early.write_all(b"x").unwrap();
        assert_eq!(listener.accept().await.unwrap().0.peek(&mut [0]).await.unwrap(), 1);
    }
}
