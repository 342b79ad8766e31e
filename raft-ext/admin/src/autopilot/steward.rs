//! Marks the claim while all is well. That shows that it can be taken, and that it is no copy.
//!
//! The work is done on a thread of its own, so a claim or a member that hangs adds nothing to an outage.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::Problem;
use crate::keys::OperatorKey;

/// A copy that its store cannot tell from the original is found out within this time.
const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// A round that takes longer is stuck on the claim, since requests to members time out sooner.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Steward {
    round: Option<(Instant, JoinHandle<Result<()>>)>,
    due: Option<Instant>,
    fault: Option<Problem>,
}

impl Steward {
    /// What was wrong with the claim when it was last tried.
    pub fn fault(&self) -> Option<&Problem> {
        self.fault.as_ref()
    }

    /// Call it often while the cluster commits. It says whether the fault has changed.
    pub fn tend(&mut self, client: &Arc<Client>, key: &OperatorKey) -> bool {
        let before = self.fault.clone();
        if let Some((_, round)) = self.round.take_if(|(_, round)| round.is_finished()) {
            let result = round.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.fault = result.err().as_ref().map(Problem::from);
            self.due = Some(Instant::now() + if self.fault.is_some() { RETRY } else { INTERVAL });
        }
        match &self.round {
            Some((began, _)) if began.elapsed() > PATIENCE => {
                let error = format!("the claim has not answered for {PATIENCE:?}");
                self.fault = Some(Problem { code: "claim_unreachable".to_owned(), error });
            }
            None if self.due.is_none_or(|due| Instant::now() >= due) => {
                let (client, key) = (client.clone(), key.clone());
                let round = std::thread::Builder::new().spawn(move || mark(&client, &key));
                self.round = round.ok().map(|round| (Instant::now(), round));
            }
            _ => {}
        }
        self.fault != before
    }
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

    /// The code of the steward's fault after one round with such a member.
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
        let client = Arc::new(Client::with_carrier(file, Arc::new(Refusing(status, refusal))));
        let (mut steward, key) = (Steward::default(), client.key().unwrap());
        while steward.due.is_none() {
            steward.tend(&client, &key);
            std::thread::yield_now();
        }
        steward.fault().map(|fault| fault.code.clone())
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
