//! Fetches the quarantines of every member.

use std::collections::BTreeMap;
use std::io::BufReader;

use super::merge::{Line, LostWrite, merge};
use crate::MemberId;
use crate::admin::cli::{Console, Progress};
use crate::admin::client::{Client, Remote};
use crate::admin::failure::{Failure, Result};
use crate::admin::forms::{EmergencyView, QuarantineView, Request, StatusView};
use crate::admin::keys::OperatorKey;

#[derive(Default)]
pub(super) struct Gathered {
    /// The writes of each lost history, by the number of the epoch that it was in.
    pub histories: BTreeMap<u64, Vec<LostWrite>>,
    /// Each quarantine that was read: its member, and its epoch.
    pub sources: Vec<(MemberId, u64)>,
    /// The members that may hold more.
    pub unheard: Vec<MemberId>,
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

pub(super) fn gather(console: &Console, client: &Client, target: &Remote) -> Result<Gathered> {
    let (key, survey) = (client.key()?, client.survey()?);
    let present = Present { status: target.status()?, emergencies: target.get("/emergencies")? };
    let (mut gathered, mut progress) = (Gathered::default(), Progress::new(console));
    for &(id, _) in client.file().members() {
        let status = survey.status_of(id);
        if status.is_some_and(|status| status.epoch > present.status.epoch) {
            let message = format!(
                "member {} is in an earlier epoch than member {id}; leave out --node",
                target.id()
            );
            return Err(Failure::refused("other_epoch", message));
        }
        // One that has yet to enter the epoch has not set its lost writes aside.
        if status.is_none_or(|status| status.epoch < present.status.epoch) {
            gathered.unheard.push(id);
        }
        if status.is_some() {
            gathered.fetch(client.remote(id)?, &key, &present, &mut progress)?;
        }
    }
    gathered.histories.values_mut().for_each(|writes| *writes = merge(std::mem::take(writes)));
    Ok(gathered)
}

impl Gathered {
    fn fetch(
        &mut self,
        remote: &Remote,
        key: &OperatorKey,
        present: &Present,
        progress: &mut Progress,
    ) -> Result<()> {
        let id = remote.id();
        for quarantine in remote.get::<Vec<QuarantineView>>("/quarantines")? {
            let request = Request::ExportQuarantine { epoch: Some(quarantine.epoch) };
            let export = remote.ask_for_stream(key, &request).map_err(Failure::harmless)?;
            let writes = self.histories.entry(quarantine.from_epoch).or_default();
            let lines = serde_json::Deserializer::from_reader(BufReader::new(export));
            for (count, line) in lines.into_iter::<Line>().enumerate() {
                let line = line.map_err(|error| {
                    let message = format!(
                        "member {id}'s export is incomplete ({error}), so nothing was written; see its log, and try again"
                    );
                    Failure::refused("incomplete", message)
                })?;
                writes.push(line.forked_at(present.fork(&quarantine)));
                progress
                    .tell(format_args!("reading member {id}'s quarantine: {count} writes so far"));
            }
            self.sources.push((id, quarantine.epoch));
        }
        Ok(())
    }
}
