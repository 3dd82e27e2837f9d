//! A plan for the terminal. The sentences are shared with the page.

use itertools::Itertools;
use joiner_api::CapacityType;

use super::changes::{Changes, Drifted, Move};
use super::report::{Group, Report};
use crate::gangs::{self, GangRow};
use crate::output::units::{change, count, few, hourly, hourly_if_known, monthly, percent, total};
use crate::output::{Answer, Text, Tone};

impl Answer for Report {
    const KIND: &'static str = "Plan";

    fn write(&self, text: &mut Text) {
        text.toned(Tone::Strong, self.headline());
        self.alarm().into_iter().for_each(|alarm| text.toned(Tone::Bad, alarm));
        self.findings().into_iter().for_each(|finding| text.line(finding));
        if let Some(changes) = &self.cluster {
            changes.write(text);
        }
        match self.cluster {
            Some(_) if !self.nodes.is_empty() => text.heading("Nodes to buy"),
            _ => text.gap(),
        }
        self.write_nodes(text);
        if !self.gangs.is_empty() {
            text.heading("Gangs");
            text.table(gangs::HEADERS, self.gangs.iter().map(GangRow::cells));
        }
        if !self.unplaced.is_empty() {
            text.heading("Pods that do not fit");
            text.each(&self.unplaced, |text, stuck| stuck.write(text));
        }
        text.list("Warnings", &self.warnings);
        text.list("Assumed", &self.assumptions);
        text.gap();
        text.toned(Tone::Faint, format!("Prices: {}", self.prices.description));
    }
}

impl Report {
    pub fn headline(&self) -> String {
        let (summary, cost) = (&self.summary, self.summary.cost.bill.hourly);
        let placed = match summary.pods.saturating_sub(summary.unplaced_pods) {
            0 => String::new(),
            pods => format!(" for {}", count(pods, "pod")),
        };
        match &self.cluster {
            Some(Changes { before, after, .. }) => {
                let (from, to) = (before.cost.bill.hourly, after.cost.bill.hourly);
                let (nodes, change) = (count(before.nodes, "node"), change(from, to));
                format!(
                    "From {nodes} at {} an hour to {} at {}, which {change}.",
                    hourly(from),
                    after.nodes,
                    hourly(to)
                )
            }
            None if summary.nodes == 0 => "No node would be bought.".into(),
            None => format!(
                "{}{placed}: {} an hour, {} a month.",
                count(summary.nodes, "node"),
                hourly(cost),
                monthly(cost)
            ),
        }
    }

    pub fn alarm(&self) -> Option<String> {
        let stuck = self.summary.unplaced_pods;
        (stuck > 0).then(|| format!("{} {} not fit.", count(stuck, "pod"), if stuck == 1 { "does" } else { "do" }))
    }

    pub fn findings(&self) -> Vec<String> {
        let cost = self.cluster.as_ref().map_or(self.summary.cost, |changes| changes.after.cost);
        let mut found =
            cost.bill.parts().into_iter().chain(self.cluster.iter().flat_map(Changes::findings)).collect_vec();
        if let Some((bound, above)) = self.summary.lower_bound.zip(self.summary.above_lower_bound_percent) {
            let subject = if self.cluster.is_some() { "The nodes for waiting pods are" } else { "The cost is" };
            found.push(format!(
                "{subject} {above:.1}% above the lower bound of {} an hour, which no fleet can beat.",
                hourly(bound)
            ));
        }
        if self.summary.hourly_covered > 0.0 {
            found.push(format!("Commitments already pay {} an hour of it.", hourly(self.summary.hourly_covered)));
        }
        if self.nodes.iter().any(|node| node.capacity_type == CapacityType::Spot.as_str()) {
            found.push(
                "The figure for spot is a best case: EC2 also picks by spare capacity, and may pick dearer.".into(),
            );
        }
        if cost.is_overlaid() {
            found.push(format!("At list prices, without overlays, it is {} an hour.", hourly(cost.bill.hourly_list)));
        }
        found
    }

    fn write_nodes(&self, text: &mut Text) {
        let list = if self.nodes.iter().any(|node| node.cost.is_overlaid()) { ">LIST" } else { "+>LIST" };
        let headers = [
            "POOL",
            ">NODES",
            "TYPE",
            "CAPACITY",
            "ZONE",
            ">PODS",
            ">CPU",
            ">MEMORY",
            list,
            ">HOURLY",
            ">MONTHLY",
            "+ALTERNATIVES",
            "+WORKLOADS",
        ];
        let row = |group: Group| {
            let (node, usage) = (group.first, group.usage);
            [
                node.pool.clone(),
                group.nodes.to_string(),
                node.instance_type.clone(),
                node.capacity_type.clone(),
                group.zone(),
                group.pods.to_string(),
                percent(usage.cpu_requested, usage.cpu_allocatable),
                percent(usage.memory_requested, usage.memory_allocatable),
                hourly(group.hourly_list_cost),
                hourly(group.hourly_cost),
                monthly(group.hourly_cost),
                node.alternatives.iter().take(3).join(", "),
                node.workloads.iter().map(|(name, pods)| format!("{pods} of {name}")).join(", "),
            ]
        };
        let groups = Group::all(&self.nodes, text.wide);
        text.table(headers, groups.into_iter().map(row));
    }
}

