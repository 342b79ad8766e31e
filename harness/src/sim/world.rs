//! The stormy part of a run: a scheduler that delays, loses and interleaves everything.

use std::ops::RangeInclusive;

use raft_ext::{Envelope, Scope, SignedPlan};

use super::Mode;
use super::ambushes::{Ambush, Glance};
use super::autopilots::{self, Flight};
use super::marks::Marks;
use super::own_loops::OwnLoops;
use super::quirks::SharedQuirks;
use super::setup::{self, Move, Rates};
use crate::dice::Dice;
use crate::{Cluster, Detail, Request, Stage, Violation};

/// Turns that every member gets in one tick. A message takes one turn unless it is delayed.
const TURNS: u64 = 4;
const KEYS: [&str; 3] = ["x", "y", "z"];

/// Something put off until a later tick.
pub(super) enum Later {
    Start(u64),
    Swap(u64, &'static str),
    Cut(Vec<u64>, Vec<u64>),
    Mend(Vec<u64>, Vec<u64>),
    Resume(u64, Stage),
    StartClock(u64),
    Plan(u64, Scope),
    Apply(SignedPlan),
    Move(Move),
    /// The next step of a manoeuvre.
    Step(Box<dyn FnOnce(&mut World)>),
}

pub(super) struct World {
    pub cluster: Cluster,
    pub mode: Mode,
    pub dice: Dice,
    pub marks: Marks,
    pub rates: Rates,
    /// What is sent to this member before the first tick arrives at the second.
    pub slow_link: Option<(u64, u64, u64)>,
    pub stopped_clocks: Vec<u64>,
    /// Plans being made, each with its coordinator and scope.
    pub planning: Vec<(Request, u64, Scope)>,
    /// Every plan submitted so far.
    pub signed: Vec<SignedPlan>,
    /// How long the operator will sit on the next plan, if that is decided.
    pub hesitation: Option<u64>,
    pub wiped: Vec<u64>,
    pub quirks: SharedQuirks,
    pub own_loops: OwnLoops,
    /// Whether something has happened that Raft itself does not survive.
    pub may_have_forked: bool,
    /// The highest member id handed out.
    pub last_id: u64,
    pub ambushes: Vec<Ambush>,
    /// Whether the run keeps other trouble low, so that its manoeuvres get to their end.
    focused: bool,
    pub moves: Vec<(u32, Move)>,
    pub flights: Vec<Flight>,
    agenda: Vec<(u64, Later)>,
    /// Envelopes, each with the turn in which it arrives.
    delayed: Vec<(u64, Envelope)>,
    turn: u64,
    writes: u64,
}

impl World {
    pub fn new(mode: Mode, seed: u64, detail: Detail) -> Self {
        let mut dice = Dice::new(seed);
        let focused = mode == Mode::Safety && dice.chance(setup::FOCUSED);
        let own_loops = OwnLoops::draw(seed, mode);
        let (mut cluster, quirks) =
            setup::draw_cluster(&mut dice, mode, focused, own_loops.habits, detail);
        let is_mild = focused || mode.has_autopilots() && dice.chance(50);
        let rates = if is_mild { Rates::draw_mild(&mut dice) } else { Rates::draw(&mut dice) };
        // An ambush may declare an emergency, which the liveness mode leaves to its own end.
        let rates =
            Rates { ambush: if mode == Mode::Liveness { 0 } else { rates.ambush }, ..rates };
        cluster.note(format_args!("{rates:?}"));
        let has_pilots = mode.has_autopilots();
        Self {
            moves: setup::draw_moves(&mut dice, mode),
            flights: if has_pilots { autopilots::draw_pilots(&mut dice, &cluster) } else { vec![] },
            mode,
            last_id: cluster.ids().len() as u64,
            cluster,
            dice,
            marks: Marks::default(),
            rates,
            slow_link: None,
            stopped_clocks: Vec::new(),
            planning: Vec::new(),
            signed: Vec::new(),
            hesitation: None,
            wiped: Vec::new(),
            quirks,
            own_loops,
            may_have_forked: false,
            ambushes: Vec::new(),
            focused,
            agenda: Vec::new(),
            delayed: Vec::new(),
            turn: 0,
            writes: 0,
        }
    }

