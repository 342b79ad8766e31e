//! Members that are not set up alike: other keys, libraries, priorities and founders.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;

use prost::Message;
use raft_ext::raft::eraftpb::MessageType::{MsgAppend, MsgPropose};
use raft_ext::{
    Config, Envelope, Operator, Plan, ProtocolLevel, ReleaseLine, SecretKey, SignedPlan,
};
use raft_ext_proto as pb;

use super::dice::Dice;
use super::marks::Mark;
use super::world::World;
use crate::{OPERATOR, line, next_key, operator_key};

/// The operator's old key and new key. Deriving one takes longer than many ticks.
static KEYS: LazyLock<[SecretKey; 2]> = LazyLock::new(|| [operator_key(), next_key()]);

/// What a member holds of the operator's two keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keyring {
    Off,
    Old,
    Both,
    OldRetired,
    New,
}

impl Keyring {
    const ALL: [Self; 5] = [Self::Off, Self::Old, Self::Both, Self::OldRetired, Self::New];

    fn operators(self) -> Vec<Operator> {
        let [mut old, new] = KEYS.each_ref().map(|key| Operator::new(OPERATOR, key.public_key()));
        old.retired = self == Self::OldRetired;
        match self {
            Self::Off => vec![],
            Self::Old => vec![old],
            Self::Both | Self::OldRetired => vec![old, new],
            Self::New => vec![new],
        }
    }
}

/// What sets each member apart at its next start.
#[derive(Debug)]
pub(super) struct Quirks {
    pub usual_keys: Keyring,
    pub keys: BTreeMap<u64, Keyring>,
    /// Whether keys may differ in this run, and libraries.
    pub mixes_keys: bool,
    pub mixes_levels: bool,
    /// The first release line that is built with a library of level 2.
    pub level_two_from: ReleaseLine,
    /// Members whose build has another library than is usual for its line.
    pub levels: BTreeMap<u64, ProtocolLevel>,
    pub priorities: BTreeMap<u64, i64>,
    /// State machines outlive a crash, and nodes are not told how far they have applied.
    pub hides_applied: bool,
    /// Leaders send appends as the last release did, with a commit index that is too low.
    pub lowers_commits: bool,
    /// These founders list only each other.
    pub splinter: BTreeSet<u64>,
}

pub(super) type SharedQuirks = Rc<RefCell<Quirks>>;

impl Quirks {
    pub fn draw(dice: &mut Dice, emergencies: bool, founders: u64, is_plain: bool) -> Self {
        let mut sometimes = |percent| !is_plain && dice.chance(percent);
        let [mixes_keys, mixes_levels, ranks, splits] = [20, 20, 15, 3].map(&mut sometimes);
        let mut quirks = Self {
            usual_keys: if emergencies { Keyring::Old } else { Keyring::Off },
            keys: BTreeMap::new(),
            mixes_keys: mixes_keys && emergencies,
            mixes_levels: mixes_levels && !splits,
            level_two_from: line("1.0"),
            levels: BTreeMap::new(),
            priorities: BTreeMap::new(),
            hides_applied: false,
            lowers_commits: dice.chance(15),
            splinter: BTreeSet::new(),
        };
        if quirks.mixes_levels {
            quirks.level_two_from = line(dice.of(["1.0", "1.2", "1.3", "1.3"]));
        }
        for id in 1..=founders {
            if quirks.mixes_keys && dice.chance(30) {
                quirks.keys.insert(id, dice.of(Keyring::ALL));
            }
            if quirks.mixes_levels && dice.chance(25) {
                quirks.levels.insert(id, ProtocolLevel::ONE);
            }
            if ranks {
                quirks.priorities.insert(id, dice.of([-1, 0, 1, 2]));
            }
            if splits && id < founders && (id == 1 || dice.chance(40)) {
                quirks.splinter.insert(id);
            }
        }
        quirks
    }

    fn keys_of(&self, id: u64) -> Keyring {
        self.keys.get(&id).copied().unwrap_or(self.usual_keys)
    }

    pub fn apply(&self, config: &mut Config) {
        let id = config.member.id.0;
        config.operators = self.keys_of(id).operators();
        config.raft.priority = self.priorities.get(&id).copied().unwrap_or(0);
        let is_old = config.binary.line() < self.level_two_from;
        let usual = if is_old { ProtocolLevel::ONE } else { ProtocolLevel::TWO };
        config.max_level = self.levels.get(&id).copied().unwrap_or(usual);
        if self.splinter.contains(&id) {
            config.founders.retain(|(founder, _)| self.splinter.contains(&founder.id.0));
        }
    }
}

