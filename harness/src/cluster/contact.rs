//! Letting members meet, to see whether they notice that their histories differ.

use raft_ext::Mode;

use super::Cluster;
use crate::ELECTION_TICKS;
use crate::check::{Seen, View};

/// Long enough to elect a leader, and for it to have heard back from everyone.
const MEETING: u64 = 8 * ELECTION_TICKS;

impl Cluster {
    /// Lets time pass, and then shows the checker of P10 each leader beside each member that it
    /// sends to, where the link between them works both ways.
    pub fn let_members_meet(&mut self) {
        self.tick(MEETING / 2);
        let between = self.meetings();
        self.tick(MEETING / 2);
        // Two that have only just met may not have heard each other out.
        let lasting = |pair: &(u64, u64)| between.contains(pair);
        for (leader, other) in self.meetings().into_iter().filter(lasting) {
            let (leaders, others) = (self.view(leader), self.view(other));
            self.observe(leader, Seen::Met { other, leaders, others });
        }
    }

    fn meetings(&self) -> Vec<(u64, u64)> {
        let leaders = self.running().into_iter().filter(|&id| self.core(id).is_leader());
        let pairs = leaders.flat_map(|leader| {
            let members = self.core(leader).registry().members().iter();
            members.map(move |member| (leader, member.info.id.0))
        });
        let meet =
            |&(a, b): &(u64, u64)| self.is_up(b) && self.connects(a, b) && self.connects(b, a);
        pairs.filter(meet).collect()
    }

    fn view(&self, id: u64) -> View {
        let status = self.status(id);
        View {
            epoch: status.epoch,
            digest: self.machine(id, |machine| machine.digest),
            serves: status.unavailable.is_none(),
            alarmed: !status.alarms.is_empty() || status.mode == Mode::Conflict,
        }
    }
}