    /// Runs the faults and operations, and stops at the first broken promise.
    pub fn storm(&mut self) -> Result<(), Violation> {
        // Most runs are left to found their cluster in peace.
        let calm = self.dice.of([0, 20, 20, 20]);
        let length = match self.mode {
            Mode::Safety => self.dice.of([120, 200, 200, 400]),
            Mode::Liveness => self.dice.within(25..=100),
            Mode::Adoption => self.dice.of([20, 120]),
            Mode::Autopilot => self.dice.of([120, 200, 300]),
            Mode::Whole => self.dice.of([100, 140, 200]),
        };
        if self.mode == Mode::Safety {
            self.schedule_surprises(length);
        } else if self.mode.has_autopilots() {
            self.schedule_outages(length);
        }
        if self.mode == Mode::Whole {
            self.schedule_drive_faults(length);
            self.lay_ambushes(length);
        }
        for tick in 0..length {
            self.tick(tick >= calm);
            self.cluster.violation()?;
        }
        self.ambushes.clear();
        for (_, envelope) in std::mem::take(&mut self.delayed) {
            self.cluster.transmit(envelope);
        }
        Ok(())
    }

    fn schedule_surprises(&mut self, length: u64) {
        if self.focused {
            self.schedule_manoeuvres(length);
        }
        self.lay_ambushes(length);
        if !self.quirks.borrow().splinter.is_empty() {
            self.expect_two_histories();
        } else if self.can_tell_histories_apart() && self.dice.chance(6) {
            self.then(20..=length - 70, |world| _ = world.restore_images());
        }
    }

    /// P10's conditions, where disks are restored.
    fn can_tell_histories_apart(&self) -> bool {
        !self.quirks.borrow().hides_applied
    }

    pub fn tick(&mut self, troubled: bool) {
        let (dice, stopped, drift) = (&mut self.dice, &self.stopped_clocks, self.rates.drift);
        self.cluster.tick_clocks(|id| !stopped.contains(&id) && !dice.chance(drift));
        self.follow_agenda();
        self.follow_plans();
        self.fly_autopilots();
        let eventful = self.dice.within(0..=TURNS - 1);
        let mut busy = true;
        for turn in 0..TURNS {
            self.turn += 1;
            if turn == eventful {
                self.act(troubled);
            }
            if busy || turn == eventful {
                busy = self.work() | self.carry_messages();
                busy |= self.supervise();
            }
        }
    }

    fn act(&mut self, troubled: bool) {
        if self.dice.chance(self.rates.clients) {
            self.call_client();
        }
        if troubled && self.dice.chance(self.rates.moves) {
            self.dice.weighted(&self.moves).and_then(|action| action(self));
        }
        if troubled {
            self.use_a_lesser_verb();
        }
    }

    /// Gives each member one turn. False if none had anything to do.
    fn work(&mut self) -> bool {
        let mut busy = false;
        for id in 1..=self.last_id {
            if self.cluster.has_work(id) {
                busy = true;
                self.take_turn(id);
            } else if self.mode == Mode::Adoption {
                busy |= self.cluster.take_old_ready(id);
            }
        }
        busy
    }

    fn take_turn(&mut self, id: u64) {
        if self.cluster.runs(id, Stage::Ready) {
            let blocking =
                self.cluster.runs(id, Stage::Disk) && self.dice.chance(self.rates.blocking);
            let before = Glance::at(&self.cluster, id);
            self.cluster.take_ready(id, blocking);
            self.read_events(self.rates.ambush);
            self.read_log(id, before);
            self.finish_fetches(id);
            self.tear_next_write(id);
        }
        let Self { cluster, dice, rates, .. } = self;
        while cluster.runs(id, Stage::Disk)
            && !dice.chance(rates.slow_disk)
            && cluster.persist_one(id)
        {}
        while cluster.runs(id, Stage::Apply)
            && !dice.chance(rates.slow_apply)
            && cluster.apply_one(id)
        {}
        // The driver's snapshots take time, in which it goes on.
        if cluster.runs(id, Stage::Snapshot)
            && !(cluster.is_whole() && dice.chance(rates.slow_apply))
        {
            cluster.take_wanted_snapshot(id);
        }
    }

    /// False if nothing was on its way.
    fn carry_messages(&mut self) -> bool {
        let mut busy = false;
        while let Some(envelope) = self.cluster.next_in_flight() {
            busy = true;
            self.carry(envelope);
        }
        let turn = self.turn;
        for (_, envelope) in self.delayed.extract_if(.., |(due, _)| *due <= turn) {
            busy = true;
            self.cluster.transmit(envelope);
        }
        busy
    }

