//! Finding the members that `client.toml` does not list, or lists where they no longer are.

use serde_json::json;

use crate::support::*;

impl Cluster {
    fn address(&self, id: u64) -> String {
        format!("127.0.0.1:{}", self.http.port(id))
    }

    #[track_caller]
    fn await_card(&self, witness: u64, id: u64, address: &str) {
        self.http.await_status(witness, |status| member(status, id)["client_address"] == address);
    }

    fn list_only_member_1(&self) {
        self.edit("client.toml", |text| {
            text.split("[[members]]").take(2).collect::<Vec<_>>().join("[[members]]")
        });
    }

    #[track_caller]
    fn await_answers_from_all(&self) {
        eventually(|| match self.ok("status") {
            status if status["silent"] == json!([]) => Ok(()),
            status => Err(format!("{status:#}")),
        });
    }
}

#[test]
fn one_listed_member_leads_to_the_rest_even_in_an_outage() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, &format!("{CROSS_ZONE} --tls")).running();
    (1..=3).for_each(|id| cluster.await_card(1, id, &cluster.address(id)));
    cluster.list_only_member_1();
    assert_mentions(&cluster.await_faults("", &[])["notes"].to_string(), &["list member 3 at"]);
    assert_eq!(cluster.ok("--node 3 status")["id"], 3);
    cluster.ok("certificate 3");

    cluster.kill(&[3]);
    cluster.recover("--lost-zone b --node 2", "lossless");
}

#[test]
fn a_member_that_has_moved_is_found_and_a_listed_address_that_works_is_kept() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    let [old, new, closed] = [3, 4, 5].map(|id| cluster.address(id));
    cluster.stop(3);
    cluster.edit("node-3.toml", |text| text.replace(&old, &new));
    cluster.start(&[3]);
    cluster.await_card(1, 3, &new);
    cluster.await_answers_from_all();
    cluster.ok("--node 3 version hold");

    cluster.stop(2);
    cluster.configure(2, &format!("advertise = '{closed}'"));
    cluster.start(&[2]);
    cluster.await_card(1, 2, &closed);
    cluster.await_answers_from_all();
    cluster.ok("--node 2 version release");
}

#[test]
fn whatever_answers_at_a_cards_address_must_be_that_member() {
    let stranger = Cluster::init("--member 1:a", "--tls").running();
    let cluster = Cluster::init(TWO_PLUS_ONE, "--tls");
    let wrong = [(2, stranger.address(1)), (3, cluster.address(1))];
    wrong.iter().for_each(|(id, at)| cluster.configure(*id, &format!("advertise = '{at}'")));
    let cluster = cluster.running();
    wrong.iter().for_each(|(id, at)| cluster.await_card(1, *id, at));
    cluster.list_only_member_1();
    until("the impostors are not named", || {
        let silent = cluster.ok("status")["silent"].take();
        silent[0]["code"] == "tls" && silent[1]["code"] == "wrong_member"
    });
    assert_mentions(&cluster.run("--node 3 version hold").stderr, &["but is member 1"]);
}
