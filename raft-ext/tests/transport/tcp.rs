//! Delivery, addresses, reconnection and slow peers.

use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use raft_ext::transport::{BindError, TcpConfig, TcpTransport, Transport};

use crate::proxy::Proxy;
use crate::support::{CLUSTER, Member, envelope, eventually, info, listener};

/// Mixes sizes, so that writes pass back and forth between the caller and the link's thread.
pub fn assert_delivery_in_order(one: &mut Member, two: &Member) {
    one.knows(two);
    let size = |number| if number % 100 == 50 { 5 << 20 } else { number as usize };
    for number in 0..300 {
        one.transport.send(envelope(one.id, two.id, number, size(number)));
        if number % 3 == 2 {
            one.transport.flush();
        }
        if number % 99 == 20 {
            two.receives(&Vec::from_iter(0..=number));
        }
    }
    two.receives(&Vec::from_iter(0..300));
    for (envelope, number) in two.mailbox.envelopes.lock().unwrap().iter().zip(0..) {
        assert!(envelope.raft_message().unwrap().context == vec![number as u8; size(number)]);
    }
}

#[test]
fn envelopes_of_any_size_arrive_once_and_in_order() {
    assert_delivery_in_order(&mut Member::new(1), &Member::new(2));
}

#[test]
fn a_member_that_knows_no_address_answers_its_caller() {
    let (mut one, mut two) = (Member::new(1), Member::new(2));
    two.send(1, 1, 0);
    assert!(two.found_unreachable(1));
    one.knows(&two);
    one.reach(&two, 2);
    two.send(1, 3, 0);
    one.receives(&[3]);
}

#[test]
fn a_stale_address_gives_way_to_the_one_a_caller_advertises() {
    let (mut one, mut two, three) = (Member::new(1), Member::new(2), Member::new(3));
    two.transport.set_peers(&[info(1, three.address())]);
    one.knows(&two);
    one.reach(&two, 1);
    two.send(1, 2, 0);
    one.receives(&[2]);
    assert!(three.numbers().is_empty());
}

#[test]
fn answers_go_to_the_advertised_address_not_the_listening_one() {
    let socket = listener();
    let proxy = Proxy::to(socket.local_addr().unwrap());
    let mut one = Member::on(socket, 1, |config| config.advertise = info(1, proxy.address).address);
    let mut two = Member::new(2);
    one.knows(&two);
    one.reach(&two, 1);
    two.reach(&one, 2);
    assert_eq!(proxy.faults.connections.load(SeqCst), 1);
}

#[test]
fn a_routed_member_is_dialled_nowhere_else() {
    let (mut two, elsewhere) = (Member::new(2), Member::new(3));
    let route = info(2, elsewhere.address());
    let mut one = Member::with(1, |config| config.routes = [(route.id, route.address)].into());
    one.knows(&two);
    two.knows(&one);
    two.reach(&one, 1);
    one.send(2, 2, 0);
    eventually("a report", || one.found_unreachable(2));
    one.logs("a call for member 2 reached member 3");
    assert!(two.numbers().is_empty());
}

#[test]
fn a_change_of_address_moves_the_link() {
    let (mut one, old, new) = (Member::new(1), Member::new(2), Member::new(2));
    one.knows(&old);
    one.reach(&old, 1);
    one.knows(&new);
    one.send(2, 2, 0);
    new.receives(&[2]);
}

#[test]
fn host_names_and_ipv6_work() {
    let (mut one, two) = (Member::new(1), Member::new(2));
    one.transport.set_peers(&[info(2, format!("localhost:{}", two.address().port()))]);
    one.reach(&two, 1);
    match TcpListener::bind("[::1]:0") {
        Ok(socket) => {
            let three = Member::on(socket, 3, |_| {});
            one.knows(&three);
            one.reach(&three, 2);
        }
        Err(error) => eprintln!("this machine has no IPv6 loopback to test on: {error}"),
    }
}

