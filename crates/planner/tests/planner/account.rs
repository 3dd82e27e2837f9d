//! Plans in an account that lends reservations, or is late with its prices.

use joiner_api::CapacityType;
use joiner_api::labels::RESERVATION_ID;
use joiner_planner::relocate::{self, Outcome, Stay};

use crate::fixtures::*;

#[test]
fn a_firm_reservation_is_used_before_an_interruptible_one_at_the_same_price() {
    for lent in ["r-1", "r-2"] {
        let lend = |kind: TypeBuilder| {
            kind.each_offering(|it| it.reservation.iter_mut().for_each(|held| held.interruptible = held.id == lent))
        };
        let holding = |name, id| instance_type(name, 4, 16, 0.2).reservation(id, "a", 1);
        for types in
            [vec![holding("m.4", "r-1").reservation("r-2", "a", 1)], vec![holding("m.4", "r-1"), holding("n.4", "r-2")]]
        {
            let cluster =
                cluster_selling(types.into_iter().map(lend)).with(pool("default").capacity_types(&["reserved"]));
            let plan = cluster.with(pod("p")).plan();
            assert_eq!(plan.orders[0].values(RESERVATION_ID), [if lent == "r-1" { "r-2" } else { "r-1" }]);
        }
    }
}

fn consolidate_without(late: CapacityType, cluster: &Cluster) -> Outcome {
    let mut catalog = cluster.catalog();
    catalog.late_prices.insert(late);
    relocate::consolidate(cluster.inputs(&catalog), &cluster.candidates(), &cluster.allowing(10))
}

#[test]
fn late_prices_hold_up_only_the_replacements_that_rest_on_them() {
    let one = cluster().with(pool("default")).with(node("a").of_type("m.8")).with(pod("a").cpu("2").on("a"));
    let held = consolidate_without(CapacityType::OnDemand, &one);
    assert!(held.proposals.is_empty());
    assert_eq!(held.stays[0].1, Stay::PricesLate { of: CapacityType::OnDemand });
    assert_eq!(consolidate_without(CapacityType::Spot, &one).proposals.len(), 1);

    let two = one.with(node("b").of_type("m.8")).with(pod("b").cpu("2").on("b"));
    let deleted = consolidate_without(CapacityType::OnDemand, &two).proposals;
    assert_eq!((deleted.len(), deleted[0].launches.len()), (1, 0));
}
