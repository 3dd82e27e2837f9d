//! Compares each of Karpenter's nodes, and each launch that it makes, with what Joiner predicts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::{EC2NodeClass, Labels, labels};
use joiner_cloud::{Difference, Inspector, LaunchRequest, LookupError};
use joiner_planner::lifecycle::LaunchOptions;
use joiner_planner::model::{Claim, Pool};
use joiner_planner::shadow::{Check, Gap, GapKind, Inspections, Mismatch, compare};
use joiner_planner::{Catalog, Snapshot, unwind};
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::modeller::bug;
use super::trials::{Launch, request};
use super::{Posted, Shadow, gap, logged};

const SECTION: &str = "nodes";
const EVERY: Duration = Duration::from_secs(3);
/// What Joiner predicts of a node changes with the catalog and with the class's images.
const REVIEW: Duration = Duration::from_mins(1);
/// Karpenter deletes a template a minute or two after its last use.
const TEMPLATE_LASTS: SignedDuration = SignedDuration::from_mins(5);
const RETRY: Duration = Duration::from_secs(15);

struct Examiner {
    shadow: Shadow,
    inspector: Option<Arc<dyn Inspector>>,
    trials: mpsc::Sender<Launch>,
    inspections: Inspections,
    /// By young claim: when to try its launch again. `None` is never.
    launches: BTreeMap<SmolStr, Option<Instant>>,
    /// The last failure of each kind, until such a call succeeds.
    gaps: BTreeMap<GapKind, Gap>,
    panicked: Option<Mismatch>,
}

pub(super) fn has_reported(posted: &Posted) -> bool {
    posted.sections.contains_key(SECTION)
}

pub(super) async fn keep_examining(
    shadow: Shadow,
    inspector: Option<Arc<dyn Inspector>>,
    trials: mpsc::Sender<Launch>,
) {
    let (inspections, launches, gaps, panicked) = Default::default();
    let mut this = Examiner { shadow, inspector, trials, inspections, launches, gaps, panicked };
    let mut reviewed = Instant::now();
    loop {
        if this.shadow.is_ready() {
            let (cluster, catalog) = (this.shadow.kube.snapshot(), this.shadow.stock.catalog());
            let is_review = reviewed.elapsed() >= REVIEW;
            reviewed = if is_review { Instant::now() } else { reviewed };
            this.inspections.follow(&cluster);
            // A catalog that lags an edit would differ from every node.
            if !this.shadow.stock.read(|stock| stock.is_building) {
                this.examine_launches(&cluster, &catalog).await;
                this.examine_nodes(&cluster, &catalog, is_review).await;
            }
            this.report(&cluster, &catalog);
        }
        sleep(EVERY).await;
    }
}

impl Examiner {
    /// The claims that Joiner can be compared with, each with the class as Joiner resolves it.
    fn comparable(&self, cluster: &Snapshot, catalog: &Catalog) -> Vec<(Arc<Claim>, Arc<EC2NodeClass>)> {
        let is_comparable = |claim: &&Arc<Claim>| {
            compare::is_current(cluster, claim) && catalog.market(&claim.pool).is_some_and(|it| !it.offers().is_empty())
        };
        let claims = cluster.claims().values().filter(is_comparable);
        claims.filter_map(|claim| Some((claim.clone(), self.shadow.resolved(cluster, claim.node_class())?))).collect()
    }

    async fn examine_nodes(&mut self, cluster: &Arc<Snapshot>, catalog: &Arc<Catalog>, is_review: bool) {
        let mut due = self.comparable(cluster, catalog);
        due.retain(|(claim, _)| claim.is_initialized() && (is_review || !self.inspections.has_node(claim)));
        // A node that was there first shows as well as any what Karpenter may launch.
        for (claim, class) in due.iter().unique_by(|(claim, _)| &claim.pool) {
            let pool = cluster.pools[&claim.pool].clone();
            if let Some(request) = as_launched(catalog, &pool, claim, class) {
                self.trials.try_send(Launch { request, pool, is_karpenters: true }).ok();
            }
        }
        let (cluster, catalog, cloud) = (cluster.clone(), catalog.clone(), self.shadow.cloud.clone());
        let work = move || {
            let mut found = Vec::new();
            for of_class in due.into_iter().into_group_map_by(|(claim, _)| claim.node_class().to_owned()).into_values()
            {
                let estimates = cloud.instance_types(&of_class[0].1);
                for (claim, class) in of_class {
                    let Some(node) = cluster.node_of(&claim) else { continue };
                    let estimate = estimates.iter().find(|it| claim.label(labels::INSTANCE_TYPE) == Some(&it.name));
                    found.push((compare::node(&catalog, &class, estimate, &claim, node), claim));
                }
            }
            found
        };
        match self.shadow.planner.compute(move || unwind::call(work)).await {
            Ok(all) => all.into_iter().for_each(|(found, claim)| self.inspections.note_node(&claim, found)),
            Err(panic) => self.panicked = Some(bug(&panic)),
        }
    }

