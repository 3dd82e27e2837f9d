//! ProvisioningRequests and PodGroups get all of their room or none.

mod buying;
mod holding;
mod pod_groups;

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, ConditionState};
use joiner_api::labels::{ZONE, annotations};
use joiner_api::provisioning_request::CONSUMES;
use joiner_api::resources::NVIDIA_GPU;
use joiner_planner::model::{Booking, Claim, Gang, GangPhase, Obstacle, Source};
use joiner_planner::schedule::Inputs;
use joiner_planner::{check, gang};
use serde_json::json;

use crate::fixtures::*;

/// Only `g.8` holds it, and only one.
fn worker() -> PodBuilder {
    pod("worker").request(NVIDIA_GPU, "1")
}

fn consumer() -> PodBuilder {
    worker().owned_by("Job", "train").annotate(CONSUMES[0], "train")
}

fn gpus() -> Cluster {
    cluster_selling(assorted_types()).with(pool("default")).with(workload("PodTemplate", "worker", 0, &worker()))
}

/// With the request `train`.
fn asking(workers: i32) -> Shop {
    Shop::new(gpus().with(request("train", &[("worker", workers)], json!({}))))
}

/// Plays the Gangs actor and the cloud.
struct Shop {
    cluster: Cluster,
    now: Timestamp,
    /// The names of all claims that were ever created.
    bought: Vec<String>,
}

impl Shop {
    fn new(cluster: Cluster) -> Self {
        Self { cluster, now: NOW, bought: Vec::new() }
    }

    fn gang(&self, name: &str) -> Arc<Gang> {
        self.cluster.snapshot.gangs().values().find(|gang| gang.key.key.name == name).expect("the gang").clone()
    }

    fn booking(&self) -> Booking {
        self.gang("train").booking.clone()
    }

    /// Reviews every gang until nothing changes. The checker judges each plan.
    fn review(&mut self) -> &mut Self {
        let catalog = self.cluster.catalog();
        for gang in std::iter::repeat_n(gang::queue(&self.cluster.snapshot), 4).flatten() {
            let (gang, bought) = (self.gang(&gang.key.key.name), &mut self.bought);
            let inputs = Inputs { now: self.now, ..self.cluster.inputs(&catalog) };
            let review = gang::review(inputs, &gang, &mut |_| {
                bought.push(format!("new-{}", bought.len()));
                bought[bought.len() - 1].as_str().into()
            });
            if gang.booking.seats.is_empty() {
                assert_accepted(&check::booking(inputs, &review.plan));
            }
            let cluster = &mut self.cluster.snapshot;
            for (launch, name) in review.plan.launches.iter().zip(&review.names) {
                let mut claim = gang::claim_for(&gang.key, launch, name);
                claim.metadata.creation_timestamp = gang.metadata.creation_timestamp.clone();
                cluster.put_claim(Claim::new(claim).expect("valid quantities"));
            }
            let mut gang = Gang { booking: review.booking, ..Gang::clone(&gang) };
            if let (Some(status), Source::Request(request)) = (gang::request_status(&gang, self.now), &mut gang.source)
            {
                request.status = status;
            }
            cluster.put_gang(gang);
            gang::surplus(cluster, self.now).cloned().collect_vec().iter().for_each(|claim| self.lose(&claim.name));
        }
        self
    }

    fn unlaunched(&self) -> Vec<Arc<Claim>> {
        self.cluster.snapshot.claims().values().filter(|claim| !claim.is_launched()).cloned().collect()
    }

    /// The zones of the claims that are yet to launch, with `*` for any.
    fn zones(&self) -> Vec<String> {
        let zone = |claim: &Arc<Claim>| Some(claim.requirements.get(ZONE)?.single()?.to_string());
        self.unlaunched().iter().map(|claim| zone(claim).unwrap_or("*".into())).sorted().dedup().collect()
    }

    /// So many of the claims get an instance, and the others are refused.
    fn sell(&mut self, most: usize, stage: Stage) -> &mut Self {
        let (catalog, claims) = (self.cluster.catalog(), self.unlaunched());
        assert!(claims.iter().all(|claim| gang::may_launch(&self.cluster.snapshot)(claim)));
        for (index, claim) in claims.iter().enumerate() {
            if index < most {
                let gang = claim.annotation(annotations::GANG).expect("its gang");
                let machine = Order::of(&catalog, Claim::clone(claim)).machine(0).stage(stage).created(ago(30));
                self.cluster.add(machine.annotate_claim(annotations::GANG, gang));
            } else {
                let mut refused = Claim::clone(claim);
                let verdict = ConditionState::no("InsufficientCapacity", "InsufficientInstanceCapacity");
                let list = &mut refused.object.status.get_or_insert_default().conditions;
                conditions::set(list, conditions::LAUNCHED, verdict, &claim.object.metadata, self.now);
                self.cluster.snapshot.put_claim(refused);
            }
        }
        self.review()
    }

    fn deliver(&mut self) -> &mut Self {
        self.review().sell(usize::MAX, Stage::Initialized)
    }

    /// Binds one of these pods to each node.
    fn run(&mut self, pod: PodBuilder) -> &mut Self {
        for name in self.nodes() {
            self.cluster.add(pod.clone().named(&format!("on-{name}")).on(&name));
        }
        self.review()
    }

    fn lose(&mut self, claim: &str) {
        let cluster = &mut self.cluster.snapshot;
        cluster.pods_on(&node_name(claim)).to_vec().iter().for_each(|pod| drop(cluster.remove_pod(&pod.key)));
        cluster.remove_node(&node_name(claim));
        cluster.remove_claim(claim);
    }

    fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.review()
    }

    fn nodes(&self) -> Vec<String> {
        self.cluster.snapshot.claims().keys().map(ToString::to_string).collect()
    }

    /// The conditions of `train` that are True.
    fn shown(&self) -> Vec<String> {
        let status = gang::request_status(&self.gang("train"), self.now).unwrap_or_default();
        status.conditions.into_iter().filter(|it| it.status == "True").map(|it| it.type_).collect()
    }

    #[track_caller]
    fn assert_failed(&self, reason: Obstacle, words: &str) {
        let Booking { phase, shortfall, .. } = self.booking();
        let shortfall = shortfall.expect("a cause");
        assert_eq!((phase, shortfall.reason), (GangPhase::Failed, reason), "{}", shortfall.message);
        assert!(shortfall.message.contains(words), "{}", shortfall.message);
        assert_eq!(self.shown(), ["Accepted", "Failed"]);
    }
}
