//! Members that are only a transport and a mailbox, and the wire format written out by hand.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use prost::Message;
use raft_ext::raft::SnapshotStatus;
use raft_ext::raft::eraftpb::MessageType;
use raft_ext::transport::{Inbox, OutgoingSnapshot, TcpConfig, TcpTransport, Transport};
use raft_ext::{ClusterId, Envelope, MemberId, MemberInfo};
use raft_ext_proto as pb;

pub const CLUSTER: ClusterId = ClusterId(7);
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting for: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn info(id: u64, address: impl ToString) -> MemberInfo {
    let address = address.to_string().parse().unwrap();
    MemberInfo::new(MemberId(id), "a".parse().unwrap(), address)
}

/// A heartbeat that is told apart by `number`, and padded with `bytes`.
pub fn envelope(from: u64, to: u64, number: u64, bytes: usize) -> Envelope {
    let context = vec![number as u8; bytes].into();
    let kind = MessageType::MsgHeartbeat as i32;
    enclose(to, pb::RaftMessage { kind, from, index: number, context, ..Default::default() })
}

/// A message that is told apart by `number`, with one entry of `bytes` unless that is 0.
pub fn message(kind: MessageType, from: u64, to: u64, number: u64, bytes: usize) -> Envelope {
    let entry = pb::RaftEntry { data: vec![0; bytes].into(), ..Default::default() };
    let (kind, entries) = (kind as i32, Vec::from_iter((bytes > 0).then_some(entry)));
    enclose(to, pb::RaftMessage { kind, from, index: number, entries, ..Default::default() })
}

fn enclose(to: u64, message: pb::RaftMessage) -> Envelope {
    let header = pb::Header {
        from: message.from,
        epoch: Some(pb::Epoch::default()),
        line: Some(pb::ReleaseLine { major: 1, minor: 2 }),
        standing: pb::Standing::Active.into(),
        ..Default::default()
    };
    let head = pb::Head { header: Some(header), to, is_signal: false };
    let encoded = [vec![1], head.encode_length_delimited_to_vec(), message.encode_to_vec()];
    Envelope::decode(encoded.concat().into()).unwrap()
}

/// Everything that a member was given, its log included.
#[derive(Default)]
pub struct Mailbox {
    pub envelopes: Mutex<Vec<Envelope>>,
    pub unreachable: Mutex<Vec<MemberId>>,
    pub snapshots: Mutex<Vec<io::Result<Vec<u8>>>>,
    pub snapshots_begun: AtomicUsize,
    pub refuse_snapshots: AtomicBool,
    log: Mutex<String>,
}

impl Inbox for Mailbox {
    fn deliver(&self, envelopes: Vec<Envelope>) {
        self.envelopes.lock().unwrap().extend(envelopes);
    }

    fn unreachable(&self, peer: MemberId) {
        self.unreachable.lock().unwrap().push(peer);
    }

    fn receive_snapshot(&self, _: Envelope, body: &mut dyn Read) -> io::Result<()> {
        self.snapshots_begun.fetch_add(1, Ordering::SeqCst);
        let mut bytes = Vec::new();
        let read = body.read_to_end(&mut bytes).map(|_| bytes);
        let accepted = read.is_ok() && !self.refuse_snapshots.load(Ordering::SeqCst);
        self.snapshots.lock().unwrap().push(read);
        accepted.then_some(()).ok_or(io::Error::other("not stored"))
    }
}

impl slog::Drain for Mailbox {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &slog::Record, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
        *self.log.lock().unwrap() += &format!("{}\n", record.msg());
        Ok(())
    }
}

pub struct Member<T = TcpTransport> {
    pub id: u64,
    pub transport: T,
    pub mailbox: Arc<Mailbox>,
}

impl Member {
    pub fn new(id: u64) -> Self {
        Self::with(id, |_| {})
    }

    pub fn with(id: u64, adjust: impl FnOnce(&mut TcpConfig)) -> Self {
        Self::on(listener(), id, adjust)
    }

    pub fn on(listener: TcpListener, id: u64, adjust: impl FnOnce(&mut TcpConfig)) -> Self {
        let mut config = TcpConfig::new(CLUSTER, &info(id, listener.local_addr().unwrap()));
        // Longer than any test waits, so that none passes thanks to a time-out it did not set.
        config.timeout = 10 * PATIENCE;
        adjust(&mut config);
        let mailbox = Arc::<Mailbox>::default();
        let logger = slog::Logger::root(mailbox.clone(), slog::o!());
        let transport = TcpTransport::from_listener(config, listener, &logger).unwrap();
        Self::start(id, transport, mailbox)
    }

