//! All that reaches a member's loop, and all that it sends. Peers and clients both speak HTTP.

use std::collections::HashMap;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use raft_ext::raft::SnapshotStatus;
use raft_ext::raft::eraftpb::{Entry, Message, MessageType};
use raft_ext::{Bytes, Envelope, MemberId, MemberInfo};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};

use crate::Result;
use crate::store::{decode, encode, name_in};

pub const TICK: Duration = Duration::from_millis(50);
const MAX_QUEUED: usize = 256;
const MAX_BODY_BYTES: usize = 256 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Input {
    Tick,
    Message(Message),
    Write(Bytes, oneshot::Sender<()>),
    Unreachable(MemberId),
    SnapshotSent(MemberId, SnapshotStatus),
    // Only the new release knows these.
    Envelope(Envelope),
    Wake,
}

type Inbox = mpsc::Sender<Input>;

pub struct Network {
    inbox: Inbox,
    inputs: mpsc::Receiver<Input>,
    ticks: Interval,
    peers: Vec<MemberInfo>,
    /// Each takes a URL and a body to post there.
    links: HashMap<MemberId, SyncSender<(String, Vec<u8>)>>,
    /// By the name of the collection that each is making.
    clients: HashMap<String, oneshot::Sender<()>>,
}

impl Network {
    pub fn new(peers: Vec<MemberInfo>) -> Self {
        let ((inbox, inputs), mut ticks) = (mpsc::channel(MAX_QUEUED), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { inbox, inputs, ticks, peers, links: HashMap::new(), clients: HashMap::new() }
    }

    pub fn routes(&self) -> Router {
        let message = async |State(inbox): State<Inbox>, body: Bytes| {
            pass_on(&inbox, decode(&body).ok().map(Input::Message)).await
        };
        let envelope = async |State(inbox): State<Inbox>, body: Bytes| {
            pass_on(&inbox, Envelope::decode(body).ok().map(Input::Envelope)).await
        };
        Router::new()
            .route("/raft", post(message))
            .route("/envelope", post(envelope))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .route("/write", post(write))
            .with_state(self.inbox.clone())
    }

    pub async fn next_input(&mut self) -> Input {
        tokio::select! {
            _ = self.ticks.tick() => Input::Tick,
            Some(input) = self.inputs.recv() => input,
        }
    }

    /// If the inbox is full, the loop is awake anyway.
    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let inbox = self.inbox.clone();
        move || drop(inbox.try_send(Input::Wake))
    }

    pub fn set_peers(&mut self, peers: Vec<MemberInfo>) {
        self.peers = peers;
    }

    pub fn send_message(&mut self, message: &Message) -> Result {
        let is_snapshot = message.get_msg_type() == MessageType::MsgSnapshot;
        self.send(MemberId(message.to), "raft", encode(message)?, is_snapshot)
    }

    pub fn send_envelope(&mut self, envelope: &Envelope) -> Result {
        let mut body = Vec::new();
        envelope.encode(&mut body);
        self.send(envelope.to(), "envelope", body, envelope.snapshot().is_some())
    }

    fn send(&mut self, to: MemberId, route: &str, body: Vec<u8>, is_snapshot: bool) -> Result {
        let peer = self.peers.iter().find(|peer| peer.id == to);
        let url = peer.map(|peer| format!("http://{}/{route}", peer.address));
        let inbox = self.inbox.clone();
        // A snapshot goes apart, so that it holds up no heartbeat, and its fate is always reported.
        if is_snapshot {
            std::thread::Builder::new().spawn(move || {
                let is_sent = url.is_some_and(|url| agent().post(url).send(body).is_ok());
                let status = if is_sent { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                inbox.blocking_send(Input::SnapshotSent(to, status)).is_ok()
            })?;
        } else if let Some(url) = url {
            // Raft sends again what is dropped here.
            let _ = self.links.entry(to).or_insert_with(|| link(to, inbox)).try_send((url, body));
        }
        Ok(())
    }

    pub fn answer_once_applied(&mut self, command: &[u8], client: oneshot::Sender<()>) {
        self.clients.retain(|_, client| !client.is_closed());
        self.clients.insert(name_in(command), client);
    }

    pub fn answer(&mut self, applied: &[Entry]) {
        for client in applied.iter().filter_map(|entry| self.clients.remove(&name_in(&entry.data)))
        {
            let _ = client.send(());
        }
    }

    pub fn abandon_clients(&mut self) {
        self.clients.clear();
    }
}

fn link(to: MemberId, inbox: Inbox) -> SyncSender<(String, Vec<u8>)> {
    let ((sender, queue), agent) = (sync_channel::<(String, Vec<u8>)>(MAX_QUEUED), agent());
    std::thread::spawn(move || {
        for (url, body) in queue {
            if agent.post(url).send(body).is_err() {
                let _ = inbox.try_send(Input::Unreachable(to));
            }
        }
    });
    sender
}

async fn pass_on(inbox: &Inbox, input: Option<Input>) -> StatusCode {
    let Some(input) = input else { return StatusCode::BAD_REQUEST };
    inbox.send(input).await.map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::OK)
}

/// Takes `name=content`, for a name that is new. After a failure the outcome is unknown.
async fn write(State(inbox): State<Inbox>, command: Bytes) -> StatusCode {
    let (client, applied) = oneshot::channel();
    let _ = inbox.try_send(Input::Write(command, client));
    match tokio::time::timeout(WRITE_TIMEOUT, applied).await {
        Ok(Ok(())) => StatusCode::OK,
        _ => StatusCode::GATEWAY_TIMEOUT,
    }
}

pub fn agent() -> ureq::Agent {
    let limit = Some(Duration::from_secs(20));
    ureq::Agent::config_builder().proxy(None).timeout_global(limit).build().into()
}

/// Tries for a minute. It is only for what is safe to repeat.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(TICK),
            result => return result,
        }
    }
}