#[test]
fn a_link_reconnects_to_a_restarted_peer() {
    let (mut one, old, new) = (Member::new(1), Member::new(2), Member::new(2));
    let proxy = Proxy::to(old.address());
    one.transport.set_peers(&[info(2, proxy.address)]);
    one.reach(&old, 1);
    *proxy.faults.target.lock().unwrap() = Some(new.address());
    drop(old);
    one.reach(&new, 2);
}

#[test]
fn a_path_that_goes_silent_is_replaced() {
    let quick = |config: &mut TcpConfig| config.timeout = Duration::from_millis(300);
    let (mut one, two) = (Member::with(1, quick), Member::new(2));
    let proxy = Proxy::to(two.address());
    one.transport.set_peers(&[info(2, proxy.address)]);
    one.reach(&two, 1);
    let faults = &proxy.faults;
    faults.swallow_below.store(faults.connections.load(SeqCst), SeqCst);
    one.reach(&two, 2);
    one.logs("cannot reach member 2");
}

#[test]
fn a_damaged_envelope_is_dropped_and_the_link_recovers() {
    let (mut one, two) = (Member::new(1), Member::new(2));
    let proxy = Proxy::to(two.address());
    one.transport.set_peers(&[info(2, proxy.address)]);
    proxy.faults.damage.store(true, SeqCst);
    one.send(2, 1, 10_000);
    two.logs("checksum");
    one.reach(&two, 2);
    assert!(!two.numbers().contains(&1));
}

#[test]
fn a_peer_that_never_answers_holds_up_no_other() {
    let (mut one, silent, three) = (Member::new(1), listener(), Member::new(3));
    let peers = [info(2, silent.local_addr().unwrap()), info(3, three.address())];
    one.transport.set_peers(&peers);
    one.send(2, 1, 0);
    one.send(3, 2, 0);
    three.receives(&[2]);
}

#[test]
fn a_peer_that_never_answers_is_reported() {
    let mut one = Member::with(1, |config| config.timeout = Duration::from_millis(50));
    let silent = listener();
    one.transport.set_peers(&[info(2, silent.local_addr().unwrap())]);
    one.send(2, 1, 0);
    eventually("a report", || one.found_unreachable(2));
    one.logs("timed out");
}

#[test]
fn a_peer_that_stops_reading_costs_a_bounded_queue_and_holds_up_no_other() {
    let mut one = Member::with(1, |config| config.max_queued_bytes = 1 << 20);
    let (two, three) = (Member::new(2), Member::new(3));
    let proxy = Proxy::to(two.address());
    one.transport.set_peers(&[info(2, proxy.address), info(3, three.address())]);
    one.reach(&two, 0);
    proxy.faults.stall.store(true, SeqCst);
    (1..=500).for_each(|number| one.send(2, number, 100_000));
    assert!(one.found_unreachable(2));
    one.reach(&three, 1);

    proxy.faults.stall.store(false, SeqCst);
    one.reach(&two, 501);
    // The queue's ten envelopes, and whatever the kernel's buffers held.
    let kept = two.numbers().iter().filter(|n| (1..=500).contains(*n)).count();
    assert!((1..400).contains(&kept), "{kept} envelopes were kept");
    assert!(two.numbers().is_sorted());
    assert_eq!(proxy.faults.connections.load(SeqCst), 1, "no frame was torn");
}

#[test]
fn a_port_in_use_is_named_and_is_free_once_its_transport_is_dropped() {
    // Outgoing connections never take a port this low, so it stays free in between.
    let socket = (21_000..22_000).find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
    let (mut one, two) = (Member::new(1), Member::on(socket.unwrap(), 2, |_| {}));
    one.knows(&two);
    one.reach(&two, 1);
    let address = two.address();
    let mut config = TcpConfig::new(CLUSTER, &info(2, "advertised-only"));
    config.listen = Some(address.to_string());
    let bind =
        || TcpTransport::bind(config.clone(), &slog::Logger::root(slog::Discard, slog::o!()));
    let refusal = bind().unwrap_err();
    assert!(matches!(refusal, BindError::Listen { .. }));
    assert!(refusal.to_string().contains(&address.to_string()));
    drop(two);
    assert_eq!(bind().unwrap().local_addr(), address);
}
