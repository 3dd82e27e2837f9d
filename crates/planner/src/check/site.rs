//! A place where pods can run, and every machine that it could turn out to be.

use std::sync::Arc;

use joiner_api::taints::{REBOOTING, UNREACHABLE};
use joiner_api::{
    Effect, InstanceType, Labels, Offering, Requirements, Resources, Taint, Toleration, conditions, labels, resources,
};
use smol_str::SmolStr;

use crate::model::reboot::is_returning;
use crate::model::{Claim, Node, Pod};
use crate::schedule::Inputs;

#[derive(Clone)]
pub(super) struct Site<'a> {
    /// The claim's name, or the Node's if it has no claim.
    pub name: SmolStr,
    pub node: Option<&'a Node>,
    pub claim: Option<Arc<Claim>>,
    pub taints: Vec<Taint>,
    pub pods: Vec<Arc<Pod>>,
    pub leaving: bool,
    /// Those that do not depend on what is bought.
    labels: Labels,
    hardware: Hardware<'a>,
}

#[derive(Clone)]
enum Hardware<'a> {
    Known { allocatable: Resources },
    OneOf(Vec<Purchase<'a>>),
}

#[derive(Clone, Copy)]
pub(super) struct Purchase<'a> {
    pub kind: &'a InstanceType,
    pub offering: &'a Offering,
    /// The whole bill, for the claim's requests.
    pub price: f64,
    pub instance_price: f64,
}

/// One thing that a site could be.
#[derive(Clone, Copy)]
pub(super) struct Machine<'s> {
    labels: &'s Labels,
    purchase: Option<&'s Purchase<'s>>,
    pub allocatable: &'s Resources,
}

impl<'a> Site<'a> {
    pub fn unmanaged(node: &'a Node) -> Self {
        let mut labels = node.labels.clone();
        labels.entry(labels::HOSTNAME.into()).or_insert_with(|| node.name.clone());
        Self {
            name: node.name.clone(),
            node: Some(node),
            claim: None,
            taints: node.taints.clone(),
            pods: Vec::new(),
            leaving: node.deletion.is_some(),
            labels,
            hardware: Hardware::Known { allocatable: node.allocatable.clone() },
        }
    }

