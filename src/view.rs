//! What the planner is asked about: a cluster or some files, as Joiner would see them if it were in charge.

mod adopt;
mod assume;
mod edits;
mod prices;
mod rules;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use jiff::Timestamp;
use joiner_api::labels;
use joiner_planner::catalog::{Bill, Sightings, TypeTable};
use joiner_planner::decide::Forecast;
use joiner_planner::model::{Claim, PodClass};
use joiner_planner::schedule::Inputs;
use joiner_planner::{Catalog, Snapshot};
use smol_str::SmolStr;

pub use self::adopt::kubelet_fault;
pub use self::edits::Edit;
pub use self::prices::PriceSource;
use self::prices::Prices;
use self::rules::Rules;
pub use self::workloads::Workload;
use crate::cluster::{Leases, Reading};
use crate::input::{Input, Remark};
use crate::output::Failure;
use crate::settings::{AwsFeatureGates, FeatureGates, MinValuesPolicy, PreferencePolicy};

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Prices and settings")]
pub struct ViewArgs {
    /// Instance types and prices saved by `joiner catalog` [default: built-in estimates]
    #[arg(long, value_name = "FILE", env = "JOINER_CATALOG_FILE")]
    catalog: Option<PathBuf>,
    /// The AWS region. Without --catalog, instances still have the prices of us-east-1 [default: the one whose zones are named, or us-east-1]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// As for `joiner run` [default: those of the cluster's controller, or else whichever the objects need]
    #[arg(long, value_name = "GATES")]
    feature_gates: Option<FeatureGates>,
    /// As for `joiner run` [default: those of the cluster's controller, or else whichever the objects need]
    #[arg(long, value_name = "GATES")]
    aws_feature_gates: Option<AwsFeatureGates>,
    /// As for `joiner run` [default: that of the cluster's controller, or Respect]
    #[arg(long, value_name = "POLICY")]
    preference_policy: Option<PreferencePolicy>,
    /// As for `joiner run` [default: that of the cluster's controller, or Strict]
    #[arg(long, value_name = "POLICY")]
    min_values_policy: Option<MinValuesPolicy>,
    /// Judge schedules and ages as at this time, such as 2030-01-31T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct View {
    pub cluster: Snapshot,
    pub catalog: Catalog,
    pub rules: Rules,
    pub now: Timestamp,
    pub prices: PriceSource,
    pub leases: Option<Leases>,
    /// Those that came from files.
    pub workloads: Vec<Workload>,
    pub assumptions: Vec<String>,
    pub warnings: Vec<Remark>,
}

/// Makes views, and keeps what is slow to make between one and the next.
pub struct Viewer {
    at: Option<Timestamp>,
    rules: Rules,
    prices: Prices,
    /// By all that shapes a class's types.
    type_tables: BTreeMap<String, Arc<TypeTable>>,
}

impl Viewer {
    pub fn new(args: &ViewArgs, reading: &Reading, input: &Input) -> Result<Self, Failure> {
        let rules = Rules::new(args, reading.controller.as_ref());
        let prices = Prices::new(args, &reading.snapshot, &input.manifests)?;
        Ok(Self { at: args.at, rules, prices, type_tables: BTreeMap::new() })
    }

    pub fn view(&mut self, reading: Reading) -> View {
        let Reading { mut snapshot, leases, warnings, .. } = reading;
        snapshot.pauses = leases.as_ref().map(|leases| leases.pauses.clone()).unwrap_or_default().into();
        let mut view = View {
            cluster: snapshot,
            catalog: Catalog::default(),
            rules: self.rules.clone(),
            now: self.at.unwrap_or_else(Timestamp::now),
            prices: self.prices.source.clone(),
            leases,
            workloads: Vec::new(),
            assumptions: Vec::new(),
            warnings,
        };
        adopt::restamp(&mut view.cluster);
        view.assumptions.extend(adopt::unresolved(&view.cluster));
        self.settle(&mut view);
        view
    }

    /// Applies files to a view of a cluster.
    pub fn edit(&mut self, view: &mut View, input: &Input) -> Result<Vec<Edit>, Failure> {
        let edits = edits::apply(view, input)?;
        self.settle(view);
        Ok(edits)
    }

