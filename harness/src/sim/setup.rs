//! What a seed draws before its run begins.
//!
//! Each seed switches off some kinds of trouble and leans on others. A run with everything on at
//! once seldom keeps a leader long enough to get anywhere.

use std::cell::RefCell;
use std::rc::Rc;

use raft_ext::CommitRule;

use super::adoption::OLD_HABITS;
use super::autopilots::OUTAGES;
use super::drives::{DRIVES, draw_shell};
use super::quirks::{Quirks, SharedQuirks};
use super::versions::FOUNDING;
use super::{Mode, World};
use crate::dice::Dice;
use crate::{Cluster, Detail, Habits};

const TOPOLOGIES: [&str; 11] = [
    "a a b",
    "a a b b",
    "a a a b b",
    "a a a b:learner",
    "a a b b:learner",
    "a b c",
    "a a b b c",
    "a b",
    "a a a",
    "a a b b a:learner",
    "a a a a b:learner",
];

const TWO_ZONES: [&str; 6] = ["a a b", "a a b", "a a b b", "a a a b b", "a b", "a a b b:learner"];

/// Something that happens to a cluster. `None` if it found nothing to happen to.
pub(super) type Move = fn(&mut World) -> Option<()>;

const FAULTS: &[(u32, Move)] = &[
    (6, World::crash_member),
    (3, World::crash_leader),
    (1, World::crash_everyone),
    (2, World::bounce_zone),
    (3, World::split_network),
    (3, World::isolate_leader),
    (3, World::cut_one_way),
    (6, World::stall_stage),
    (2, World::stop_clock),
    (8, World::compact_log),
];

const LOST_DISKS: &[(u32, Move)] = &[(1, World::wipe_disks)];

const MEMBERSHIP: &[(u32, Move)] = &[
    (5, World::add_member),
    (8, World::promote),
    (3, World::demote),
    (3, World::remove),
    (2, World::replace),
    (1, World::move_member),
    (5, World::switch_rule),
    (4, World::move_leadership),
    (1, World::reuse_an_id),
];

const VERSIONS: &[(u32, Move)] = &[
    (6, World::upgrade),
    (5, World::downgrade),
    (3, World::swap_binary),
    (2, World::steer_version),
    (2, World::race_versions),
];

const EMERGENCIES: &[(u32, Move)] = &[
    (4, World::lose_zone),
    (3, World::mistake_partition_for_loss),
    (2, World::keep_a_few),
    (1, World::recover_both_sides),
    (2, World::plan_on_a_whim),
    (1, World::apply_old_plan),
    (2, World::rotate_keys),
    (1, World::apply_in_a_later_outage),
];

pub(super) const MANOEUVRES: &[(u32, Move)] = &[
    (1, World::outlast_a_frozen_zone),
    (1, World::change_under_a_slow_leader),
    (2, World::change_behind_a_slow_follower),
    (1, World::lose_a_zone_during_maintenance),
    (1, World::lose_the_survivors_in_turn),
    (1, World::leave_a_member_behind),
    (1, World::depose_two_leaders),
    (1, World::plan_beside_a_go_between),
    (1, World::lose_a_zone_in_mid_emergency),
    (1, World::lose_a_zone_that_has_just_grown),
    (1, World::let_the_lost_zone_move_on),
    (1, World::keep_a_member_far_behind),
    (1, World::lose_power_just_after_the_link),
    (1, World::wipe_disks),
];

/// The percentage of runs that are given over to [`MANOEUVRES`].
pub(super) const FOCUSED: u32 = 45;

/// How the surroundings behave. Every figure is a percentage.
#[derive(Clone, Debug)]
pub(super) struct Rates {
    /// Of messages.
    pub loss: u32,
    pub duplication: u32,
    pub delay: u32,
    pub encoding: u32,
    /// Of turns in which a disk, or a state machine, gets nothing done.
    pub slow_disk: u32,
    pub slow_apply: u32,
    /// Of `Ready`s persisted before `advance`, and not asynchronously.
    pub blocking: u32,
    /// Of ticks that a member misses.
    pub drift: u32,
    /// Of ticks with a client operation.
    pub clients: u32,
    /// Of ticks with a [`Move`].
    pub moves: u32,
    /// Of protocol steps that a fault follows at once.
    pub ambush: u32,
}

impl Rates {
    pub fn draw(dice: &mut Dice) -> Self {
        Self {
            loss: dice.of([0, 0, 2, 10, 20]),
            duplication: dice.of([0, 0, 2, 10]),
            delay: dice.of([0, 3, 10, 30]),
            encoding: dice.of([0, 0, 0, 25]),
            slow_disk: dice.of([0, 0, 20, 60]),
            slow_apply: dice.of([0, 0, 20, 70]),
            blocking: dice.of([0, 50, 100]),
            drift: dice.of([0, 0, 15]),
            clients: dice.of([10, 30, 60]),
            moves: dice.of([5, 10, 20]),
            ambush: dice.of([0, 5, 15, 30]),
        }
    }