    async fn examine_launches(&mut self, cluster: &Snapshot, catalog: &Catalog) {
        let now = self.shadow.now();
        let is_young = |claim: &Claim| now.duration_since(claim.created()) < TEMPLATE_LASTS;
        self.launches.retain(|name, _| cluster.claims().get(name).is_some_and(|claim| is_young(claim)));
        let mut due = self.comparable(cluster, catalog);
        let is_due =
            |name: &SmolStr| self.launches.get(name).is_none_or(|next| next.is_some_and(|at| at <= Instant::now()));
        due.retain(|(claim, _)| is_young(claim) && is_due(&claim.name));
        let examined =
            due.iter().map(|(claim, class)| self.examine_launch(catalog, &cluster.pools[&claim.pool], claim, class));
        let answers = join_all(examined).await;
        for ((claim, _), answer) in due.iter().zip(answers) {
            let Examined { mismatches, gaps, answered, is_final } = answer;
            self.launches.insert(claim.name.clone(), (!is_final).then(|| Instant::now() + RETRY));
            self.gaps.retain(|kind, _| !answered.contains(kind));
            self.gaps.extend(gaps.into_iter().map(|gap| (gap.kind, gap)));
            if let Some(found) = mismatches {
                let on_node = |it: Mismatch| it.on(cluster.node_name(claim), claim.label(labels::INSTANCE_TYPE));
                self.inspections.note_launch(claim, found.into_iter().map(on_node).collect());
            }
        }
    }

    async fn examine_launch(
        &self,
        catalog: &Catalog,
        pool: &Pool,
        claim: &Claim,
        class: &Arc<EC2NodeClass>,
    ) -> Examined {
        let (mut result, id) = (Examined::default(), joiner_cloud::instance_id(&claim.provider_id).unwrap_or_default());
        // That its offering is not sold is found with its Node.
        let Some(request) = as_launched(catalog, pool, claim, class) else { return result };
        let Some(inspector) = &self.inspector else {
            return Examined { mismatches: Some(Vec::new()), is_final: true, ..result };
        };
        // EC2 may not show a new instance for a while.
        let Some(instance) = result.note(GapKind::Instances, self.shadow.cloud.get(id).await).flatten() else {
            return result;
        };
        let (differences, quote) = futures::join!(inspector.compare(&request, &instance), inspector.quote(&instance));
        let listed = catalog.market(&claim.pool).and_then(|it| Some(it.offering(it.offer_for(&claim.labels)?).price));
        let prices = listed.zip(result.note(GapKind::Prices, quote).flatten());
        let price = prices.and_then(|(listed, quoted)| compare::price(claim, instance.capacity_type, listed, quoted));
        let found = match differences {
            Err(LookupError::Invalid { reason, message }) => {
                Some(vec![logged(Mismatch::of_class(Check::Object, claim.node_class(), reason), &message)])
            }
            answer => {
                let Some(answer) = result.note(GapKind::LaunchTemplates, answer) else { return result };
                answer.map(|all| all.into_iter().map(|it| mismatch(claim, it)).collect())
            }
        };
        let mismatches = found.map(|all| all.into_iter().chain(price).collect());
        Examined { mismatches, is_final: true, ..result }
    }

    fn report(&self, cluster: &Snapshot, catalog: &Catalog) {
        let late = catalog
            .late_prices
            .iter()
            .map(|kind| Mismatch::new(Check::Price, "Shadow", "", kind.as_str()).saying("its prices have not loaded"));
        let mismatches = self.inspections.mismatches().into_iter().chain(late).chain(self.panicked.clone());
        self.shadow.posted.send_modify(|posted| posted.coverage = self.inspections.coverage(cluster));
        self.shadow.post(SECTION, mismatches.collect(), self.gaps.values().cloned().collect());
    }
}

#[derive(Default)]
struct Examined {
    /// `None` if the launch could not be compared.
    mismatches: Option<Vec<Mismatch>>,
    gaps: Vec<Gap>,
    answered: BTreeSet<GapKind>,
    /// Another try would find no more.
    is_final: bool,
}

impl Examined {
    fn note<T>(&mut self, kind: GapKind, outcome: Result<T, impl Into<LookupError>>) -> Option<T> {
        self.answered.insert(kind);
        outcome.map_err(|error| self.gaps.push(gap(kind, error))).ok()
    }
}

fn mismatch(claim: &Claim, Difference { in_user_data, field, item, joiner, found }: Difference) -> Mismatch {
    let check = if in_user_data { Check::UserData } else { Check::LaunchTemplate };
    Mismatch { item, joiner, found, ..Mismatch::of_class(check, claim.node_class(), field) }
}

/// What Joiner would have asked for, to get this very node.
fn as_launched(catalog: &Catalog, pool: &Pool, claim: &Claim, class: &Arc<EC2NodeClass>) -> Option<LaunchRequest> {
    let options = LaunchOptions::as_launched(catalog.market(&claim.pool)?, claim)?;
    let mut unlaunched = claim.clone();
    unlaunched.labels.retain(|key, _| precedes_launch(key, &pool.labels));
    Some(request(unlaunched, class.clone(), options))
}

/// A claim gets the well-known labels with its instance, but for those that its pool states.
fn precedes_launch(key: &str, of_pool: &Labels) -> bool {
    of_pool.contains_key(key) || !(labels::is_well_known(key) || key.starts_with(labels::INSTANCE_PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_well_known_label_precedes_the_launch_only_if_the_pool_states_it() {
        let keys = ["karpenter.k8s.aws/instance-family", "karpenter.k8s.aws/instance-size", labels::ZONE, "team"];
        let of_pool = [(keys[0].into(), "m5".into())].into();
        assert_eq!(keys.map(|key| precedes_launch(key, &of_pool)), [true, false, false, true]);
    }
}
