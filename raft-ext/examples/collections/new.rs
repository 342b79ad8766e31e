//! The new release: the same loop, around raft-ext's `Node`.

use std::hash::{BuildHasher, RandomState};

use raft_ext::raft::eraftpb::Entry;
use raft_ext::{ClusterId, Config, Envelope, Event, Node, Ready, Role};
use tokio::net::TcpListener;

use crate::network::{Input, Network};
use crate::store::Store;
use crate::{Origin, Result, Settings, join, tools};

/// The id that the operator has chosen for the adopted cluster.
pub const CLUSTER: ClusterId = ClusterId(0xc011);
pub const VERSION: &str = "2.0.0";

struct Member {
    node: Node<Store>,
    network: Network,
}

fn configure(settings: &Settings, store: &Store) -> Result<Config> {
    let (cluster, founders) = match &settings.origin {
        Origin::Founders(founders) => (CLUSTER, founders.clone()),
        Origin::Bootstrap(address) => (join::join(&settings.me, address, store)?, Vec::new()),
    };
    let seed = RandomState::new().hash_one(());
    let mut config = Config::new(cluster, settings.me.clone(), VERSION.parse()?, seed);
    // Both have no effect once the cluster is founded, so they can stay.
    (config.adopt, config.bare) = (!founders.is_empty(), !founders.is_empty());
    config.founders = founders.into_iter().map(|founder| (founder, Role::Voter)).collect();
    // A member that has just joined has no log from which to learn its leader's address.
    config.announces_address = true;
    config.card.client_address = Some(settings.me.address.clone());
    (config.raft.applied, config.applied_is_exact) = (store.machine.applied, true);
    config.position = store.machine.position;
    if settings.has_emergencies {
        config.operators = raft_ext::admin::operators_file::load(&settings.operators)?;
    }
    Ok(config)
}

pub async fn run(settings: Settings, store: Store, listener: TcpListener) -> Result {
    let config = tokio::task::block_in_place(|| configure(&settings, &store))?;
    let node = Node::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))?;
    let mut member = Member { network: Network::new(node.peers()), node };
    let (mut adapter, routes) = tools::attach(&settings, &config, &member.network)?;
    tokio::spawn(axum::serve(listener, routes.merge(member.network.routes())).into_future());
    loop {
        let input = member.network.next_input().await;
        tokio::task::block_in_place(|| {
            member.feed(input);
            while let Some(ready) = adapter.ready(&mut member.node) {
                member.carry_out(ready)?;
            }
            member.tend_the_log()
        })?;
    }
}

impl Member {
    fn feed(&mut self, input: Input) {
        match input {
            Input::Tick => self.node.tick(),
            Input::Message(message) => drop(self.node.step_bare(message)),
            Input::Envelope(envelope) => drop(self.node.step(envelope)),
            Input::Write(command, client) => {
                if self.node.propose("", command.clone()).is_ok() {
                    self.network.answer_once_applied(&command, client);
                }
            }
            Input::Unreachable(id) => self.node.report_unreachable(id),
            Input::SnapshotSent(id, status) => self.node.report_snapshot(id, status),
            Input::Wake => {}
        }
    }

    fn carry_out(&mut self, mut ready: Ready) -> Result {
        let events = ready.take_events();
        if events.contains(&Event::PeersChanged) {
            self.network.set_peers(self.node.peers());
        }
        self.send(ready.take_messages())?;
        self.node.mut_store().write(ready.take_write())?;
        self.apply(ready.take_committed_entries())?;
        self.send(ready.take_persisted_messages())?;
        for event in events {
            match event {
                Event::Fenced { .. } => self.network.abandon_clients(),
                Event::Excluded(why) => return Err(why.into()),
                _ => {}
            }
        }

        let mut light = self.node.advance_append(ready);
        self.send(light.take_messages())?;
        self.apply(light.take_committed_entries())?;
        self.node.advance_apply();
        Ok(())
    }

    fn send(&mut self, mut envelopes: impl Iterator<Item = Envelope>) -> Result {
        envelopes.try_for_each(|envelope| match envelope.raft_message() {
            Some(message) if envelope.is_bare() => self.network.send_message(message),
            _ => self.network.send_envelope(&envelope),
        })
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result {
        let position = entries.last().and_then(|last| self.node.position(last.index));
        self.node.mut_store().machine.apply(&entries, position)?;
        self.network.answer(&entries);
        Ok(())
    }

    /// Truncating the log takes only a checkpoint. The state is copied only for a peer that waits.
    fn tend_the_log(&mut self) -> Result {
        let (wanted, is_bare) = (self.node.snapshot_wanted(), self.node.is_bare());
        let checkpoint = self.node.checkpoint(self.node.store().machine.applied);
        let store = self.node.mut_store();
        match (wanted, checkpoint) {
            (Some(wanted), Some(checkpoint)) if checkpoint.index() >= wanted.index => {
                store.meet(wanted, checkpoint)
            }
            (_, checkpoint)
                if store.is_due_for_truncation() && (is_bare || checkpoint.is_some()) =>
            {
                store.truncate(checkpoint)
            }
            _ => Ok(()),
        }
    }
}
