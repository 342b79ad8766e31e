//! The claim and its copies, and what people do with them.

use bytes::Bytes;
use raft_ext::{
    Change, Claim, ClaimMark, ClaimRefusal, ClaimSite, ClaimWitness, ClusterId, Epoch, Outcome,
    Plan,
};

use super::Cluster;
use crate::check::Seen;

/// A place that holds the claim or a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimPlace(usize);

impl ClaimPlace {
    /// Where the claim was created.
    pub const FIRST: Self = Self(0);
}

/// What a place holds, to be copied elsewhere or put back.
#[derive(Clone)]
pub struct ClaimBackup {
    site: ClaimSite,
    value: Bytes,
}

impl ClaimBackup {
    fn of(claim: Claim, site: ClaimSite) -> Self {
        Self { site, value: claim.stored_at(site).encode() }
    }

    fn read(&self) -> Claim {
        Claim::decode(self.value.clone()).expect("a claim").found_at(self.site)
    }
}

pub(super) struct Claims {
    places: Vec<ClaimBackup>,
    /// The one that people use.
    people: ClaimPlace,
    /// How many sites and marks have been drawn.
    drawn: u64,
    /// The term and index of the furthest entry that a member has known to be committed.
    committed: (u64, u64),
}

impl Claims {
    pub fn new(cluster: ClusterId) -> Self {
        let places = vec![ClaimBackup::of(Claim::new(cluster), ClaimSite::new(0, None))];
        Self { places, people: ClaimPlace::FIRST, drawn: 0, committed: (0, 0) }
    }

    fn draw(&mut self) -> u64 {
        self.drawn += 1;
        self.drawn
    }
}

/// Something that has happened to the claim.
#[derive(Clone, Copy)]
pub(crate) enum ClaimNews<'a> {
    /// The places now hold these. No member has known of a commit past `committed`.
    Stored { claims: &'a [Claim], committed: (u64, u64) },
    /// A signer has seen that this mark has committed.
    Marked(ClaimMark),
    /// A copy has been made, or a backup put back.
    Copied,
    /// An operator has made sure that this plan is never applied, or has given up its side for good.
    Renounced(Epoch),
}

impl Cluster {
    /// The claim that a signer reads at `place`.
    pub fn claim_at(&self, place: ClaimPlace) -> Claim {
        self.claims.places[place.0].read()
    }

    /// The place of the claim that people take.
    pub fn people_claim_place(&self) -> ClaimPlace {
        self.claims.people
    }

    /// Has people take the claim at `place`.
    pub fn point_people_at(&mut self, place: ClaimPlace) {
        self.claims.people = place;
    }

    /// Whether the claim is within people's reach. If not, their plans do without it.
    pub fn set_people_claim(&mut self, claims: bool) {
        self.settings.people_claim = claims;
    }

    /// Takes the claim for a person's plan. One that does without it is still listed there.
    pub fn take_claim(&mut self, plan: &Plan) -> Result<(), ClaimRefusal> {
        let place = self.claims.people;
        let taken = match plan.is_claimed() {
            true => self.claim_at(place).admit(plan),
            false if self.settings.people_claim => self.claim_at(place).overruled_by(plan),
            false => return Ok(()),
        };
        let taken = taken.inspect_err(|why| self.note(format_args!("no claim: {why}")))?;
        self.note(format_args!("a person takes {place:?} for {}", plan.epoch()));
        self.store_claim(place, taken);
        Ok(())
    }

    /// Takes a plan out of the claim at `place`. The caller never applies it.
    pub fn drop_from_claim(&mut self, place: ClaimPlace, epoch: Epoch) {
        self.note(format_args!("{epoch} is dropped from {place:?}"));
        self.tell_of_claim(ClaimNews::Renounced(epoch));
        self.store_claim(place, self.claim_at(place).without(epoch));
    }

    /// What `place` holds now.
    pub fn back_up_claim(&self, place: ClaimPlace) -> ClaimBackup {
        self.claims.places[place.0].clone()
    }

    /// Puts `backup` in a new place, as copying a file does.
    pub fn copy_claim(&mut self, backup: ClaimBackup) -> ClaimPlace {
        let site = ClaimSite::new(self.claims.draw(), None);
        self.clone_claim(ClaimBackup { site, ..backup })
    }

