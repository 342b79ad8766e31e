//! Reads the files again and carries out the core's [`Rehearsal`], every few seconds and whenever
//! the cluster changes. That includes marking the claim, which shows that it is no copy.
//!
//! The work is done on a thread of its own, so a file, a claim or a member that hangs adds nothing
//! to an outage. It only lets the proof lapse.

use std::sync::Arc;
use std::time::{Duration, Instant};

use raft_ext_core::autopilot::{Basis, Proof, Rehearsal, Step};
use raft_ext_core::{Claim, MemberId, Plan, Zone};

use super::board::{Findings, SharedBoard};
use super::kit::{Kit, Source};
use crate::client::{Client, PROBE_TIMEOUT, ask_each};
use crate::failure::{Failure, Result};
use crate::forms::{Problem, Request, StatusView};
use crate::keys::OperatorKey;

/// A copy that its store cannot tell from the original is found out within about this time.
const MARKS: Duration = Duration::from_secs(9);
/// The wait after a rehearsal that fails. It doubles with each one, up to the usual interval.
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// How long members have to come to one registry, before it rehearses all the same.
const AGREEMENT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Rehearser {
    source: Box<dyn Source>,
    board: SharedBoard,
    /// The best status that it has seen, which says where the members are.
    known: Option<Arc<StatusView>>,
    marked: Option<Instant>,
    wants_file: bool,
}

/// The members that serve, each with the registry that it has.
type Scene = Vec<(MemberId, Option<Basis>)>;

impl Rehearser {
    pub fn new(source: Box<dyn Source>, board: SharedBoard) -> Self {
        Self { source, board, known: None, marked: None, wants_file: false }
    }

    pub fn run(mut self) {
        let (mut retry, mut last) = (FIRST_RETRY, Scene::new());
        loop {
            let (scene, began) = (self.await_agreement(), Instant::now());
            if std::mem::replace(&mut last, scene) != last {
                retry = FIRST_RETRY;
            }
            let is_clean = self.rehearse(began, !last.is_empty());
            let wait = if is_clean { Proof::INTERVAL } else { retry };
            retry = if is_clean { FIRST_RETRY } else { Proof::INTERVAL.min(2 * retry) };
            loop {
                std::thread::sleep(POLL);
                let is_asked = self.source.is_reload_wanted();
                self.wants_file |= is_asked;
                if is_asked || began.elapsed() >= wait || self.scene() != last {
                    break;
                }
            }
        }
    }

    fn scene(&mut self) -> Scene {
        let statuses: Vec<_> = self.board.fresh_looks().into_iter().map(|one| one.status).collect();
        let rank = |own: &&Arc<StatusView>| {
            (own.epoch, own.is_serving(), own.basis().is_some(), own.commit_index)
        };
        self.known = statuses.iter().max_by_key(rank).cloned().or(self.known.take());
        let serving = statuses.iter().filter(|status| status.is_serving());
        serving.map(|status| (status.id, status.basis())).collect()
    }

    /// A member that has yet to learn of the last change would fail a rehearsal for a moment.
    fn await_agreement(&mut self) -> Scene {
        let began = Instant::now();
        loop {
            let scene = self.scene();
            let mut bases = scene.iter().filter_map(|(_, basis)| *basis);
            let is_agreed = bases.next().is_some_and(|first| bases.all(|other| other == first));
            if is_agreed || began.elapsed() > AGREEMENT {
                return scene;
            }
            std::thread::sleep(POLL);
        }
    }

    /// Files that cannot be used, perhaps because they are being edited, replace nothing.
    fn reload(&mut self) -> Result<Arc<Kit>> {
        let old = self.board.kit();
        let file = if self.wants_file { self.source.file()? } else { old.file.clone() };
        let kit = Arc::new(Kit::load(&*self.source, file)?);
        if kit.client.file().cluster() != old.client.file().cluster() {
            let problem = "it now names another cluster; restart the autopilot to watch that one";
            return Err(Failure::file(kit.client.file().path(), problem));
        }
        self.known.iter().for_each(|status| kit.client.learn(status));
        if std::mem::take(&mut self.wants_file)
            || old.client.file().members() != kit.client.file().members()
        {
            self.board.tell("reloaded", "its files have been read again".into());
        }
        self.board.lock().kit = kit.clone();
        Ok(kit)
    }

