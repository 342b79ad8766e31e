//! Fetches the quarantines of every member.

use std::collections::BTreeSet;
use std::io::BufReader;

use raft_ext_core::MemberId;

use super::merge::{Histories, Line, Write};
use super::sorter::Sorter;
use crate::cli::Progress;
use crate::cli::arguments::ReplayArgs;
use crate::client::{Client, Remote};
use crate::failure::{Failure, Result};
use crate::forms::{EmergencyView, QuarantineView, Request, StatusView};
use crate::keys::OperatorKey;
use crate::text::joined;

#[derive(Default)]
pub(super) struct Gathered {
    pub histories: Histories,
    pub writes: Sorter<Write>,
    /// Each quarantine that was read: its member, and its epoch.
    pub sources: Vec<(MemberId, u64)>,
    /// The members that may hold more.
    pub unheard: Vec<MemberId>,
    /// The members whose writes were passed over, because none was acknowledged.
    pub unacknowledged: BTreeSet<MemberId>,
}

/// The history that is being written to.
struct Present {
    status: StatusView,
    emergencies: Vec<EmergencyView>,
}

impl Present {
    /// The last index that the quarantined history shares with this one. An emergency after the one
    /// that made the quarantine can have gone back further.
    fn fork(&self, quarantine: &QuarantineView) -> u64 {
        let later = self.emergencies.iter().filter(|one| one.epoch >= quarantine.epoch);
        later.map(|one| one.index.saturating_sub(1)).fold(quarantine.fork_index, u64::min)
    }
}

pub(super) fn gather(
    client: &Client,
    target: &Remote,
    args: &ReplayArgs,
    progress: &mut Progress,
) -> Result<Gathered> {
    let (key, survey) = (client.key()?, client.survey()?);
    let present = Present { status: target.status()?, emergencies: target.get("/emergencies")? };
    if let Some(ahead) = survey.statuses().iter().find(|own| own.epoch > present.status.epoch) {
        let message = format!(
            "member {} is in an earlier epoch than member {}; leave out --node",
            target.id(),
            ahead.id
        );
        return Err(Failure::refused("other_epoch", message));
    }
    let listed = client.file().members().iter().map(|(id, _)| *id);
    let members = present.status.members.iter().map(|member| member.id);
    // One that has yet to enter the epoch has not set its lost writes aside.
    let has_entered =
        |own: &StatusView| !own.epoch_view().differs_from(&present.status.epoch_view());
    let away = listed.chain(members).filter(|id| !survey.status_of(*id).is_some_and(has_entered));
    // One that has yet to report may name others that only the lost history knew.
    let awaited = present.emergencies.iter().flat_map(|one| one.awaited.iter().copied());
    let unheard = Vec::from_iter(away.chain(awaited).collect::<BTreeSet<_>>());
    check_all_heard(&unheard, args)?;

    let mut gathered = Gathered { unheard, ..Gathered::default() };
    for own in survey.by_id() {
        gathered.fetch(&client.remote(own.id)?, &key, &present, args, progress)?;
    }
    Ok(gathered)
}

/// A key that is given an older value counts as written since, so no later replay would mend it.
fn check_all_heard(unheard: &[MemberId], args: &ReplayArgs) -> Result<()> {
    let awaited: Vec<_> = unheard.iter().filter(|id| !args.given_up.contains(id)).collect();
    if awaited.is_empty() || args.dry_run {
        return Ok(());
    }
    let message = format!(
        "nothing was written, because these members may hold later writes, and do not answer or have not rejoined: {}; start them and list them in client.toml, or name any that is gone for good with --give-up ID",
        joined(awaited, ", ")
    );
    Err(Failure::refused("members_awaited", message))
}

impl Gathered {
    fn fetch(
        &mut self,
        remote: &Remote,
        key: &OperatorKey,
        present: &Present,
        args: &ReplayArgs,
        progress: &mut Progress,
    ) -> Result<()> {
        let id = remote.id();
        for quarantine in remote.get::<Vec<QuarantineView>>("/quarantines")? {
            if quarantine.unacknowledged && !args.include_unacknowledged {
                self.unacknowledged.extend((quarantine.entries_potentially_lost > 0).then_some(id));
                continue;
            }
            let request = Request::ExportQuarantine { epoch: Some(quarantine.epoch) };
            let export = remote.ask_for_stream(key, &request).map_err(Failure::harmless)?;
            let history = (quarantine.from_epoch, quarantine.from_plan_id.clone());
            let fork = present.fork(&quarantine);
            let mut source = self.histories.source(history, fork, &quarantine.terms);
            let lines = serde_json::Deserializer::from_reader(BufReader::new(export));
            for (count, line) in lines.into_iter::<Line>().enumerate() {
                let line = line.map_err(|error| {
                    let message = format!(
                        "member {id}'s export is incomplete ({error}), so nothing was written; see its log, and try again"
                    );
                    Failure::refused("incomplete", message)
                })?;
                self.writes.push(self.histories.place(&mut source, line))?;
                progress
                    .tell(format_args!("reading member {id}'s quarantine: {count} writes so far"));
            }
            self.sources.push((id, quarantine.epoch));
        }
        Ok(())
    }
}