    pub fn address(&self) -> SocketAddr {
        self.transport.local_addr()
    }

    pub fn knows(&mut self, peer: &Self) {
        self.transport.set_peers(&[info(peer.id, peer.address())]);
    }
}

impl<T: Transport> Member<T> {
    pub fn start(id: u64, mut transport: T, mailbox: Arc<Mailbox>) -> Self {
        transport.start(mailbox.clone()).unwrap();
        Self { id, transport, mailbox }
    }

    pub fn send(&mut self, to: u64, number: u64, bytes: usize) {
        self.transport.send(envelope(self.id, to, number, bytes));
        self.transport.flush();
    }

    /// Sends `number` again and again, as a node would, until `peer` has it.
    pub fn reach(&mut self, peer: &Self, number: u64) {
        eventually("an envelope to get through", || {
            self.send(peer.id, number, 0);
            peer.numbers().contains(&number)
        });
    }

    pub fn send_snapshot(&mut self, to: u64, body: impl Read + Send + 'static) -> Report {
        let (snapshot, report) = snapshot(self.id, to, body);
        self.transport.send_snapshot(snapshot);
        report
    }

    pub fn numbers(&self) -> Vec<u64> {
        let envelopes = self.mailbox.envelopes.lock().unwrap();
        envelopes.iter().map(|e| e.raft_message().unwrap().index).collect()
    }

    pub fn receives(&self, numbers: &[u64]) {
        eventually("envelopes", || self.numbers().last() == numbers.last());
        assert_eq!(self.numbers(), numbers);
    }

    pub fn found_unreachable(&self, peer: u64) -> bool {
        self.mailbox.unreachable.lock().unwrap().contains(&MemberId(peer))
    }

    pub fn has_logged(&self, words: &str) -> bool {
        self.mailbox.log.lock().unwrap().contains(words)
    }

    pub fn logs(&self, words: &str) {
        eventually(words, || self.has_logged(words));
    }
}

pub struct Report(mpsc::Receiver<SnapshotStatus>);

impl Report {
    pub fn succeeded(self) -> bool {
        self.0.recv_timeout(PATIENCE).unwrap() == SnapshotStatus::Finish
    }
}

pub fn snapshot(
    from: u64,
    to: u64,
    body: impl Read + Send + 'static,
) -> (OutgoingSnapshot, Report) {
    let (done, report) = mpsc::channel();
    let done = move |status| done.send(status).unwrap_or_default();
    (OutgoingSnapshot::new(envelope(from, to, 0, 0), body, done), Report(report))
}

/// A body that stalls until the sender returned with it is dropped.
pub fn stalled_body() -> (mpsc::Sender<()>, impl Read + Send) {
    struct Stalled(mpsc::Receiver<()>);
    impl Read for Stalled {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            let _ = self.0.recv_timeout(2 * PATIENCE);
            Ok(0)
        }
    }
    let (release, released) = mpsc::channel();
    (release, Stalled(released))
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}

pub fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let rest = [&(payload.len() as u32).to_le_bytes()[..], &[kind], payload].concat();
    [&crc32fast::hash(&rest).to_le_bytes()[..], &rest].concat()
}

pub fn envelope_frame(envelope: &Envelope) -> Vec<u8> {
    let mut payload = Vec::new();
    envelope.encode(&mut payload);
    frame(2, &payload)
}

/// The opening of a connection for envelopes.
pub fn hello(from: u64, to: u64) -> Vec<u8> {
    let ids = [CLUSTER.0, from, to].map(u64::to_le_bytes).concat();
    let payload = [&ids[..], &[1], b"never-dialled"].concat();
    [&b"RAFTEXT\x01"[..], &frame(1, &payload)].concat()
}

pub fn call(member: &Member, opening: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(member.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(opening).unwrap();
    socket
}

/// Waits for the other end to hang up, and returns what it sent first.
pub fn hung_up(mut socket: impl Read) -> Vec<u8> {
    let mut answer = Vec::new();
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "still connected");
    }
    answer
}

/// An empty part of a body, which shows that all before it has been read.
#[derive(Clone, Default)]
pub struct Milestone(Arc<Mutex<bool>>);

impl Milestone {
    #[track_caller]
    pub fn await_reader(&self) {
        eventually("the body to be read", || *self.0.lock().unwrap());
    }
}

impl Read for Milestone {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        *self.0.lock().unwrap() = true;
        Ok(0)
    }
}