impl World {
    /// Signs with a key that the coordinator has in use, as far as its file says.
    pub fn sign_for(&mut self, plan: &Plan) -> SignedPlan {
        let is_new = match self.quirks.borrow().keys_of(plan.coordinator().0) {
            Keyring::Off | Keyring::Old => false,
            Keyring::Both => self.dice.chance(50),
            Keyring::OldRetired | Keyring::New => true,
        };
        KEYS[usize::from(is_new)].sign_plan(plan, true).expect("data loss was accepted")
    }

    /// Edits a member's keys, and restarts it if it is up.
    pub fn set_keys(&mut self, id: u64, keys: Keyring) {
        self.cluster.note(format_args!("m{id} is given the keys {keys:?}"));
        self.quirks.borrow_mut().keys.insert(id, keys);
        self.bounce(id);
    }

    /// Gives a member every key that has ever signed. False if it has them.
    pub fn complete_keys(&mut self, id: u64) -> bool {
        let quirks = self.quirks.borrow();
        let lacks_some = quirks.mixes_keys && quirks.keys_of(id) != Keyring::Both;
        drop(quirks);
        if lacks_some {
            self.set_keys(id, Keyring::Both);
        }
        lacks_some
    }

    /// One step of a rotation, or a mistake, on the members of one zone or on all, one by one.
    pub fn rotate_keys(&mut self) -> Option<()> {
        let id = self.any_running().filter(|_| self.quirks.borrow().mixes_keys)?;
        let ids = if self.dice.chance(50) { self.zone_and_rest(id).0 } else { self.cluster.ids() };
        let keys = self.dice.of(Keyring::ALL);
        for id in ids {
            self.then(0..=25, move |world| world.set_keys(id, keys));
        }
        Some(())
    }

    /// A patch release brings the newer library to every member, or one member goes back.
    pub fn swap_library(&mut self) -> Option<()> {
        let id = self.any_running().filter(|_| self.quirks.borrow().mixes_levels)?;
        if self.dice.chance(40) {
            self.set_level(id, ProtocolLevel::ONE);
            return Some(());
        }
        for id in self.cluster.ids() {
            self.then(0..=25, move |world| world.set_level(id, ProtocolLevel::TWO));
        }
        Some(())
    }

    pub fn set_level(&mut self, id: u64, level: ProtocolLevel) {
        self.quirks.borrow_mut().levels.insert(id, level);
        self.bounce(id);
    }

    fn bounce(&mut self, id: u64) {
        if self.cluster.is_up(id) {
            self.cluster.stop(id);
            self.start(id);
        }
    }

    /// What a release of level 1 would have sent in place of this envelope, if its sender stands in
    /// for one: it names no history, and a proposal has no ticket.
    pub fn as_level_one(&mut self, envelope: &Envelope) -> Option<Envelope> {
        if self.cluster.facts().members[&envelope.from().0].max_level > ProtocolLevel::ONE {
            return None;
        }
        self.marks.hit(Mark::LevelOneEnvelope);
        Some(edited(envelope, |head, message| {
            head.header.as_mut().expect("a header").lineage = None;
            if let Some(proposal) = message.filter(|message| message.kind == MsgPropose as i32) {
                (proposal.log_term, proposal.commit, proposal.index) = (0, 0, 0);
            }
        }))
    }

    /// The append that the last release's driver could have sent in place of this one.
    pub fn with_lowered_commit(&mut self, envelope: &Envelope) -> Option<Envelope> {
        let append = envelope.raft_message().filter(|message| message.msg_type == MsgAppend)?;
        let is_lowered = self.quirks.borrow().lowers_commits && append.commit > append.index;
        (is_lowered && !append.entries.is_empty()).then(|| {
            self.marks.hit(Mark::CommitLowered);
            edited(envelope, |_, append| append.into_iter().for_each(|m| m.commit = m.index))
        })
    }
}

/// A copy of `envelope`, as `edit` leaves its head and its raft-rs message, if it has one.
fn edited(
    envelope: &Envelope,
    edit: impl FnOnce(&mut pb::Head, Option<&mut pb::RaftMessage>),
) -> Envelope {
    let mut frame = Vec::new();
    envelope.encode(&mut frame);
    let mut body = &frame[1..];
    let mut head = pb::Head::decode_length_delimited(&mut body).expect("a head");
    let mut message = (!head.is_signal).then(|| pb::RaftMessage::decode(body).expect("a message"));
    edit(&mut head, message.as_mut());
    let body = message.map_or_else(|| body.to_vec(), |message| message.encode_to_vec());
    let frame = [&frame[..1], &head.encode_length_delimited_to_vec(), &body].concat();
    Envelope::decode(frame.into()).expect("an edited envelope decodes")
}
