//! The pure parts of the benchmark `cluster`. They need no server.

#[path = "../../benches/cluster/diary.rs"]
mod diary;
#[path = "../../benches/cluster/market.rs"]
mod market;
#[path = "../../benches/cluster/workload.rs"]
mod workload;

use std::time::{Duration, Instant};

use anyhow::Result;
use joiner_api::labels;
use joiner_e2e::manifests;
use serde_json::{from_value, json};

use self::diary::{Diary, Figures};
use self::market::{Market, Offer};
use self::workload::{Kind, Workload, burst, day, shrunk};

fn pods(workloads: &[Workload]) -> u32 {
    workloads.iter().map(|it| it.pods).sum()
}

#[test]
fn workloads_follow_from_the_seed() {
    let draw = |seed| (burst(seed, 400), shrunk(seed, &burst(0, 400)), day(seed, 1.0));
    let (first, other) = (draw(1), draw(2));
    assert_eq!(first, draw(1));
    assert!(first.0 != other.0 && first.1 != other.1 && first.2 != other.2);
    assert_eq!(pods(&first.0), 400);
    assert!((80..400).contains(&pods(&first.1)));
}

#[test]
fn a_day_swells_ebbs_rolls_and_has_jobs() {
    let (dawn, ticks) = day(1, 1.0);
    let (noon, night) = (&ticks[ticks.len() / 4], &ticks[ticks.len() * 3 / 4]);
    assert!(pods(noon) > pods(&dawn) && pods(&dawn) > pods(night));
    let release = |it: &Workload| if let Kind::Service { release, .. } = it.kind { release } else { 0 };
    assert_eq!(ticks[ticks.len() - 1].iter().map(release).sum::<u32>(), 16);
    assert!(ticks.iter().flatten().any(|it| matches!(it.kind, Kind::Job { .. })));
}

/// Beside the DaemonSets, `c` has room for 4 cores and 4 GiB, and `r` for 1 core and 16 GiB.
fn two_types() -> Market {
    let offer = |price, cores: f64, gib: f64| Offer { price, allocatable: [cores + 0.25, gib + 0.4375, 100.0] };
    Market([("c".into(), offer(1.0, 4.0, 4.0)), ("r".into(), offer(2.0, 1.0, 16.0))].into())
}

#[test]
fn the_floor_mixes_parts_of_nodes() -> Result<()> {
    let pod =
        [Workload { name: "a".into(), pods: 1, millicores: 2500, mebibytes: 10240, kind: Kind::Job { seconds: 1 } }];
    let half_of_each = two_types().floor(&pod)?;
    assert!((half_of_each - 1.5).abs() < 1e-6, "{half_of_each}");
    // A core with 4 GiB costs about four cents an hour.
    let general = Market::general()?.floor(&pod)?;
    assert!((0.05..0.2).contains(&general), "{general}");
    Ok(())
}

#[test]
fn a_pod_that_is_evicted_three_times_counts_once_as_evicted_twice() -> Result<()> {
    let (mut diary, start) = (Diary::default(), Instant::now());
    let at = |second| start + Duration::from_secs(second);
    for born in [0, 10, 20] {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"});
        let mut pod = json!({"metadata": {"uid": born.to_string(), "ownerReferences": [owner]}});
        diary.note_pod(&from_value(pod.clone())?, false, at(born));
        pod["spec"] = json!({"nodeName": "a", "containers": []});
        diary.note_pod(&from_value(pod.clone())?, false, at(born + 2));
        assert!(!diary.all_run(1));
        pod["status"]["phase"] = "Running".into();
        diary.note_pod(&from_value(pod.clone())?, false, at(born + 5));
        assert!(diary.all_run(1));
        pod["status"]["conditions"] =
            json!([{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]);
        for is_gone in [false, true] {
            diary.note_pod(&from_value(pod.clone())?, is_gone, at(born + 9));
        }
    }
    let (waited, slowest) = (Duration::from_secs(6), Duration::from_secs(5));
    assert_eq!(diary.figures(start, at(30)), Figures { evictions: 3, evicted_twice: 1, waited, slowest });
    Ok(())
}

#[test]
fn an_instance_is_paid_for_while_it_runs_within_the_measured_time() -> Result<()> {
    let (mut diary, start) = (Diary::default(), Instant::now());
    let at = |second| start + Duration::from_secs(second);
    let launched =
        "[{type: Launched, status: 'True', reason: Launched, message: '', lastTransitionTime: '2030-01-01T00:00:00Z'}]";
    let claim = manifests::claim("a").set("metadata.labels", &format!("{{{}: r}}", labels::INSTANCE_TYPE));
    let claim = from_value(claim.set("status.conditions", launched).0)?;
    diary.note_claim(&claim, false, &two_types(), start)?;
    assert_eq!(diary.cost(), 2.0);
    diary.note_claim(&claim, true, &two_types(), at(20))?;
    assert_eq!((diary.cost(), diary.mean_cost(at(10), at(50)), diary.last_change()), (0.0, 0.5, Some(at(20))));
    Ok(())
}
