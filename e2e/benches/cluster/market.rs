//! What the benchmarks' pool may buy, and the least that it could pay.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use joiner_api::{InstanceType, labels, resources};
use joiner_cloud::{CatalogFile, TypeSettings};
use joiner_e2e::manifests;
use microlp::{ComparisonOp, OptimizationDirection, Problem};

use super::workload::{Workload, daemons};

/// Cores, GiB and pods: units of like size keep the solver accurate.
type Amounts = [f64; 3];

pub struct Market(pub BTreeMap<String, Offer>);

pub struct Offer {
    /// Dollars an hour, on demand.
    pub price: f64,
    pub allocatable: Amounts,
}

impl Market {
    /// The simulated cloud's c, m and r types from generation 6 on.
    pub fn general() -> Result<Self> {
        let (settings, class) = (TypeSettings::default(), serde_json::from_value(manifests::node_class("default").0)?);
        let catalog = CatalogFile::built_in(&settings.region);
        let types = catalog.types.iter().zip(catalog.instance_types(&class, &settings));
        let offers = types.filter(|(_, kind)| is_general(kind)).filter_map(|(listed, kind)| {
            let allocatable = [(resources::CPU, 1000), (resources::MEMORY, 1 << 30), (resources::PODS, 1)]
                .map(|(name, unit)| kind.allocatable.get(name) as f64 / f64::from(unit));
            Some((kind.name.to_string(), Offer { price: listed.on_demand?, allocatable }))
        });
        Ok(Self(offers.collect()))
    }

    /// Dollars an hour that no fleet can beat: nodes and pods may be split at will, and no topology rule holds.
    pub fn floor(&self, workloads: &[Workload]) -> Result<f64> {
        let (wanted, overhead) = (demand(workloads), demand(&daemons()));
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let counts: Vec<_> = self.0.values().map(|offer| problem.add_var(offer.price, (0.0, f64::INFINITY))).collect();
        for (axis, (wanted, overhead)) in wanted.into_iter().zip(overhead).enumerate() {
            let rooms = self.0.values().map(|offer| offer.allocatable[axis] - overhead);
            problem.add_constraint(counts.iter().copied().zip(rooms), ComparisonOp::Ge, wanted);
        }
        let solution = problem.solve().ok().and_then(|outcome| outcome.into_solution().ok());
        Ok(solution.context("no fleet holds the pods")?.objective())
    }
}

fn is_general(kind: &InstanceType) -> bool {
    let fact =
        |name| kind.labels.get(format!("{}{name}", labels::INSTANCE_PREFIX).as_str()).map_or("", |it| it.as_str());
    matches!(fact("category"), "c" | "m" | "r") && fact("generation").parse::<u32>().is_ok_and(|number| number > 5)
}

fn demand(workloads: &[Workload]) -> Amounts {
    let sum =
        |each: fn(&Workload) -> u32| workloads.iter().map(|it| f64::from(it.pods) * f64::from(each(it))).sum::<f64>();
    [sum(|it| it.millicores) / 1000.0, sum(|it| it.mebibytes) / 1024.0, sum(|_| 1)]
}