    /// As it will be once it has started.
    pub fn managed(inputs: Inputs<'a>, claim: Arc<Claim>) -> Self {
        let node = inputs.cluster.node_of(&claim).map(Arc::as_ref);
        let spec = &claim.object.spec;
        let (mut labels, mut taints) = match node.filter(|_| claim.is(conditions::REGISTERED)) {
            Some(node) => (node.labels.clone(), node.taints.clone()),
            None => (claim.labels.clone(), spec.taints.clone()),
        };
        labels.entry(labels::HOSTNAME.into()).or_insert_with(|| node.map_or(&claim.name, |node| &node.name).clone());
        labels.extend([labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), "true".into())));

        let mut allocatable = node.map(|node| node.allocatable.clone()).unwrap_or_default();
        let has_rebooted = node.is_some_and(|node| is_returning(inputs.cluster, &claim, node, inputs.now));
        if has_rebooted {
            taints.retain(|taint| taint.key != REBOOTING && taint.key != UNREACHABLE);
        }
        if node.is_none() || !claim.is_initialized() || has_rebooted {
            taints.retain(|taint| !taint.is_ephemeral() && !spec.startup_taints.iter().any(|own| own.is_same(taint)));
            for (name, amount) in claim.allocatable.iter() {
                if allocatable.get(name) == 0 {
                    allocatable.set(name.clone(), amount);
                }
            }
        }
        let hardware = if claim.is_launched() {
            Hardware::Known { allocatable }
        } else {
            let shared = claim.requirements.allows(labels::TENANCY, Some("default"));
            labels.insert(labels::TENANCY.into(), if shared { "default" } else { "dedicated" }.into());
            Hardware::OneOf(purchases(inputs, &claim, &labels))
        };
        let commanded = claim.command.as_ref().is_some_and(|command| !command.replacements.contains(&claim.name));
        let leaving = commanded || claim.is_deleting() || node.is_some_and(|node| node.deletion.is_some());
        Self { name: claim.name.clone(), node, claim: Some(claim), taints, pods: Vec::new(), leaving, labels, hardware }
    }

    pub fn is_deleting(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.is_deleting())
            || self.node.is_some_and(|node| node.deletion.is_some())
    }

    /// Empty once it is launched.
    pub fn purchases(&self) -> &[Purchase<'a>] {
        match &self.hardware {
            Hardware::Known { .. } => &[],
            Hardware::OneOf(purchases) => purchases,
        }
    }

    pub fn machines(&self) -> impl Iterator<Item = Machine<'_>> {
        let labels = &self.labels;
        let known = match &self.hardware {
            Hardware::Known { allocatable } => Some(Machine { labels, purchase: None, allocatable }),
            Hardware::OneOf(_) => None,
        };
        let bought = self.purchases().iter().map(move |purchase| Machine {
            labels,
            purchase: Some(purchase),
            allocatable: &purchase.kind.allocatable,
        });
        known.into_iter().chain(bought)
    }

    pub fn cheapest_machine(&self) -> Option<Machine<'_>> {
        let price = |machine: &Machine| machine.purchase.map_or(0.0, |purchase| purchase.price);
        self.machines().min_by(|a, b| price(a).total_cmp(&price(b)))
    }

    /// Of its cheapest machine: the whole bill, and the instance's part of it.
    pub fn prices(&self, inputs: Inputs) -> Option<(f64, f64)> {
        let planned = self.cheapest_machine()?.purchase.map(|purchase| (purchase.price, purchase.instance_price));
        let claim = self.claim.as_ref()?;
        planned.or_else(|| inputs.catalog.price_of(claim).zip(inputs.catalog.instance_price_of(claim)))
    }

    /// The first taint that keeps a pod out.
    pub fn barrier(&self, tolerations: &[Toleration]) -> Option<&Taint> {
        let hard = |taint: &&Taint| taint.effect != Effect::PreferNoSchedule;
        self.taints.iter().filter(hard).find(|taint| !taint.is_tolerated_by(tolerations))
    }

    pub fn describe(&self, machine: Machine) -> String {
        let Some(Purchase { kind, offering, .. }) = machine.purchase else { return self.name.to_string() };
        format!("{} as {} {} in {}", self.name, offering.capacity_type.as_str(), kind.name, offering.zone)
    }
}

impl<'s> Machine<'s> {
    pub fn label(self, key: &str) -> Option<&'s str> {
        let bought = self.purchase.and_then(|purchase| purchase.kind.label(purchase.offering, key));
        bought.or_else(|| self.labels.get(key).map(SmolStr::as_str))
    }

    pub fn meets(self, requirements: &Requirements) -> bool {
        requirements.iter().all(|(key, requirement)| requirement.allows(self.label(key)))
    }

    /// No terms at all ask nothing.
    pub fn meets_any(self, terms: &[Requirements]) -> bool {
        terms.is_empty() || terms.iter().any(|term| self.meets(term))
    }
}

/// Everything on sale that the claim permits.
fn purchases<'a>(inputs: Inputs<'a>, claim: &Claim, labels: &Labels) -> Vec<Purchase<'a>> {
    let Some(market) = inputs.catalog.market(&claim.pool) else { return Vec::new() };
    let (of_offering, of_type): (Vec<_>, Vec<_>) =
        claim.requirements.iter().partition(|(key, _)| Offering::KEYS.contains(&key.as_str()));
    let mut purchases = Vec::new();
    for (index, kind) in market.types().iter().enumerate() {
        let label = |key: &SmolStr| kind.labels.get(key).or_else(|| labels.get(key)).map(SmolStr::as_str);
        if !of_type.iter().all(|(key, requirement)| requirement.allows(label(key))) {
            continue;
        }
        for offer in market.offers_of(index).filter(|offer| offer.available) {
            let offering = market.offering(offer);
            let permitted = of_offering.iter().all(|(key, requirement)| requirement.allows(offering.label(key)));
            if permitted && !inputs.catalog.shortages.cover_in(&claim.pool, claim.node_class(), &kind.name, offering) {
                let price = offer.price + kind.extras.credits.cost(claim.requests.get(resources::CPU));
                purchases.push(Purchase { kind, offering, price, instance_price: offer.instance_price });
            }
        }
    }
    purchases
}
