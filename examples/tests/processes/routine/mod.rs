//! Every routine task of the runbook, each followed by the loss of each zone.
//!
//! A task is done afresh before each loss, since a loss restarts members and so could hide what the
//! task had left behind. The autopilot runs throughout, on a `client.toml` of its own that nobody
//! tells of new members.

mod site;
mod tasks;

use site::Site;
use tasks::*;

type Task = (&'static str, fn(&mut Site));

/// Each list is done to a cluster of its own, all at once.
const PLAIN: [&[Task]; 3] = [
    &[
        ("replace a host", replace_a_host),
        ("add a member", add_a_member),
        ("remove a member", remove_a_member),
        ("change an address", change_an_address),
        ("send SIGHUP", hang_up_on_everything),
    ],
    &[
        ("rotate an operator's key", rotate_the_operators_key),
        ("rotate the autopilot's key", rotate_the_autopilots_key),
        ("move the claim", move_the_claim),
        ("pause and end it", pause_and_end_it),
        ("pause and forget it", pause_and_forget_it),
    ],
    &[
        ("upgrade", upgrade),
        ("downgrade", downgrade),
        ("back up", back_up),
        ("drain and resume", drain_and_resume),
        ("drain and forget it", drain_and_forget_it),
    ],
];

const WITH_TLS: &[Task] = &[
    ("renew the certificates", renew_the_certificates),
    ("change the authority", change_the_authority),
];

fn go_through(options: &str, tasks: &[Task]) {
    let mut site = Site::open(options);
    for (name, task) in tasks {
        (0..2).for_each(|_| site.lose_a_zone_after(name, *task));
    }
    site.assert_nothing_was_lost();
}

#[test]
fn after_each_routine_task_either_zone_is_recovered_or_doctor_has_said_why_not() {
    std::thread::scope(|scope| {
        for tasks in PLAIN {
            scope.spawn(move || go_through("", tasks));
        }
    });
    // By itself, since unoptimised handshakes can outlast a rehearsal's patience on a busy machine.
    go_through("--tls", WITH_TLS);
}
