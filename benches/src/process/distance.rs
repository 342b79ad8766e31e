//! Distance between zones: a relay on loopback that holds back every byte for a fixed time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::server::loopback;

/// Opens a port that leads to `target`, `delay` away. It lasts as long as the program.
pub fn relay(target: SocketAddr, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(loopback(0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            thread::spawn(move || join(&caller, &TcpStream::connect(target)?, delay));
        }
    });
    Ok(address)
}

fn join(one: &TcpStream, other: &TcpStream, delay: Duration) -> io::Result<()> {
    one.set_nodelay(true)?;
    other.set_nodelay(true)?;
    thread::scope(|scope| {
        for (from, to) in [(one, other), (other, one)] {
            let (sender, in_flight) = mpsc::channel();
            scope.spawn(move || take(from, &sender, delay));
            scope.spawn(move || {
                let _ = give(in_flight, to);
                to.shutdown(Shutdown::Both)
            });
        }
    });
    Ok(())
}

/// Bytes, and when they are due at the other end.
type Packet = (Instant, Vec<u8>);

fn take(mut from: &TcpStream, sender: &mpsc::Sender<Packet>, delay: Duration) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(read @ 1..) = from.read(&mut buffer)
        && sender.send((Instant::now() + delay, buffer[..read].to_vec())).is_ok()
    {}
}

fn give(in_flight: mpsc::Receiver<Packet>, mut to: &TcpStream) -> io::Result<()> {
    in_flight.into_iter().try_for_each(|(due, bytes)| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)
    })
}