impl Changes {
    fn findings(&self) -> Vec<String> {
        let mut found = Vec::new();
        if let Some(unedited) = self.without_edits {
            let (from, to) = (unedited.cost.bill.hourly, self.after.cost.bill.hourly);
            found.push(format!(
                "The edit itself {}: without it the cluster would settle at {} an hour.",
                change(from, to),
                hourly(from)
            ));
        }
        let drifted = |test: fn(&&Drifted) -> bool| self.drift.iter().filter(test).count();
        let (already, kept) = (drifted(|it| !it.by_edits), drifted(|it| !it.replaced));
        let already = (already > 0).then(|| format!(" {already} had drifted already."));
        let kept = (kept > 0).then(|| format!(" {kept} cannot be replaced for now."));
        found.push(match self.drift.len() {
            0 => "No node would drift.".into(),
            all => format!(
                "{all} of {} would drift.{}",
                count(self.before.nodes, "node"),
                already.into_iter().chain(kept).join("")
            ),
        });
        let saving = total(self.consolidation.iter().map(|step| step.hourly_saving));
        let offer = match self.consolidation.len() {
            0 => "No consolidation is on offer.".into(),
            moves => format!("Consolidation would save {} a month in {}.", monthly(saving), count(moves, "move")),
        };
        let blocked = self.stays.iter().filter(|stay| stay.blocked).collect_vec();
        let worth = monthly(total(blocked.iter().filter_map(|stay| stay.it.hourly_bill())));
        found.push(match blocked.len() {
            0 => offer,
            nodes => format!("{offer} Something holds {}, at {worth} a month.", count(nodes, "node")),
        });
        if !self.settled {
            found.push(format!("The forecast stopped after {}, with more still to do.", count(self.rounds, "round")));
        }
        found
    }

    fn write(&self, text: &mut Text) {
        text.list("Edits", &self.edits.iter().map(|edit| format!("{}: {}", edit.object, edit.change)).collect_vec());
        text.gap();
        let pools = self.pools.iter().map(|pool| {
            let (from, to) = (pool.before.cost.bill.hourly, pool.after.cost.bill.hourly);
            [
                pool.name.clone(),
                pool.before.nodes.to_string(),
                pool.after.nodes.to_string(),
                hourly(from),
                hourly(to),
                change(from, to),
            ]
        });
        text.table(["POOL", ">NODES", ">AFTER", ">HOURLY", ">AFTER", "CHANGE"], pools);
        if !self.drift.is_empty() {
            text.heading("Drift");
            let rows = self.drift.iter().map(|drift| {
                let it = &drift.it;
                [
                    it.node.clone(),
                    it.node_claim.clone(),
                    it.pool.clone(),
                    it.instance_type.clone(),
                    drift.fate().into(),
                    drift.message.clone(),
                ]
            });
            text.table(["NODE", "+NODECLAIM", "POOL", "TYPE", "FATE", "WHY"], rows);
        }
        if !self.consolidation.is_empty() {
            text.heading("Consolidation on offer");
            let rows = self.consolidation.iter().map(|step| {
                let removed = if text.wide { step.remove.join(", ") } else { few(&step.remove) };
                [
                    step.reason.to_string(),
                    removed,
                    step.swap(),
                    step.pods.to_string(),
                    monthly(step.hourly_saving),
                    step.when(),
                ]
            });
            let rows = rows.collect_vec();
            text.table(["REASON", "REMOVES", "CHANGE", ">PODS", ">SAVES/MONTH", "WHEN"], rows);
        }
        let stays = self.stays.iter().filter(|stay| stay.blocked || text.wide).collect_vec();
        if !stays.is_empty() {
            text.heading("What keeps nodes");
            let rows = stays.iter().map(|stay| {
                let it = &stay.it;
                [
                    it.node.clone(),
                    it.pool.clone(),
                    it.instance_type.clone(),
                    hourly_if_known(it.hourly_bill()),
                    stay.reasons.join("; "),
                ]
            });
            text.table(["NODE", "POOL", "TYPE", ">HOURLY", "WHY"], rows);
            text.toned(Tone::Faint, "`joiner explain node NAME` says what to change.");
        }
    }
}

impl Drifted {
    pub fn fate(&self) -> &'static str {
        if self.replaced { "replaced" } else { "held" }
    }
}

impl Move {
    /// Such as `2 m5.large to c6g.large`.
    pub fn swap(&self) -> String {
        let tally = |types: &[String]| {
            let counted = types.iter().sorted().dedup_with_count();
            few(&counted
                .map(|(nodes, kind)| if nodes > 1 { format!("{nodes} {kind}") } else { kind.clone() })
                .collect_vec())
        };
        let added = if self.add_types.is_empty() { "nothing".into() } else { tally(&self.add_types) };
        format!("{} to {added}", tally(&self.remove_types))
    }

    pub fn when(&self) -> String {
        match self.round {
            _ if self.waits_for_consolidate_after => "after consolidateAfter".into(),
            1 => "now".into(),
            round => format!("in round {round}"),
        }
    }
}
