//! A cloud that has quotas, loses answers and is late with its prices.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use joiner_actors::{Parts, Running, Settings, Threads};
use joiner_api::instance_type::SpentQuota;
use joiner_api::labels::{CAPACITY_TYPE, INSTANCE_TYPE};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Requirements, Shortage};
use joiner_cloud::simulated::SimulatedCloud;
use joiner_cloud::*;
use serde_json::json;
use tokio::time::Instant;

use crate::rig::{Rig, with_pools};
use crate::sim::kubernetes::write;
use crate::sim::trace::Trace;
use crate::sim::wire::Wire;
use crate::sim::{EPOCH, manifests};

/// How it differs from the simulated cloud.
#[derive(Default)]
struct Quirks {
    /// Its quota has no room for so many vCPUs.
    quota: Option<(CapacityType, u32)>,
    /// Spot fails for a reason that nobody knows.
    spot_is_broken: bool,
    /// The answer to a launch is lost, and a repeat of it lists nothing.
    is_forgetful: bool,
    prices: Option<PriceSource>,
    recalled: Option<PriceList>,
    refused_pools: Vec<(usize, String)>,
    launch_ids: Vec<String>,
}

struct Quirky(SimulatedCloud, Mutex<Quirks>);

fn start(rig: &Rig, name: &str, quirks: Quirks) -> (Running, Arc<Quirky>) {
    let (wall, started) = (rig.server.store().now(), Instant::now());
    let (cloud, seed) = (Arc::new(Quirky(rig.cloud.clone(), Mutex::new(quirks))), name.bytes().map(u64::from).sum());
    let parts = Parts {
        settings: Settings { replica_name: name.into(), ..Settings::default() },
        client: rig.server.client(&Wire::new(name, seed, &Trace::new())),
        cloud: cloud.clone(),
        clock: Arc::new(move || wall + started.elapsed()),
        seed,
        threads: Threads::Single,
    };
    (joiner_actors::start(parts), cloud)
}

fn require(rig: &Rig, rules: &[(&str, &[&str])]) {
    let mut store = rig.server.store();
    let requirements: Vec<_> =
        rules.iter().map(|(key, values)| json!({"key": key, "operator": "In", "values": values})).collect();
    for pool in store.list("nodepools") {
        write(&mut store, "nodepools", &pool, json!({"spec": {"template": {"spec": {"requirements": requirements}}}}));
    }
}

fn deploy(rig: &Rig, replicas: u32) {
    rig.create("replicasets", manifests::replica_set("web", replicas, manifests::pod("web", 1000)));
}

fn on_nodes(rig: &Rig, key: &str) -> Vec<String> {
    let nodes = rig.server.store().list("nodes");
    nodes.iter().map(|node| node["metadata"]["labels"][key].as_str().unwrap().to_owned()).collect()
}

fn has_event(rig: &Rig, reason: &str, text: &str) -> bool {
    let events = rig.server.store().list("events");
    events.iter().any(|event| event["reason"] == reason && event["message"].as_str().unwrap().contains(text))
}

#[test]
fn one_refusal_for_the_spot_quota_leads_to_on_demand_on_every_replica() {
    with_pools(1, async |rig| {
        require(rig, &[(CAPACITY_TYPE, &["spot", "on-demand"])]);
        let quirks = || Quirks { quota: Some((CapacityType::Spot, 0)), ..Quirks::default() };
        let replicas = ["a", "b"].map(|name| start(rig, name, quirks()));
        deploy(rig, 7);
        rig.run(40).await;

        assert_eq!(on_nodes(rig, CAPACITY_TYPE), ["on-demand"]);
        assert_eq!(replicas.iter().map(|(_, cloud)| cloud.1.lock().unwrap().launch_ids.len()).sum::<usize>(), 2);
        for (running, _) in &replicas {
            let (catalog, table) =
                (running.monitor.stock.catalog(), running.monitor.stock.type_table("default").unwrap());
            for kind in table.types() {
                let is_right =
                    |it| catalog.shortages.cover("default", &kind.name, it) == (it.capacity_type == CapacityType::Spot);
                assert!(kind.offerings.iter().all(is_right), "{}", kind.name);
            }
        }
    });
}