    /// False if it should be tried again soon. Nothing is rehearsed unless the cluster `serves`.
    fn rehearse(&mut self, began: Instant, serves: bool) -> bool {
        let reloaded = self.reload();
        let (Some(status), kit) = (self.known.clone().filter(|_| serves), self.board.kit()) else {
            return false;
        };
        let admitted = status.members.iter().filter(|member| !member.is_fenced());
        let members: Vec<_> = admitted.map(|member| (member.id, member.zone.clone())).collect();
        let mut settings = kit.settings();
        settings.relies_on.extend(kit.zones_on_this_host(&members));
        let rehearsal = status.basis().and_then(|at| Rehearsal::new(&settings, at, &members).ok());

        let written = self.write_claim(&kit);
        let proof = rehearsal.map(|rehearsal| match &reloaded {
            Ok(_) => carry_out(rehearsal, &kit, &written),
            Err(failure) => rehearsal.abandon(&failure.to_string()),
        });
        let flaws = || proof.iter().flat_map(|proof| proof.zones.values().flatten());
        self.marked.take_if(|_| flaws().any(|flaw| flaw.step == Step::Claim));
        let is_clean = written.is_ok() && flaws().all(|flaw| flaw.step == Step::Site);
        let concern = written.err().as_ref().map(Problem::from);
        self.post(Findings { proof: proof.map(|proof| (began, proof)), concern });
        is_clean
    }

    /// A mark costs the cluster an entry, so between marks the claim is only written back.
    fn write_claim(&mut self, kit: &Kit) -> Result<()> {
        if self.marked.is_some_and(|marked| marked.elapsed() < MARKS) {
            return kit.client.claim()?.probe().map(drop);
        }
        mark(&kit.client, &kit.key).inspect(|()| self.marked = Some(Instant::now()))
    }

    fn post(&self, new: Findings) {
        let old = std::mem::replace(&mut self.board.lock().findings, new.clone());
        match &new.concern {
            _ if new.concern == old.concern => {}
            Some(fault) => self.board.tell("alarm", fault.error.clone()),
            None => self.board.tell("calm", "the claim can be taken again".into()),
        }
        for (zone, flaw) in new.proof.iter().flat_map(|(_, proof)| &proof.zones) {
            match flaw {
                _ if old.proof.as_ref().and_then(|(_, old)| old.zones.get(zone)) == Some(flaw) => {}
                Some(flaw) => self.board.tell("uncovered", format!("zone {zone}: {}", flaw.why)),
                None => {
                    self.board.tell("rehearsed", format!("zone {zone}'s loss would be recovered"))
                }
            }
        }
    }
}

fn carry_out(mut rehearsal: Rehearsal, kit: &Kit, written: &Result<()>) -> Proof {
    let questions = rehearsal.questions();
    let mut ids: Vec<_> = questions.iter().map(|(id, ..)| *id).collect();
    ids.sort_unstable();
    ids.dedup();
    let answers = ask_each(&ids, |id| {
        let own = questions.iter().filter(|(asked, ..)| *asked == id);
        own.map(|(_, zone, _)| (id, zone, plan_on(kit, id, zone))).collect::<Vec<_>>()
    });
    for (id, zone, answer) in answers.into_iter().flatten() {
        rehearsal.hear(id, zone, answer.map_err(|failure| failure.to_string()));
    }
    let claim: Result<Claim> = written.clone().and_then(|()| kit.client.claim()?.read());
    let fence = kit.file.fence.iter().try_for_each(|command| command.check());
    let in_words = |failure: Failure| failure.to_string();
    rehearsal.conclude(&claim.map_err(in_words), &fence.map_err(in_words))
}

