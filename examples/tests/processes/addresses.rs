//! Members that move.

use crate::support::*;

#[test]
fn members_that_all_move_at_once_find_each_other_through_their_files() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    cluster.http.put(1, "key", "value");
    cluster.kill(&[1, 2, 3]);
    let http = cluster.http.clone();
    let (old, new) = (|id| http.port(id) + 1, |id| http.port(id + 3) + 1);
    for file in 1..=3 {
        cluster.edit(&format!("node-{file}.toml"), |text| {
            let rename =
                |text: String, id| text.replace(&format!(":{}", old(id)), &format!(":{}", new(id)));
            (1..=3).fold(text, rename)
        });
    }
    cluster.start(&[1, 2, 3]);
    assert_eq!(http.get(3, "key").as_deref(), Some("value"));
    assert_mentions(&cluster.sandbox.log(3), &["not at its registered address"]);

    for id in 1..=3 {
        let address = format!("127.0.0.1:{}", new(id));
        cluster.ok(&format!("member set-address {id} {address}"));
        http.await_status(3, |status| member(status, id)["address"] == address);
    }
    http.put(2, "key", "moved");
}
