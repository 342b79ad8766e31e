//! A socket with time-outs, and TLS over it if configured.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How soon a send that is held up notices a hang-up.
const LISTEN_EVERY: Duration = Duration::from_millis(100);
/// Far more than the signals that an honest peer sends ahead.
const MAX_UNREAD: usize = 64 << 10;

/// Written data may stay inside TLS until `flush` has succeeded.
pub(super) struct Stream {
    pub socket: Socket,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<super::tls::Session>>,
    timeout: Duration,
    /// What arrived while a send was held up.
    unread: VecDeque<u8>,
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
            timeout,
            unread: VecDeque::new(),
        })
    }

    /// Ends the handshake's deadline. From now on each read or send may stall for `timeout`.
    pub fn established(&mut self, timeout: Duration) -> io::Result<()> {
        self.socket.deadline = None;
        self.timeout = timeout;
        self.socket.tcp.set_read_timeout(Some(timeout))?;
        self.socket.tcp.set_write_timeout(Some(timeout.min(LISTEN_EVERY)))
    }

    /// Sends all of `bytes` on a blocking socket, and whatever TLS still holds.
    ///
    /// It listens whenever it is held up. A proxy that hangs up with our data unread fails no
    /// write, so only the read side shows that the connection is over.
    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let mut last_progress = Instant::now();
        loop {
            let left = bytes.len();
            match self.write_some(&mut bytes) {
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                outcome => return outcome,
            }
            if self.read_ahead()? || bytes.len() < left {
                last_progress = Instant::now();
            } else if last_progress.elapsed() >= self.timeout {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    /// Writes until the socket takes no more, and advances `bytes` past whatever was written.
    pub fn write_some(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.write(bytes)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => *bytes = &bytes[written..],
            }
        }
        self.flush()
    }

    /// Keeps what has arrived for later reads, and says whether anything has. Fails at a hang-up.
    fn read_ahead(&mut self) -> io::Result<bool> {
        let mut arrived = [0; 512];
        if self.unread.len() >= MAX_UNREAD {
            return Ok(false);
        }
        self.socket.tcp.set_nonblocking(true)?;
        let read = self.read_socket(&mut arrived);
        self.socket.tcp.set_nonblocking(false)?;
        match read {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(read) => self.unread.write_all(&arrived[..read]).map(|()| true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn read_socket(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&mut self.socket, buf);
        }
        self.socket.read(buf)
    }
}

impl Read for Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() { self.read_socket(buf) } else { self.unread.read(buf) }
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
                return Err(ErrorKind::TimedOut.into());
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
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Whether the path failed, and not what was sent over it, so that a new connection may do better.
pub(super) fn is_break(error: &io::Error) -> bool {
    error.kind() != ErrorKind::InvalidData
}

/// An error in an operator's words: the system's for a time-out or a closed socket say little.
pub(super) fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "timed out".into(),
        ErrorKind::UnexpectedEof => "closed by the other end, whose log may say why".into(),
        _ => error.to_string(),
    }
}
