//! Members that are not set up alike: other keys, priorities and founders.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;

use prost::Message;
use raft_ext::raft::eraftpb::MessageType::MsgAppend;
use raft_ext::{Config, Envelope, Operator, Plan, ProtocolLevel, SecretKey, SignedPlan};
use raft_ext_proto as pb;

use super::marks::Mark;
use super::world::World;
use crate::dice::Dice;
use crate::{OPERATOR, next_key, operator_key};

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
    /// Whether keys may differ in this run.
    pub mixes_keys: bool,
    /// The log begins as earlier releases wrote it.
    pub founds_on_level_one: bool,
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
        let [mixes_keys, founds_on_level_one, ranks, splits] = [20, 20, 15, 3].map(&mut sometimes);
        let mut quirks = Self {
            usual_keys: if emergencies { Keyring::Old } else { Keyring::Off },
            keys: BTreeMap::new(),
            mixes_keys: mixes_keys && emergencies,
            founds_on_level_one,
            priorities: BTreeMap::new(),
            hides_applied: false,
            lowers_commits: dice.chance(15),
            splinter: BTreeSet::new(),
        };
        for id in 1..=founders {
            if quirks.mixes_keys && dice.chance(30) {
                quirks.keys.insert(id, dice.of(Keyring::ALL));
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
        if self.founds_on_level_one {
            config.founding_level = ProtocolLevel::ONE;
        }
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

    fn bounce(&mut self, id: u64) {
        if self.cluster.is_up(id) {
            self.cluster.stop(id);
            self.start(id);
        }
    }

    /// The append that the last release's driver could have sent in place of this one.
    pub fn with_lowered_commit(&mut self, envelope: &Envelope) -> Option<Envelope> {
        let append = envelope.raft_message().filter(|message| message.msg_type == MsgAppend)?;
        let is_lowered = self.quirks.borrow().lowers_commits && append.commit > append.index;
        (is_lowered && !append.entries.is_empty()).then(|| {
            self.marks.hit(Mark::CommitLowered);
            let mut frame = Vec::new();
            envelope.encode(&mut frame);
            let mut body = &frame[1..];
            pb::Head::decode_length_delimited(&mut body).expect("a head");
            let sent = pb::RaftMessage::decode(body).expect("a message");
            frame.truncate(frame.len() - body.len());
            frame.extend(pb::RaftMessage { commit: sent.index, ..sent }.encode_to_vec());
            Envelope::decode(frame.into()).expect("an edited envelope decodes")
        })
    }
}