    /// A cluster that has nothing but the files, and samples for what they lack.
    pub fn of_files(&mut self, input: &Input) -> Result<View, Failure> {
        self.rules.assume_drivers(input);
        let mut view = self.view(Reading::default());
        edits::apply(&mut view, input)?;
        assume::what_is_missing(&mut view, input)?;
        self.settle(&mut view);
        Ok(view)
    }

    /// Does what the controller would do first: writes statuses, and builds the catalog.
    fn settle(&mut self, view: &mut View) {
        adopt::resolve(&mut view.cluster, &self.prices.file, &self.rules.types, view.now);
        self.rules.impose(&mut view.cluster);
        let mut sightings = Sightings::default();
        sightings.learn(&view.cluster);
        let (mut old, mut by_class) = (std::mem::take(&mut self.type_tables), BTreeMap::new());
        for (name, class) in &view.cluster.node_classes {
            let sizes = sightings.of(name);
            let status = class.status.as_ref().map(|it| (&it.subnets, &it.amis, &it.capacity_reservations));
            let fill =
                || sizes.correct(&TypeTable::new(self.prices.file.instance_types(class, &self.rules.types))).into();
            let type_table =
                self.type_tables.entry(format!("{:?}", (&class.spec, class.gpu_sharing(), status, &sizes)));
            by_class.insert(
                name.clone(),
                type_table.or_insert_with_key(|key| old.remove(key).unwrap_or_else(fill)).clone(),
            );
        }
        view.catalog = Catalog::new(&view.cluster, &by_class, self.rules.gates.node_overlay);
        if let Some(leases) = &view.leases {
            let (all, of_pools) = (leases.shortages.clone(), leases.pool_shortages.clone());
            view.catalog.shortages = joiner_planner::catalog::Shortages::new(all, &leases.quotas, of_pools, &by_class);
            view.catalog.failing_pools = leases.failing_pools.clone();
            view.catalog.reclaims = leases.reclaims.iter().cloned().collect();
        }
        adopt::judge_drift(view);
        adopt::run_timers(&mut view.cluster, view.now);
    }
}

/// A node's whole bill, in dollars an hour.
#[derive(Debug, Clone, Copy)]
pub struct Price {
    pub list: f64,
    /// After overlays.
    pub net: f64,
    /// Of `net`.
    pub parts: Bill,
    /// The instance's part of `list`.
    pub instance_list: f64,
}

impl View {
    pub fn inputs(&self) -> Inputs<'_> {
        self.rules.planner.inputs(&self.cluster, &self.catalog, self.now)
    }

    /// As it would be once the forecast had come true.
    pub fn after(&self, forecast: &Forecast) -> Self {
        Self { cluster: forecast.cluster.clone(), now: forecast.now, ..self.clone() }
    }

    pub fn price_of(&self, claim: &Claim) -> Option<Price> {
        let market = self.catalog.market(&claim.pool)?;
        let offer = market.offer_for(&claim.labels)?;
        let (parts, instance_list) = (self.catalog.bill_of(&self.cluster, claim)?, market.offering(offer).price);
        Some(Price {
            list: Bill { instance: instance_list, ..parts }.total(),
            net: parts.total(),
            parts,
            instance_list,
        })
    }

    pub fn workload(&self, class: &PodClass) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.class.id == class.id)
    }

    /// `None` if the Leases may not be read, or nobody has held them lately. That goes by the clock, whatever `--at` says.
    pub fn leader(&self) -> Option<&crate::cluster::Member> {
        self.leases.as_ref()?.living_leader(Timestamp::now())
    }

    pub fn owner_of(&self, pool: &str) -> Option<&String> {
        let leases = self.leases.as_ref()?;
        match self.leader()? {
            leader if leader.is_joiner => leases.owners.get(pool),
            karpenter => Some(&karpenter.name),
        }
    }
}

/// The instance type, the capacity type and the zone.
pub fn offering_of(labels: &labels::Labels) -> [String; 3] {
    [labels::INSTANCE_TYPE, labels::CAPACITY_TYPE, labels::ZONE]
        .map(|key| labels.get(key).map_or("", SmolStr::as_str).into())
}