fn plan_on(kit: &Kit, id: MemberId, lost: &Zone) -> Result<Plan> {
    if kit.client.status_of(id)?.basis().is_none() {
        return Err(Failure::refused("unsupported", "its build cannot rehearse; upgrade it"));
    }
    let remote = kit.client.remote(id)?.with_timeout(PROBE_TIMEOUT);
    remote.ask_for_plan(Some(&kit.key), &Request::Rehearse { zone: lost.clone() })
}

fn mark(client: &Client, key: &OperatorKey) -> Result<()> {
    match client.mark_claim(key, |claim, witness, nonce| Ok(claim.marked(witness, nonce)?)) {
        // The members took no mark this time, which says nothing of the claim.
        Err(failure) if !failure.code().starts_with("claim_") => {
            client.claim()?.probe()?.check_original(None)?;
            // That does not pass by itself, and until it does some copies go unnoticed.
            if failure.code() == "marks_unknown" {
                let message = format!("the claim cannot be marked: {failure}");
                return Err(Failure::refused("claim_unmarked", message));
            }
            Ok(())
        }
        marked => marked,
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use raft_ext_core::conformance::MemoryStorage;
    use raft_ext_core::{ClusterId, Config, MemberId, MemberInfo, Node, Role};
    use serde_json::{Value, json};

    use super::*;
    use crate::Program;
    use crate::client::http::{Request, Response};
    use crate::client::{Carrier, CarryError, ClientFile, Founding};
    use crate::files::NewFile;
    use crate::forms::StatusView;

    const PROGRAM: Program = Program::new("mystore");

    /// A member that serves, and refuses every mark with one code.
    struct Refusing(Value, &'static str);

    impl Carrier for Refusing {
        fn carry(
            &self,
            request: Request<&[u8]>,
            _: Option<Duration>,
        ) -> Result<Response<Box<dyn Read + Send>>, CarryError> {
            let (status, body) = match request.uri().path() {
                "/status" => (200, self.0.clone()),
                "/admin/challenge" => (200, json!({ "challenge": "r.0.0" })),
                _ => (409, json!({ "code": self.1, "error": "no" })),
            };
            let body = Box::new(Cursor::new(body.to_string())) as _;
            Ok(Response::builder().status(status).body(body).unwrap())
        }
    }

    /// The code of the claim's fault, as marking it through such a member shows.
    fn fault_with(gives_witness: bool, refusal: &'static str) -> Option<String> {
        let (cluster, id, address) = (ClusterId(7), MemberId(1), "127.0.0.1:1");
        let member = MemberInfo::new(id, "a".parse().unwrap(), address.parse().unwrap());
        let mut config = Config::new(cluster, member.clone(), "1.0.0".parse().unwrap(), 1);
        config.founders = vec![(member, Role::Voter)];
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = Node::new(&config, MemoryStorage::default(), &logger).unwrap();
        let mut status = json!(StatusView::new(&config, Duration::ZERO, &node.status()));
        status["unavailable"].take();
        if !gives_witness {
            status["sighting"]["claim_witness"].take();
        }

        let directory = tempfile::tempdir().unwrap();
        let founding = Founding::new(PROGRAM, cluster, [(id, address.parse().unwrap())]);
        let files = founding.with_autopilot(true).files(directory.path()).unwrap();
        NewFile::create_all(&files).unwrap();
        let file = ClientFile::load(PROGRAM, &directory.path().join("client.toml")).unwrap();
        let client = Client::with_carrier(file, Arc::new(Refusing(status, refusal)));
        mark(&client, &client.key().unwrap()).err().map(|fault| fault.code().to_owned())
    }

    #[test]
    fn a_claim_is_reported_as_unmarked_only_while_some_member_knows_of_no_marks() {
        // That is the member which is asked, the leader behind it, or any other.
        for (gives_witness, refusal) in
            [(false, "no_answer"), (true, "invalid_change"), (true, "marks_unknown")]
        {
            assert_eq!(fault_with(gives_witness, refusal).unwrap(), "claim_unmarked", "{refusal}");
        }
        assert_eq!(fault_with(true, "no_answer"), None);
    }
}