    /// Surroundings in which a long chain of events is seldom broken.
    pub fn draw_mild(dice: &mut Dice) -> Self {
        Self {
            loss: dice.of([0, 0, 2]),
            delay: dice.of([0, 3, 10]),
            clients: dice.of([30, 60]),
            moves: dice.of([0, 1, 3]),
            ambush: dice.of([0, 0, 5]),
            ..Self::draw(dice)
        }
    }
}

/// The moves of one run, with their weights.
pub(super) fn draw_moves(dice: &mut Dice, mode: Mode) -> Vec<(u32, Move)> {
    let mut moves = Vec::new();
    let families: &[_] = match mode {
        Mode::Safety => &[FAULTS, LOST_DISKS, MEMBERSHIP, VERSIONS, EMERGENCIES, MANOEUVRES],
        Mode::Liveness => &[FAULTS, MEMBERSHIP],
        Mode::Adoption => &[FAULTS, OLD_HABITS, MEMBERSHIP, EMERGENCIES],
        Mode::Autopilot => &[FAULTS, LOST_DISKS, MEMBERSHIP, EMERGENCIES, OUTAGES],
        Mode::Whole => {
            &[FAULTS, DRIVES, LOST_DISKS, MEMBERSHIP, VERSIONS, EMERGENCIES, OUTAGES, MANOEUVRES]
        }
    };
    for &family in families {
        let emphasis = dice.of([0, 1, 1, 2, 4]);
        for &(weight, action) in family {
            moves.push((weight * emphasis * dice.of([0, 1, 1, 3]), action));
        }
    }
    moves
}

/// A cluster whose founders have started and elected nobody yet.
pub(super) fn draw_cluster(
    dice: &mut Dice,
    mode: Mode,
    focused: bool,
    habits: Habits,
    detail: Detail,
) -> (Cluster, SharedQuirks) {
    let (adopts, has_pilots) = (mode == Mode::Adoption, mode.has_autopilots());
    let shell = (mode == Mode::Whole).then(|| draw_shell(dice));
    let zones = if has_pilots { dice.of(TWO_ZONES) } else { dice.of(TOPOLOGIES) };
    let emergencies = has_pilots || dice.chance(90);
    let (founders, is_plain) =
        (zones.split(' ').count() as u64, mode != Mode::Safety || focused && dice.chance(70));
    let quirks = Rc::new(RefCell::new(Quirks::draw(dice, emergencies, founders, is_plain)));
    let own_quirks = quirks.clone();
    let durable_state = dice.chance(30);
    // It matters most where the state machine outlives a crash.
    let tells_applied =
        adopts || shell.is_some() || dice.chance(if durable_state { 50 } else { 80 });
    quirks.borrow_mut().hides_applied = durable_state && !tells_applied;
    // Whole members have drivers of their own.
    quirks.borrow_mut().lowers_commits &= shell.is_none();
    let windows = (dice.of([2, 3, 6, 256, 256, 256]), dice.of([1, 2, 128, 128, 128]));
    let uncommitted = dice.of([200, u64::MAX, u64::MAX, u64::MAX]);
    let rule = match mode {
        Mode::Adoption => CommitRule::Majority,
        Mode::Autopilot | Mode::Whole if dice.chance(80) => CommitRule::CrossZone,
        _ => dice.of([CommitRule::Majority, CommitRule::CrossZone]),
    };
    let (heartbeat, batch) = (dice.of([1, 2, 3, 3]), dice.chance(30));
    let message_size = dice.of([0, 200, 1 << 20]);
    let apply_size = dice.of([1, u64::MAX, u64::MAX]);
    let mut cluster = Cluster::builder(zones)
        .seed(dice.within(0..=u64::MAX))
        .binary(FOUNDING)
        .commit_rule(rule)
        .emergencies(emergencies)
        .adopting(adopts)
        .autopilot(has_pilots)
        .whole(shell.clone())
        .durable_state(durable_state)
        .tells_applied(tells_applied)
        .habits(habits)
        .windows(windows.0, windows.1)
        .detail(detail)
        .configure(move |config| {
            config.raft.heartbeat_tick = heartbeat;
            config.raft.batch_append = batch;
            config.raft.max_size_per_msg = message_size;
            config.raft.max_committed_size_per_ready = apply_size;
            config.raft.max_uncommitted_size = uncommitted.max(message_size);
            own_quirks.borrow().apply(config);
        })
        .build();
    cluster.note(format_args!(
        "zones {zones:?}, {rule}, emergencies {emergencies}, durable state {durable_state}, \
         heartbeat {heartbeat}, batching {batch}, {message_size} bytes a message, \
         tells applied {tells_applied}, windows {windows:?}, {habits:?}, {:?}",
        quirks.borrow()
    ));
    if let Some(shell) = shell {
        cluster.note(format_args!("{shell}"));
    }
    (cluster, quirks)
}