#[test]
fn what_is_left_of_a_quota_is_used_for_smaller_types() {
    for market in [CapacityType::OnDemand, CapacityType::Spot] {
        with_pools(1, async |rig| {
            require(rig, &[(CAPACITY_TYPE, &[market.as_str()])]);
            let _replica = start(rig, "a", Quirks { quota: Some((market, 8)), ..Quirks::default() });
            deploy(rig, 7);
            rig.run(40).await;

            assert!(rig.server.store().list("pods").iter().all(|pod| pod.is("Ready")), "{market:?}");
            assert!(!on_nodes(rig, INSTANCE_TYPE).contains(&"c6g.2xlarge".into()));
        });
    }
}

#[test]
fn what_keeps_failing_for_one_pool_stays_open_to_the_others() {
    with_pools(1, async |rig| {
        require(rig, &[(CAPACITY_TYPE, &["spot", "on-demand"])]);
        let replicas = ["a", "b"].map(|name| start(rig, name, Quirks { spot_is_broken: true, ..Quirks::default() }));
        deploy(rig, 1);
        rig.run(40).await;

        assert_eq!(on_nodes(rig, CAPACITY_TYPE), ["on-demand"]);
        for (running, _) in &replicas {
            let (catalog, table) =
                (running.monitor.stock.catalog(), running.monitor.stock.type_table("default").unwrap());
            let kind = &table.types()[0];
            let spot = kind.offerings.iter().find(|it| it.capacity_type == CapacityType::Spot).unwrap();
            assert_eq!(
                ["p0", "p1"].map(|pool| catalog.shortages.cover_in(pool, "default", &kind.name, spot)),
                [true, false]
            );
        }
    });
}

