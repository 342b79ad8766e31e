//! The old release: raft-rs's `RawNode` on a loop of the store's own.

use raft_ext::raft::eraftpb::{Entry, Message};
use raft_ext::raft::{self, RawNode, Storage};
use tokio::net::TcpListener;

use crate::network::{Input, Network};
use crate::store::Store;
use crate::{Origin, Result, Settings};

struct Member {
    node: RawNode<Store>,
    network: Network,
}

pub async fn run(settings: Settings, mut store: Store, listener: TcpListener) -> Result {
    let Origin::Founders(founders) = settings.origin else { return Err("it cannot join".into()) };
    // The commit index is not always stored before its entries are applied.
    let mut hard_state = store.initial_state()?.hard_state;
    hard_state.commit = hard_state.commit.max(store.machine.applied);
    store.set_hard_state(hard_state)?;
    let config = raft::Config {
        applied: store.machine.applied,
        election_tick: 10,
        heartbeat_tick: 1,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: 1 << 20,
        ..raft::Config::new(settings.me.id.0)
    };
    let node = RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))?;
    let mut member = Member { node, network: Network::new(founders) };
    tokio::spawn(axum::serve(listener, member.network.routes()).into_future());
    loop {
        let input = member.network.next_input().await;
        tokio::task::block_in_place(|| {
            member.feed(input);
            while member.node.has_ready() {
                member.carry_out()?;
            }
            let store = member.node.mut_store();
            if store.is_due_for_truncation() { store.truncate(None) } else { Ok(()) }
        })?;
    }
}

impl Member {
    fn feed(&mut self, input: Input) {
        match input {
            Input::Tick => drop(self.node.tick()),
            Input::Message(message) => drop(self.node.step(message)),
            Input::Write(command, client) => {
                if self.node.propose(Vec::new(), command.to_vec()).is_ok() {
                    self.network.answer_once_applied(&command, client);
                }
            }
            Input::Unreachable(id) => self.node.report_unreachable(id.0),
            Input::SnapshotSent(id, status) => self.node.report_snapshot(id.0, status),
            Input::Envelope(_) | Input::Wake => {}
        }
    }

    fn carry_out(&mut self) -> Result {
        let mut ready = self.node.ready();
        self.send(ready.take_messages())?;
        let store = self.node.mut_store();
        if !ready.snapshot().is_empty() {
            store.install(ready.snapshot())?;
        }
        store.log.append(ready.take_entries())?;
        if let Some(hard_state) = ready.hs() {
            store.set_hard_state(hard_state.clone())?;
        }
        self.apply(ready.take_committed_entries())?;
        self.send(ready.take_persisted_messages())?;

        let mut light = self.node.advance_append(ready);
        self.send(light.take_messages())?;
        self.apply(light.take_committed_entries())?;
        self.node.advance_apply();
        Ok(())
    }

    fn send(&mut self, messages: Vec<Message>) -> Result {
        messages.iter().try_for_each(|message| self.network.send_message(message))
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result {
        self.node.mut_store().machine.apply(&entries, None)?;
        self.network.answer(&entries);
        Ok(())
    }
}
