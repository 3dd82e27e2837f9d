//! NodeOverlays: which apply, and what they do to prices and capacity.
//!
//! Nothing stacks: the heaviest overlay wins each offering's price, and each resource of each type. An overlay that
//! touches what another of its own weight already covers is dropped whole.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_api::resources::{self, MEMORY};
use joiner_api::{NodeOverlay, Offering, Requirements, Resources, labels, validation};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::{Market, Offer, TypeTable};
use crate::model::{Pool, bounds};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OverlayFault {
    #[error("{0}")]
    Invalid(String),
    #[error("NodeOverlay {other} has the same weight and already sets the {what} of {instance_type}")]
    Conflict { other: SmolStr, what: SmolStr, instance_type: SmolStr },
}

impl OverlayFault {
    /// The reason of the `ValidationSucceeded` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "RuntimeValidation",
            Self::Conflict { .. } => "Conflict",
        }
    }
}

/// In dollars an hour, or percent. Far above any instance, so it can still mean "never", and sums of it stay exact.
const HIGHEST_PRICE: f64 = 1e6;
/// Each is copied into every type that the overlay reaches.
const MOST_RESOURCES: usize = 100;

type Verdicts = BTreeMap<SmolStr, (i64, Result<(), OverlayFault>)>;

struct Overlay {
    name: SmolStr,
    weight: i32,
    requirements: Requirements,
    price: Option<PriceChange>,
    capacity: Resources,
}

#[derive(Clone, Copy)]
enum PriceChange {
    Replace(f64),
    Add(f64),
    Percent(f64),
}

/// A market in the making, for the pools of one class that the same overlays reach.
struct Draft<'a> {
    type_table: &'a Arc<TypeTable>,
    pools: Vec<SmolStr>,
    /// By overlay: whether the pools' own labels pass.
    reached_by: Vec<bool>,
    offers: Vec<Offer>,
    /// The first overlay to touch each thing wins it. The last, which is the lightest, shows a conflict.
    touched: FxHashMap<Target, (usize, usize)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Price { row: usize },
    Capacity { kind: usize, resource: SmolStr },
}

pub(super) fn apply<'a>(
    overlays: impl Iterator<Item = &'a Arc<NodeOverlay>>,
    pools: impl Iterator<Item = (&'a Pool, &'a Arc<TypeTable>)>,
) -> (BTreeMap<SmolStr, Arc<Market>>, Verdicts) {
    let (mut valid, mut verdicts) = (Vec::new(), Verdicts::new());
    for object in overlays {
        let verdict = Overlay::new(object).map(|overlay| valid.push(overlay)).map_err(OverlayFault::Invalid);
        let name = object.metadata.name.as_deref().unwrap_or_default();
        verdicts.insert(name.into(), (object.metadata.generation.unwrap_or(0), verdict));
    }
    valid.sort_by_key(|overlay| Reverse((overlay.weight, overlay.name.clone())));

    let mut drafts: Vec<Draft> = Vec::new();
    for (pool, type_table) in pools {
        let reached_by: Vec<_> = valid.iter().map(|overlay| overlay.reaches(pool, type_table)).collect();
        match drafts
            .iter_mut()
            .find(|draft| Arc::ptr_eq(draft.type_table, type_table) && draft.reached_by == reached_by)
        {
            Some(draft) => draft.pools.push(pool.name.clone()),
            None => drafts.push(Draft {
                type_table,
                pools: vec![pool.name.clone()],
                reached_by,
                offers: Market::list_offers(type_table),
                touched: FxHashMap::default(),
            }),
        }
    }

    for (index, overlay) in valid.iter().enumerate() {
        let targets: Vec<_> = drafts.iter().map(|draft| draft.targets(index, overlay)).collect();
        let conflict =
            drafts.iter().zip(&targets).find_map(|(draft, targets)| draft.conflict(targets, overlay, &valid));
        if let Some(conflict) = conflict {
            verdicts.entry(overlay.name.clone()).and_modify(|(_, verdict)| *verdict = Err(conflict));
            continue;
        }
        for (draft, targets) in drafts.iter_mut().zip(targets) {
            for target in targets {
                draft.touched.entry(target).or_insert((index, index)).1 = index;
            }
        }
    }

    let mut markets = BTreeMap::new();
    for mut draft in drafts {
        let pools = std::mem::take(&mut draft.pools);
        let market = Arc::new(draft.finish(&valid));
        markets.extend(pools.into_iter().map(|pool| (pool, market.clone())));
    }
    (markets, verdicts)
}

