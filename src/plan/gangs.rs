//! The gangs of a plan, and those of their pods that get no room.

use itertools::Itertools;
use joiner_planner::model::{Gang, GangPhase};

use crate::explain::{SURPLUS, Stuck};
use crate::gangs::{GangRow, Standing, Wait};
use crate::input::{Field, Input, Manifest, Remark};
use crate::output::units::count;
use crate::view::View;

#[derive(Default)]
pub struct Gangs {
    pub rows: Vec<GangRow>,
    pub unplaced: Vec<Stuck>,
    pub warnings: Vec<Remark>,
}

impl Gangs {
    pub fn new(before: &View, after: &View, input: &Input) -> Self {
        let mut all = Self::default();
        for standing in Standing::all(after) {
            let (gang, has_pods) = (standing.gang, standing.kept().next().is_some());
            let manifest = input.manifests.iter().find(|manifest| is_of(manifest, gang));
            // A cluster keeps those that have failed or run for as long as their owners like.
            let is_over = before.cluster.gangs().get(&gang.key).is_some_and(|old| old.booking.is_final())
                || (standing.wanted == 0 && gang.booking.seats.is_empty() && gang.booking.shortfall.is_none());
            if !gang.is_served() {
                all.leave_out(&standing, manifest);
            } else if manifest.is_some() || has_pods || !is_over {
                all.add(&standing);
            }
        }
        all
    }

    fn leave_out(&mut self, standing: &Standing, manifest: Option<&Manifest>) {
        let pods = standing.kept().count();
        let with = if pods > 0 { format!(" with its {}", count(pods, "waiting pod")) } else { String::new() };
        let why = format!("it is left out{with}, as its class is another controller's to serve");
        self.warnings.extend(match manifest {
            Some(manifest) => Some(manifest.remark(&Field::from("spec.provisioningClassName"), why)),
            None => (pods > 0).then(|| Remark::about(standing.gang.key.to_string(), why)),
        });
    }

    fn add(&mut self, standing: &Standing) {
        let (gang, kept) = (standing.gang, standing.kept().collect_vec());
        self.rows.push(standing.row());
        let stuck = |workload, pods, message, advice| Stuck { workload, pods, message, pools: Vec::new(), advice };
        if !matches!(gang.booking.phase, GangPhase::Buying | GangPhase::Booked) || gang.booking.shortfall.is_some() {
            // A request's own pods are those that its templates stand for.
            let is_unread = gang.request().is_some_and(|request| request.terms.is_err());
            let pods = kept.len().max(if is_unread { gang.size() } else { standing.wanted });
            let whole = || stuck(gang.key.to_string(), pods, standing.message(), standing.advice());
            return self.unplaced.extend((pods > 0).then(whole));
        }
        let surplus = kept.iter().filter(|pod| standing.wait_of(pod) == Wait::Surplus);
        for (workload, pods) in surplus.counts_by(|pod| pod.workload()).into_iter().sorted() {
            let why = format!("it {}", standing.describe(Wait::Surplus));
            self.unplaced.push(stuck(workload, pods, why, vec![SURPLUS.into()]));
        }
        for pod in kept.iter().unique_by(|pod| pod.class.id) {
            let warn = |why| Remark::about(pod.workload(), format!("its pods may not fit their room: {why}"));
            self.warnings.extend(standing.misfits(pod).into_iter().map(warn));
        }
    }
}

fn is_of(manifest: &Manifest, Gang { key, .. }: &Gang) -> bool {
    manifest.kind() == key.kind.name() && manifest.namespace() == key.key.namespace && manifest.name() == key.key.name
}