    fn carry(&mut self, mut envelope: Envelope) {
        self.marks.note_envelope(&envelope);
        if envelope.is_bare() {
            self.note_bare(&envelope);
        } else {
            envelope = self.with_lowered_commit(&envelope).unwrap_or(envelope);
        }
        // A bare member's proposal has no ticket to tell it from a copy, and P12 does not cover it.
        let may_copy = envelope.raft_message().is_none_or(|m| m.term != 0 || m.log_term != 0);
        if self.dice.chance(self.rates.encoding) && !envelope.is_bare() {
            let mut frame = Vec::new();
            envelope.encode(&mut frame);
            envelope =
                Envelope::decode(frame.into()).expect("an envelope that a node sent decodes");
        }
        if self.dice.chance(self.rates.duplication) && may_copy {
            self.delay(envelope.clone());
        }
        let (to, now) = (envelope.to().0, self.cluster.now());
        if let Some((.., due)) = self.slow_link.filter(|&(id, until, _)| id == to && now <= until) {
            self.delayed.push((self.turn + TURNS * (due - now), envelope));
        } else if self.dice.chance(self.rates.loss) || self.breaks_transfer(&envelope) {
            self.cluster.lose(&envelope);
        } else if self.dice.chance(self.rates.delay) {
            self.delay(envelope);
        } else {
            self.cluster.transmit(envelope);
        }
    }

    /// Mostly by a little, which reorders. Sometimes for long enough to outlive an emergency.
    fn delay(&mut self, envelope: Envelope) {
        let most = TURNS * self.dice.of([1, 1, 1, 1, 3, 3, 10, 60]);
        self.delayed.push((self.turn + self.dice.within(1..=most), envelope));
    }

    pub fn call_client(&mut self) -> Option<()> {
        let id = self.dice.pick(&self.cluster.alive())?;
        if self.dice.chance(40) {
            self.cluster.start_get(id, self.dice.of(KEYS));
        } else if self.cluster.is_up(id) && self.dice.chance(10) {
            let values = [1, 2, 3].map(|n| format!("<{}>", self.writes + n));
            self.writes += 3;
            self.cluster.start_batch(id, self.dice.of(KEYS), &values);
        } else {
            self.write_at(id);
        }
        Some(())
    }

    pub fn write_at(&mut self, id: u64) {
        let gate = (self.cluster.is_up(id) && self.dice.chance(30))
            .then(|| self.cluster.binary_of(id).line());
        self.writes += 1;
        self.cluster.start_write(id, gate, self.dice.of(KEYS), &format!("<{}>", self.writes));
    }

    /// Puts `what` off by up to `ticks`.
    pub fn within(&mut self, ticks: u64, what: Later) {
        let ticks = self.dice.within(0..=ticks);
        self.after(ticks, what);
    }

    pub fn after(&mut self, ticks: u64, what: Later) {
        self.agenda.push((self.cluster.now() + ticks, what));
    }

    /// Takes `step` after a number of ticks drawn from `ticks`.
    pub fn then(&mut self, ticks: RangeInclusive<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let ticks = self.dice.within(ticks);
        self.after(ticks, Later::Step(Box::new(step)));
    }

    fn follow_agenda(&mut self) {
        let now = self.cluster.now();
        while let Some(position) = self.agenda.iter().position(|(due, _)| *due <= now) {
            match self.agenda.remove(position).1 {
                Later::Start(id) => self.start(id),
                Later::Swap(id, version) => self.swap(id, version),
                Later::Cut(left, right) => self.partition(left, right, 60),
                Later::Mend(left, right) => self.cluster.mend(&left, &right),
                Later::Resume(id, stage) if self.cluster.is_up(id) => {
                    self.cluster.resume(id, stage)
                }
                Later::Resume(..) => {}
                Later::StartClock(id) => self.stopped_clocks.retain(|&other| other != id),
                Later::Plan(id, scope) => self.plan(id, scope),
                Later::Apply(signed) => self.apply(signed),
                Later::Move(action) => _ = action(self),
                Later::Step(step) => step(self),
            }
        }
    }

    pub fn any_running(&mut self) -> Option<u64> {
        self.dice.pick(&self.cluster.running())
    }

    /// The member that an operator talks to: often the leader.
    pub fn any_contact(&mut self) -> Option<u64> {
        let leader = self.cluster.leader().filter(|_| self.dice.chance(50));
        leader.or_else(|| self.any_running())
    }
}