    /// Puts `backup` in a new place that cannot tell itself from the old, such as a cloned disk.
    pub fn clone_claim(&mut self, backup: ClaimBackup) -> ClaimPlace {
        let place = ClaimPlace(self.claims.places.len());
        self.claims.places.push(backup);
        self.note_copy(place);
        place
    }

    /// Replaces what `place` holds, as restoring a file does.
    pub fn restore_claim(&mut self, place: ClaimPlace, backup: ClaimBackup) {
        let site = ClaimSite::new(self.claims.draw(), None);
        self.claims.places[place.0] = ClaimBackup { site, ..backup };
        self.note_copy(place);
    }

    /// Stores a new mark at `place`, for the caller to propose.
    pub fn draw_mark(
        &mut self,
        place: ClaimPlace,
        witness: &ClaimWitness,
    ) -> Result<ClaimMark, ClaimRefusal> {
        let (claim, mark) = self.claim_at(place).marked(witness, self.claims.draw())?;
        self.note(format_args!("{place:?} draws {mark:?}"));
        self.store_claim(place, claim);
        Ok(mark)
    }

    /// Tells the claim at `place` what member `via` knows.
    pub fn inform_claim(&mut self, place: ClaimPlace, via: u64) -> Result<(), ClaimRefusal> {
        let witness = self.witness(via);
        let claim = self.claim_at(place).informed(&witness)?;
        self.store_claim(place, claim);
        Ok(())
    }

    /// All the steps of marking the claim at `place`, through member `via`.
    pub fn mark_claim(&mut self, place: ClaimPlace, via: u64) -> Result<Outcome, ClaimRefusal> {
        let witness = self.witness(via);
        let mark = self.draw_mark(place, &witness)?;
        self.commit_mark(place, via, mark)
    }

    /// The same for an operator who chooses that claim, and the side of `via`, over any other.
    pub fn adopt_claim(&mut self, place: ClaimPlace, via: u64) -> Result<Outcome, ClaimRefusal> {
        let witness = self.witness(via);
        let (claim, mark) = self.claim_at(place).adopted(&witness, self.claims.draw());
        self.note(format_args!("{place:?} is adopted, with {mark:?}"));
        self.store_claim(place, claim);
        self.commit_mark(place, via, mark)
    }

    fn commit_mark(
        &mut self,
        place: ClaimPlace,
        via: u64,
        mark: ClaimMark,
    ) -> Result<Outcome, ClaimRefusal> {
        let outcome = self.change(via, Change::MarkClaim(mark));
        // It may have applied its own removal meanwhile, and stopped.
        if self.is_up(via) {
            self.inform_claim(place, via)?;
        }
        Ok(outcome)
    }

    pub(crate) fn witness(&mut self, via: u64) -> ClaimWitness {
        self.note_commit(self.core(via).last_committed());
        if let Some(mark) = self.registry(via).claim_mark() {
            self.tell_of_claim(ClaimNews::Marked(mark));
        }
        self.status(via).claim_witness()
    }

    /// Call it before anything that a member knows to be committed leaves it.
    pub(super) fn note_commit(&mut self, committed: Option<(u64, u64)>) {
        self.claims.committed = self.claims.committed.max(committed.unwrap_or_default());
    }

    pub(super) fn store_claim(&mut self, place: ClaimPlace, claim: Claim) {
        let stored = &mut self.claims.places[place.0];
        *stored = ClaimBackup::of(claim, stored.site);
        self.show_claims();
    }

    fn note_copy(&mut self, place: ClaimPlace) {
        self.note(format_args!("{place:?} now holds a copy"));
        self.tell_of_claim(ClaimNews::Copied);
        self.show_claims();
    }

    fn show_claims(&mut self) {
        let claims: Vec<_> = self.claims.places.iter().map(ClaimBackup::read).collect();
        self.tell_of_claim(ClaimNews::Stored { claims: &claims, committed: self.claims.committed });
    }

    fn tell_of_claim(&mut self, news: ClaimNews) {
        self.observe(self.ids()[0], Seen::Claim(news));
    }
}