impl Overlay {
    fn new(object: &NodeOverlay) -> Result<Self, String> {
        let spec = &object.spec;
        validation::validate_overlay(spec).map_err(|error| error.to_string())?;
        if spec.capacity.len() > MOST_RESOURCES {
            return Err(format!("spec.capacity: {}", bounds::over(spec.capacity.len(), "resources", MOST_RESOURCES)));
        }
        let capacity = Resources::parse(&spec.capacity).map_err(|error| error.to_string())?;
        if let Some((name, _)) = capacity.iter().find(|&(_, amount)| amount < 0) {
            return Err(format!("spec.capacity: {name} is negative"));
        }
        let field = if spec.price.is_some() { "spec.price" } else { "spec.priceAdjustment" };
        let number = |text: &str| {
            let number = text.parse().ok().filter(|number: &f64| number.abs() <= HIGHEST_PRICE);
            number.ok_or_else(|| format!("{field}: it is not a number within Joiner's limit of {HIGHEST_PRICE}"))
        };
        let price = match (&spec.price, &spec.price_adjustment) {
            (Some(price), _) => Some(PriceChange::Replace(number(price)?)),
            (None, Some(change)) => Some(match change.strip_suffix('%') {
                Some(percent) => PriceChange::Percent(number(percent)?),
                None => PriceChange::Add(number(change)?),
            }),
            (None, None) => None,
        };
        Ok(Self {
            name: object.metadata.name.as_deref().unwrap_or_default().into(),
            weight: spec.weight.unwrap_or(0),
            requirements: Requirements::from_specs(&spec.requirements),
            price,
            capacity,
        })
    }

    fn reaches(&self, pool: &Pool, type_table: &TypeTable) -> bool {
        let mut of_pool = self.requirements.iter().filter(|(key, _)| type_table.column(key).is_none());
        of_pool.all(|(key, requirement)| requirement.allows(pool.labels.get(key).map(SmolStr::as_str)))
    }

    /// Only an outright price for named types may put on sale what the cloud gave no price.
    fn prices_the_unpriced(&self) -> bool {
        let names_types = |(key, requirement): (&SmolStr, &joiner_api::Requirement)| {
            key == labels::INSTANCE_TYPE && requirement.listed().is_some()
        };
        let named = !self.requirements.is_empty() && self.requirements.iter().all(names_types);
        named && matches!(self.price, Some(PriceChange::Replace(_)))
    }
}

impl Draft<'_> {
    fn targets(&self, index: usize, overlay: &Overlay) -> Vec<Target> {
        if !self.reached_by[index] {
            return Vec::new();
        }
        let columns = overlay.requirements.iter().filter_map(|(key, need)| Some((self.type_table.column(key)?, need)));
        let tests: Vec<_> = columns.map(|(column, need)| (&column.rows, column.verdicts(need))).collect();
        let passes = |row: &usize| tests.iter().all(|(rows, verdicts)| verdicts[usize::from(rows[*row])]);
        let (mut targets, mut last_kind) = (Vec::new(), None);
        for row in (0..self.offers.len()).filter(passes) {
            targets.extend(overlay.price.map(|_| Target::Price { row }));
            let kind = self.offers[row].kind as usize;
            if last_kind.replace(kind) != Some(kind) {
                let resources = overlay.capacity.iter();
                targets.extend(resources.map(|(name, _)| Target::Capacity { kind, resource: name.clone() }));
            }
        }
        targets
    }

    fn conflict(&self, targets: &[Target], overlay: &Overlay, all: &[Overlay]) -> Option<OverlayFault> {
        targets.iter().find_map(|target| {
            let other = Some(&all[self.touched.get(target)?.1]).filter(|other| other.weight == overlay.weight)?;
            let (kind, what) = match target {
                Target::Price { row } => (self.offers[*row].kind as usize, "price".into()),
                Target::Capacity { kind, resource } => (*kind, resource.clone()),
            };
            let instance_type = self.type_table.types[kind].name.clone();
            Some(OverlayFault::Conflict { other: other.name.clone(), what, instance_type })
        })
    }

    fn finish(mut self, overlays: &[Overlay]) -> Market {
        let mut types = self.type_table.types.clone();
        for (target, (winner, _)) in self.touched {
            let overlay = &overlays[winner];
            match (target, overlay.price) {
                (Target::Price { row }, Some(change)) => {
                    let offer = &mut self.offers[row];
                    let within = row - self.type_table.first_row[offer.kind as usize] as usize;
                    let offering: &Offering = &self.type_table.types[offer.kind as usize].offerings[within];
                    offer.available |= offering.lacks_only_price && overlay.prices_the_unpriced();
                    offer.instance_price = change.apply(offer.instance_price);
                    offer.price_overlaid = true;
                }
                (Target::Price { .. }, None) => {}
                (Target::Capacity { kind, resource }, _) => {
                    let (kind, amount) = (Arc::make_mut(&mut types[kind]), overlay.capacity.get(&resource));
                    if resources::is_huge_pages(&resource) {
                        // The kubelet takes huge pages out of the memory that pods may request.
                        let left = kind.allocatable.get(MEMORY).saturating_sub(amount.max(0));
                        kind.allocatable.set(MEMORY, left.max(0));
                    }
                    kind.capacity.set(resource.clone(), amount);
                    kind.allocatable.set(resource, amount);
                }
            }
        }
        Market::new(self.type_table.clone(), types, self.offers)
    }
}

impl PriceChange {
    fn apply(self, price: f64) -> f64 {
        let changed = match self {
            Self::Replace(new) => new,
            Self::Add(change) => price + change,
            Self::Percent(percent) => price * (1.0 + percent / 100.0),
        };
        changed.max(0.0)
    }
}
