//! Making and accepting a connection: TCP, then TLS if configured, then hellos.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use slog::warn;

use super::handshake::{Hello, Purpose};
use super::names::Names;
use super::stream::{Stream, describe};
use super::{Shared, TcpConfig};
use crate::transport::lock;
use crate::{Address, MemberId};

/// The accepting end's signal that it is reading.
pub(super) const ALIVE: u8 = 1;
/// The accepting end's signal that it has taken a whole snapshot.
pub(super) const STORED: u8 = 2;
/// The accepting end's signal that it has taken one more frame of a resumable snapshot.
pub(super) const TAKEN: u8 = 3;
/// The accepting end's signal that a frame follows.
pub(super) const ANSWER: u8 = 4;

/// Connects to `peer` at the first of its addresses where it answers.
pub(super) fn dial(shared: &Shared, peer: MemberId, purpose: Purpose) -> io::Result<Stream> {
    let candidates = lock(&shared.addresses).candidates(peer);
    let mut failures = Vec::new();
    for address in candidates {
        match dial_address(shared, &address, peer, purpose) {
            Ok(stream) => {
                note_reached(shared, peer, &address);
                return Ok(stream);
            }
            Err(error) => failures.push(format!("{}: {}", address.as_str(), describe(&error))),
        }
    }
    if failures.is_empty() {
        return Err(io::Error::other("its address is unknown"));
    }
    Err(io::Error::other(failures.join("; ")))
}

fn note_reached(shared: &Shared, peer: MemberId, address: &Address) {
    let registered = lock(&shared.addresses).confirm(peer, address);
    if let Some(registered) = registered {
        warn!(
            shared.logger,
            "member {} answers at {} and not at its registered address {}; if it has moved, \
             set its address",
            peer,
            address,
            registered
        );
    }
}

/// Tries where the name led before, and only then looks it up. A host name can thus move, and a
/// name server that is down holds up no call to a member that has stayed.
fn dial_address(
    shared: &Shared,
    name: &Address,
    peer: MemberId,
    purpose: Purpose,
) -> io::Result<Stream> {
    let (config, mut tried) = (&shared.config, Vec::new());
    let mut failure = io::Error::other("the host name has no address");
    for source in [|names: &Names, name: &Address| Ok(names.remembered(name)), Names::look_up] {
        for address in source(&shared.names, name)? {
            if tried.contains(&address) {
                continue;
            }
            tried.push(address);
            match connect(config, address).and_then(|tcp| greet(config, tcp, peer, purpose)) {
                Ok(stream) => {
                    let in_use = lock(&shared.addresses).all();
                    shared.names.confirm(name, address, &in_use);
                    return Ok(stream);
                }
                Err(error) => failure = error,
            }
        }
    }
    Err(failure)
}

fn connect(config: &TcpConfig, address: SocketAddr) -> io::Result<TcpStream> {
    if !config.permits(address) {
        let refusal = "not a loopback address; set up TLS, or allow plaintext explicitly";
        return Err(io::Error::new(ErrorKind::PermissionDenied, refusal));
    }
    TcpStream::connect_timeout(&address, config.timeout)
}

fn greet(
    config: &TcpConfig,
    tcp: TcpStream,
    peer: MemberId,
    purpose: Purpose,
) -> io::Result<Stream> {
    let mut stream = Stream::new(Arc::new(tcp), config.timeout)?;
    #[cfg(feature = "tls")]
    if let Some(tls) = &config.tls {
        stream.tls = Some(tls.connect(&mut stream.socket, config.cluster, peer)?);
    }
    let ours = hello(config, peer, purpose);
    stream.send(&ours.encode()?)?;
    ours.check(&Hello::read(&mut stream)?)?;
    establish(config, stream, purpose)
}

/// Answers a caller. Under TLS, the hello returned is from the member it names.
pub(super) fn accept(config: &TcpConfig, tcp: Arc<TcpStream>) -> io::Result<(Stream, Hello)> {
    let mut stream = Stream::new(tcp, config.timeout)?;
    #[cfg(feature = "tls")]
    if let Some(tls) = &config.tls {
        stream.tls = Some(tls.accept(&mut stream.socket)?);
    }
    let theirs = Hello::read(&mut stream).inspect_err(|error| {
        // A caller on another format, or on TLS, learns from this what it has reached.
        if error.kind() == ErrorKind::InvalidData {
            let ours = hello(config, config.id, Purpose::Envelopes).encode();
            let _ = ours.and_then(|ours| stream.send(&ours));
        }
    })?;
    #[cfg(feature = "tls")]
    if let Some(session) = &stream.tls {
        session.check_peer(theirs.cluster, theirs.from)?;
    }
    let ours = hello(config, theirs.from, theirs.purpose);
    stream.send(&ours.encode()?)?;
    ours.check(&theirs)?;
    Ok((establish(config, stream, theirs.purpose)?, theirs))
}

fn establish(config: &TcpConfig, mut stream: Stream, purpose: Purpose) -> io::Result<Stream> {
    stream.established(match purpose {
        Purpose::Envelopes | Purpose::Entries => config.timeout,
        Purpose::Snapshot | Purpose::ResumableSnapshot => config.snapshot_timeout(),
    })?;
    Ok(stream)
}

fn hello(config: &TcpConfig, to: MemberId, purpose: Purpose) -> Hello {
    Hello {
        cluster: config.cluster,
        from: config.id,
        to,
        purpose,
        address: config.advertise.clone(),
    }
}
