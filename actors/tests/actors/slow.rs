//! An API server that takes 5 s a request, or that asks its clients to wait.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use joiner_cloud::simulated::Mishap;
use tokio::time::Instant;

use crate::rig::{Rig, pass, pending_pod, seconds, shares, with_pools};
use crate::sim::manifests;
use crate::sim::process::Process;
use crate::sim::wire::Detour;

/// The time may go by before a request takes effect, or after.
const SPLITS: [(u64, u64); 3] = [(5, 0), (2, 3), (0, 5)];

fn slow_down<'a>(processes: impl IntoIterator<Item = &'a Process>, (there, back): (u64, u64)) {
    for process in processes {
        let detour = move || Detour { there: seconds(there), back: seconds(back), refusal: None };
        process.wire.faults().proxy = Some(Box::new(move |_| detour()));
    }
}

/// Checks every second that each pool has a replica acting for it. While its watch of Leases is opened anew, which is
/// once in five minutes, a replica may hold back until it has seen the leader renew.
async fn keep_working(length: u64, all: &[Process], pools: usize) {
    let mut idle = 0;
    for second in 0..length {
        idle += u64::from(shares(all).iter().sum::<usize>() != pools);
        assert!(idle <= length / 100, "after {second} s");
        pass(1, all).await;
    }
}

fn running(rig: &Rig) -> Vec<String> {
    let pods = rig.server.store().list("pods").into_iter().filter(|pod| pod.is("Ready") && !pod.is_deleting());
    pods.map(|pod| pod.node_name().to_owned()).collect()
}

#[test]
fn replicas_keep_their_pools_when_it_turns_slow_and_when_it_recovers() {
    for (count, split) in itertools::iproduct!([1, 3], SPLITS) {
        with_pools(6, async |rig| {
            let all = rig.start_many(count);
            pass(15, &all).await;
            let holders = rig.holders("");
            slow_down(&all, split);
            pass(10, &all).await;
            // Long enough for every watch to be opened anew.
            keep_working(400, &all, 6).await;
            slow_down(&all, (0, 0));
            keep_working(20, &all, 6).await;
            assert_eq!(rig.holders(""), holders);
            let patches = rig.writes("PATCH leases");
            keep_working(20, &all, 6).await;
            assert_eq!(rig.writes("PATCH leases"), patches);
        });
    }
}

#[test]
fn replicas_start_launch_and_heed_a_warning_while_it_is_slow() {
    for (count, split) in itertools::iproduct!([1, 3], SPLITS) {
        with_pools(3, async |rig| {
            let all = rig.start_many(count);
            slow_down(&all, split);
            rig.create("replicasets", manifests::replica_set("web", 1, manifests::pod("web", 1000)));
            rig.run(150).await;
            let first = running(rig);
            assert_eq!(first.len(), 1);
            rig.cloud.inflict(&first[0], Mishap::SpotInterruption);
            rig.run(90).await;
            assert!(running(rig).len() == 1 && running(rig) != first);
            assert_eq!(rig.writes("POST nodeclaims").values().sum::<usize>(), 2);
            assert!(all.iter().all(|process| process.monitor.vitals.hung().is_none()));
        });
    }
}

async fn start_and_slow_down(rig: &mut Rig, count: usize, split: (u64, u64)) -> Vec<Process> {
    let all = rig.start_many(count);
    pass(15, &all).await;
    slow_down(&all, split);
    pass(20, &all).await;
    all
}

#[test]
fn the_pools_of_a_killed_replica_are_taken_over_while_it_is_slow() {
    for split in SPLITS {
        with_pools(6, async |rig| {
            let mut all = start_and_slow_down(rig, 3, split).await;
            all.retain(|process| !process.monitor.ownership.holds_duties());
            pass(45, &all).await;
            keep_working(30, &all, 6).await;
        });
    }
}

#[test]
fn sigterm_hands_over_while_it_is_slow() {
    for split in SPLITS {
        with_pools(6, async |rig| {
            let mut all = start_and_slow_down(rig, 2, split).await;
            all.sort_by_key(|process| !process.monitor.ownership.holds_duties());
            all[0].terminate();
            pass(17, &all).await;
            assert!(all[0].has_exited() && all[1].monitor.ownership.holds_duties());
            assert_eq!(rig.holders("joiner-member-").len(), 1);
            pass(15, &all).await;
            assert_eq!(shares(&all), [0, 6]);
        });
    }
}

#[test]
fn a_slow_replica_stops_acting_before_a_quick_one_replaces_it() {
    for split in SPLITS {
        with_pools(6, async |rig| {
            let all = rig.start_many(2);
            pass(15, &all).await;
            slow_down([&all[0]], split);
            pass(30, &all).await;
            assert_eq!(shares(&all), [3, 3]);
            all[0].wire.faults().cut_off.extend(seconds(60));
            pass(12, &all).await;
            assert_eq!(shares(&all), [0, 6]);
        });
    }
}

#[test]
fn no_request_is_sent_again_before_its_retry_after() {
    const WAIT: Duration = Duration::from_secs(4);
    with_pools(1, async |rig| {
        let (a, times) = (rig.start("a"), Arc::new(Mutex::new(BTreeMap::<_, Vec<Instant>>::new())));
        let noted = times.clone();
        // The first request of each kind is turned away.
        a.wire.faults().proxy = Some(Box::new(move |call| {
            let is_watch = call.query.contains_key("watch");
            let is_plain = !call.query.keys().any(|key| key.ends_with("Selector"));
            let what = (call.method.to_string(), call.address.plural.to_string(), call.address.name.to_string());
            let mut noted = noted.lock().unwrap();
            let times = noted.entry((what, call.subresource.clone(), is_watch, is_plain)).or_default();
            times.push(Instant::now());
            Detour { refusal: (times.len() == 1).then_some((429, WAIT.as_secs())), ..Detour::default() }
        }));
        rig.create("pods", pending_pod("p0", 1000));
        rig.run(120).await;
        assert_eq!(running(rig).len(), 1);
        let times = times.lock().unwrap();
        // Requests that were sent at the same moment could not know of the refusal.
        let is_early =
            |times: &Vec<Instant>| times.iter().any(|at| (seconds(1) / 10..WAIT).contains(&(*at - times[0])));
        assert_eq!(times.iter().find(|(_, times)| is_early(times)), None);
    });
}
