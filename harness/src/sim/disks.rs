//! Disks that are emptied, or put back from an image.

use raft_ext::{MemberId, Role};

use super::marks::Mark;
use super::world::{Later, World};
use crate::Stage;

impl World {
    /// Wipes one disk, or all in one zone, once in a run. Every promise must survive that.
    ///
    /// Every disk must have the wiped ones on record: until then nothing can tell a wiped member
    /// from one that starts for the first time. And a whole zone is kept from founding the cluster
    /// again only by the gate, so it must have emergencies on, and a founder elsewhere.
    pub fn wipe_disks(&mut self) -> Option<()> {
        let id = self.any_running().filter(|_| self.wiped.is_empty())?;
        let has_gate = |&id: &u64| !self.cluster.facts().members[&id].ran_without_keys;
        let (zone, rest) = self.zone_and_rest(id);
        let is_founder = |&id: &u64| !self.cluster.facts().members[&id].founders.is_empty();
        let is_guarded = !self.quirks.borrow().mixes_keys
            && zone.iter().all(has_gate)
            && rest.iter().any(is_founder);
        let wiped = if is_guarded && self.dice.chance(40) { zone } else { vec![id] };
        let is_known = |&id: &u64| self.cluster.ids().into_iter().all(|by| self.knows_disk(by, id));
        if !wiped.iter().all(is_known) {
            return None;
        }
        if wiped.len() > 1 {
            self.marks.hit(Mark::ZoneWiped);
            let spell = self.spell();
            self.partition(wiped.clone(), rest, spell);
        }
        for &id in &wiped {
            self.cluster.wipe(id);
            self.within(20, Later::Start(id));
        }
        self.wiped = wiped;
        Some(())
    }

    /// A voter that has a binary has published it, and its disk with it.
    fn knows_disk(&self, witness: u64, id: u64) -> bool {
        if !self.cluster.runs(witness, Stage::Ready) || self.cluster.has_work(witness) {
            return false;
        }
        let member = self.cluster.core(witness).registry().member(MemberId(id));
        member.is_some_and(|member| member.role == Role::Voter && member.binary.is_some())
    }

    /// Some members are put back from images of about one time, or emptied, and come up before
    /// they can reach the rest. After that Raft promises nothing, and only P10 binds.
    pub fn restore_images(&mut self) -> Option<()> {
        let (mut restored, _) = self.dice.split(self.cluster.ids());
        restored.extend(self.cluster.leader().filter(|id| !restored.contains(id)));
        let is_empty = self.dice.chance(25);
        let images: Vec<_> = restored
            .iter()
            .map(|&id| (id, if is_empty { Default::default() } else { self.cluster.backup(id) }))
            .collect();
        // An election after the images lets the restored members use its term a second time.
        self.then(0..=10, |world| _ = world.move_leadership());
        self.then(10..=60, move |world| {
            world.expect_two_histories();
            world.marks.hit(Mark::DisksRestored);
            let away = world.dice.within(0..=70);
            world.cut_off(&restored, away);
            // They may run through more terms than a registry counts by, and drop their logs.
            if world.dice.chance(50) {
                for &heir in restored.iter().cycle().take(8) {
                    world.then(15..=65, move |world| world.hand_lead_among_restored(heir));
                }
            }
            for (id, image) in images {
                world.cluster.roll_back(id, image);
                world.within(5, Later::Start(id));
            }
        });
        Some(())
    }

    fn hand_lead_among_restored(&mut self, heir: u64) {
        if self.cluster.is_up(heir) {
            self.cluster.compact(heir);
            self.cluster.core_mut(heir).transfer_leader(MemberId(heir)).ok();
        }
    }

    pub fn expect_two_histories(&mut self) {
        self.may_have_forked = true;
        self.cluster.expect_two_histories();
    }
}
