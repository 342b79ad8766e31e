//! A socket with time-outs, and TLS over it if configured.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Written data may stay inside TLS until `flush` has succeeded.
pub(super) struct Stream {
    pub socket: Socket,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<super::tls::Session>>,
}

pub(super) struct Socket {
    /// Shared, so that another thread can end a blocked read or write by shutting it down.
    pub tcp: Arc<TcpStream>,
    /// Bounds a whole handshake: a time-out on each read would let a trickle go on for ever.
    deadline: Option<Instant>,
}

impl Stream {
    /// A stream whose handshake must be over within `timeout`.
    pub fn new(tcp: Arc<TcpStream>, timeout: Duration) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        tcp.set_write_timeout(Some(timeout))?;
        let deadline = Some(Instant::now() + timeout);
        Ok(Self {
            socket: Socket { tcp, deadline },
            #[cfg(feature = "tls")]
            tls: None,
        })
    }

    /// Ends the handshake's deadline. From now on each read or write may stall for `timeout`.
    pub fn established(&mut self, timeout: Duration) -> io::Result<()> {
        self.socket.deadline = None;
        self.socket.tcp.set_read_timeout(Some(timeout))?;
        self.socket.tcp.set_write_timeout(Some(timeout))
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)?;
        self.flush()
    }
}

impl Read for Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&mut self.socket, buf);
        }
        self.socket.read(buf)
    }
}

impl Write for Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(&mut self.socket, buf);
        }
        self.socket.write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.flush(&mut self.socket);
        }
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.tcp.set_read_timeout(Some(left))?;
        }
        uninterrupted(|| (&*self.tcp).read(buf))
    }
}

impl Write for Socket {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        uninterrupted(|| (&*self.tcp).write(buf))
    }

    fn write_vectored(&mut self, bufs: &[io::IoSlice<'_>]) -> io::Result<usize> {
        uninterrupted(|| (&*self.tcp).write_vectored(bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A signal interrupts any call on a socket that has a time-out, whatever its handler asked for.
fn uninterrupted(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Whether the path failed, and not what was sent over it, so that a new connection may do better.
pub(super) fn is_break(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::InvalidData
}

/// An error in an operator's words: the system's for a time-out or a closed socket say little.
pub(super) fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "timed out".into(),
        io::ErrorKind::UnexpectedEof => "closed by the other end, whose log may say why".into(),
        _ => error.to_string(),
    }
}
