//! The overview as tables of text, which the screen and the plain output share. [`Text::table`] explains the headers.

use jiff::SignedDuration;

use super::overview::{DisruptionRow, NodeRow, Overview, PendingRow, PoolRow};
use crate::gangs::{self, GangRow};
use crate::output::units::{age, count, hourly, hourly_if_known, monthly, percent};
use crate::output::{Answer, Text, Tone};
use crate::plan::Usage;

pub const POOLS: [&str; 11] =
    ["POOL", "STATUS", ">NODES", ">PODS", ">CPU", ">MEMORY", ">LIMIT", ">LIST", ">HOURLY", "OWNER", "+>MONTHLY"];
pub const NODES: [&str; 13] = [
    "NODE",
    "POOL",
    "TYPE",
    "CAPACITY",
    "ZONE",
    "STATUS",
    ">PODS",
    ">CPU",
    ">MEMORY",
    ">LIST",
    ">HOURLY",
    ">AGE",
    "+NODECLAIM",
];
pub const PENDING: [&str; 4] = ["WORKLOAD", ">PODS", ">AGE", "WHY"];
pub const DISRUPTIONS: [&str; 6] = ["NODE", "POOL", "REASON", ">PODS", "PROGRESS", "+REPLACEMENTS"];

impl Answer for Overview {
    const KIND: &'static str = "Top";

    fn write(&self, text: &mut Text) {
        text.toned(Tone::Strong, self.headline());
        self.total.cost.bill.parts().into_iter().for_each(|parts| text.line(parts));
        text.line(self.activity());
        text.gap();
        text.table(POOLS, self.pools.iter().map(PoolRow::cells));
        text.gap();
        text.table(NODES, self.nodes.iter().map(NodeRow::cells));
        if !self.pending.is_empty() {
            text.heading("Pending pods");
            text.table(PENDING, self.pending.iter().map(PendingRow::cells));
        }
        if !self.disruptions.is_empty() {
            text.heading("Disruptions under way");
            text.table(DISRUPTIONS, self.disruptions.iter().map(DisruptionRow::cells));
        }
        if !self.gangs.is_empty() {
            text.heading("Gangs");
            text.table(gangs::HEADERS, self.gangs.iter().map(GangRow::cells));
        }
        text.list("Warnings", &self.warnings);
        text.gap();
        text.toned(Tone::Faint, format!("Prices: {}", self.prices.description));
    }
}

impl Overview {
    pub fn headline(&self) -> String {
        let (nodes, cost) = (count(self.total.nodes, "node"), self.total.cost);
        let list = if cost.is_overlaid() {
            format!(" ({} at list price)", hourly(cost.bill.hourly_list))
        } else {
            String::new()
        };
        format!("{nodes} at {} an hour{list}, {} a month.", hourly(cost.bill.hourly), monthly(cost.bill.hourly))
    }

    pub fn activity(&self) -> String {
        let (pending, unmanaged) = (self.pending.iter().map(|row| row.pods).sum(), self.unmanaged_nodes);
        let others = if unmanaged > 0 { format!(", {} in no pool", count(unmanaged, "node")) } else { String::new() };
        let controller =
            self.controller.map_or("No controller is seen to lead".into(), |name| format!("{name} is in charge"));
        let stopped = self.pools.iter().filter_map(|pool| pool.stopped.as_ref()).collect::<Vec<_>>();
        let stop =
            stopped.first().map(|why| format!(" In {}, {why}.", count(stopped.len(), "pool"))).unwrap_or_default();
        format!(
            "{} pending, {} leaving{others}. {controller}.{stop}",
            count(pending, "pod"),
            count(self.disruptions.len(), "node")
        )
    }
}

fn shares(usage: Usage) -> (String, String) {
    (percent(usage.cpu_requested, usage.cpu_allocatable), percent(usage.memory_requested, usage.memory_allocatable))
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.into()
}

impl PoolRow {
    pub fn cells(&self) -> [String; 11] {
        let ((cpu, memory), cost) = (shares(self.total.usage), self.total.cost);
        [
            self.name.clone(),
            match (self.ready, self.drifted) {
                (false, _) => "NotReady".into(),
                _ if self.paused => "Paused".into(),
                _ if self.stopped.is_some() => "Halted".into(),
                (true, 0) => "Ready".into(),
                (true, drifted) => format!("{drifted} drifted"),
            },
            self.total.nodes.to_string(),
            self.total.pods.to_string(),
            cpu,
            memory,
            self.limit_used.map_or("-".into(), |used| format!("{used}%")),
            hourly(cost.bill.hourly_list),
            hourly(cost.bill.hourly),
            or_dash(self.owner.as_deref().unwrap_or_default()),
            monthly(cost.bill.hourly),
        ]
    }
}

impl NodeRow {
    pub fn cells(&self) -> [String; 13] {
        let (cpu, memory) = shares(self.usage);
        [
            self.name.clone(),
            or_dash(&self.pool),
            or_dash(&self.instance_type),
            or_dash(&self.capacity_type),
            or_dash(&self.zone),
            self.status.into(),
            self.pods.to_string(),
            cpu,
            memory,
            hourly_if_known(self.bill.map(|bill| bill.hourly_list)),
            hourly_if_known(self.bill.map(|bill| bill.hourly)),
            age(SignedDuration::from_secs(self.age_seconds)),
            self.node_claim.clone(),
        ]
    }
}

impl PendingRow {
    pub fn cells(&self) -> [String; 4] {
        [
            self.workload.clone(),
            self.pods.to_string(),
            age(SignedDuration::from_secs(self.age_seconds)),
            self.reason.clone(),
        ]
    }
}

impl DisruptionRow {
    pub fn cells(&self) -> [String; 6] {
        let Self { node, pool, reason, progress, replacements, pods_left } = self;
        [node.clone(), pool.clone(), reason.clone(), pods_left.to_string(), progress.clone(), replacements.join(", ")]
    }
}