#[test]
fn a_repeated_launch_that_lists_nothing_is_found_by_its_tag() {
    with_pools(1, async |rig| {
        let (_running, cloud) = start(rig, "a", Quirks { is_forgetful: true, ..Quirks::default() });
        deploy(rig, 1);
        rig.run(90).await;

        assert!(rig.server.store().list("nodeclaims")[0].is("Initialized"));
        let ids = cloud.1.lock().unwrap().launch_ids.clone();
        assert!(ids.len() > 1 && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    });
}

#[test]
fn a_pool_hears_that_its_dry_run_was_refused() {
    with_pools(2, async |rig| {
        let _replica =
            start(rig, "a", Quirks { refused_pools: vec![(1, "g5.xlarge: no".into())], ..Quirks::default() });
        rig.run(20).await;

        let events = rig.server.store().list("events");
        let told = events.iter().filter(|event| event["reason"] == "DryRunRefused");
        assert_eq!(told.map(|event| event["involvedObject"]["name"].clone()).collect::<Vec<_>>(), ["p1"]);
        assert!(rig.server.store().list("nodepools").iter().all(|pool| pool.is("Ready")));
    });
}

#[test]
fn a_node_is_not_replaced_until_late_prices_have_come() {
    with_pools(0, async |rig| {
        rig.create("nodepools", manifests::pool("p0", 1));
        require(rig, &[(CAPACITY_TYPE, &["on-demand"]), (INSTANCE_TYPE, &["m5.xlarge"])]);
        let (_running, cloud) = start(rig, "a", Quirks { prices: Some(PriceSource::Late), ..Quirks::default() });
        deploy(rig, 1);
        rig.run(40).await;
        require(rig, &[(CAPACITY_TYPE, &["on-demand"])]);
        rig.run(40).await;
        assert_eq!(on_nodes(rig, INSTANCE_TYPE), ["m5.xlarge"]);
        assert!(has_event(rig, "Unconsolidatable", "prices have not loaded"));

        cloud.1.lock().unwrap().prices = Some(PriceSource::Unobtainable);
        rig.run(150).await;
        assert_eq!(on_nodes(rig, INSTANCE_TYPE), ["c6g.large"]);
    });
}

#[test]
fn fetched_prices_are_written_once_and_reach_a_replica_that_has_none() {
    with_pools(1, async |rig| {
        let list = PriceList::new("us-east-1".into(), EPOCH, [("m5.large", "", 0.096)]);
        let fetched = || Quirks { prices: Some(PriceSource::Fetched(list.clone())), ..Quirks::default() };
        let kept = || rig.server.store().list("leases").into_iter().find(|it| it.name() == "joiner-prices").unwrap();
        let _first = start(rig, "a", fetched());
        rig.run(5).await;
        let version = kept()["metadata"]["resourceVersion"].clone();
        let _second = start(rig, "b", fetched());
        let (_third, cloud) = start(rig, "c", Quirks { prices: Some(PriceSource::Late), ..Quirks::default() });
        rig.run(400).await;

        assert_eq!(cloud.1.lock().unwrap().recalled.as_ref(), Some(&list));
        assert_eq!(kept()["metadata"]["resourceVersion"], version);
    });
}

#[async_trait]
impl Cloud for Quirky {
    async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        let (market, mut request) = (request.capacity_type, request.clone());
        let (is_repeat, is_forgetful) = {
            let mut quirks = self.1.lock().unwrap();
            let is_repeat = quirks.launch_ids.contains(&request.id.to_string());
            quirks.launch_ids.push(request.id.to_string());
            if let Some((_, vcpus)) = quirks.quota.filter(|(spent, _)| *spent == market) {
                let smallest = request.options.iter().map(|it| it.instance_type.vcpus()).min().unwrap();
                if smallest >= vcpus {
                    let quotas = vec![SpentQuota::of("m5.large", market, smallest)];
                    return Ok(Launched {
                        quotas,
                        refusal: Some(Refusal::NoCapacity("quota".into())),
                        ..Launched::default()
                    });
                }
                request.options.retain(|it| it.instance_type.vcpus() < vcpus);
            }
            if quirks.spot_is_broken && market == CapacityType::Spot {
                let failing =
                    vec![Shortage { capacity_type: Some(market), instance_type: None, zone: None, node_class: None }];
                let refusal = Some(Refusal::Failed { reason: "LaunchFailed", message: "Novel".into() });
                return Ok(Launched { failing, refusal, ..Launched::default() });
            }
            (is_repeat, quirks.is_forgetful)
        };
        let answer = self.0.launch(&request).await;
        let error = CloudError { action: "CreateFleet", code: "Timeout".into(), message: String::new() };
        match (is_forgetful, is_repeat) {
            (false, _) => answer,
            (true, false) => Err(LaunchError::Unacknowledged { reason: "LaunchFailed", error }),
            (true, true) => Ok(Launched::default()),
        }
    }

    fn prices(&self) -> BTreeMap<CapacityType, PriceSource> {
        let source = self.1.lock().unwrap().prices.clone();
        source.into_iter().flat_map(|it| [(CapacityType::OnDemand, it.clone()), (CapacityType::Spot, it)]).collect()
    }

    fn recall_prices(&self, _: CapacityType, list: &PriceList) {
        self.1.lock().unwrap().recalled = Some(list.clone());
    }

    async fn refresh_catalog(&self) -> Result<(), CloudError> {
        let error = CloudError { action: "GetProducts", code: "Timeout".into(), message: String::new() };
        if self.1.lock().unwrap().prices == Some(PriceSource::Late) { Err(error) } else { Ok(()) }
    }

    async fn resolve_class(&self, class: &EC2NodeClass, pools: &[Requirements]) -> ClassFindings {
        let refused_pools = self.1.lock().unwrap().refused_pools.clone();
        ClassFindings { refused_pools, ..self.0.resolve_class(class, pools).await }
    }

    fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.0.instance_types(class)
    }

    async fn release_class(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        self.0.release_class(class).await
    }

    async fn sweep(&self, profiles_in_use: &[String]) -> Result<(), CloudError> {
        self.0.sweep(profiles_in_use).await
    }

    async fn find_launched(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError> {
        self.0.find_launched(launch_id).await
    }

    async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        self.0.list().await
    }

    async fn get(&self, instance_id: &str) -> Result<Option<Instance>, CloudError> {
        self.0.get(instance_id).await
    }

    async fn end_reason(&self, instance_id: &str) -> Result<Option<String>, CloudError> {
        self.0.end_reason(instance_id).await
    }

    async fn terminate(&self, instance_id: &str) -> Result<Termination, CloudError> {
        self.0.terminate(instance_id).await
    }

    async fn name_instance(&self, instance_id: &str, node: &str, claim: &str) -> Result<(), CloudError> {
        self.0.name_instance(instance_id, node, claim).await
    }

    async fn receive_notices(&self) -> Result<Option<Vec<QueueMessage>>, CloudError> {
        self.0.receive_notices().await
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        self.0.acknowledge(receipts).await
    }

    async fn health(&self) -> Result<Vec<HealthReport>, CloudError> {
        self.0.health().await
    }

    fn share_limits(&self, replicas: u32) {
        self.0.share_limits(replicas);
    }
}
