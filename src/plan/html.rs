//! A plan as one page.

use itertools::Itertools;
use maud::{Markup, html};

use super::changes::Changes;
use super::report::{Group, Report};
use crate::gangs::GangRow;
use crate::output::page::{self, document, list, table};
use crate::output::units::{count, hourly, hourly_if_known, monthly, percent};

const MOST_BARS: usize = 12;

pub fn page(report: &Report) -> String {
    let groups = Group::all(&report.nodes, false);
    let body = html! {
        h1 { (report.headline()) }
        @if let Some(alarm) = report.alarm() { p.bad { (alarm) } }
        @for finding in report.findings() { p { (finding) } }
        (cards(report))
        @if let Some(changes) = &report.cluster { (cluster(changes)) }
        @if !groups.is_empty() { (purchases(&groups)) }
        @if !report.gangs.is_empty() { (gangs(&report.gangs)) }
        @if !report.unplaced.is_empty() { h2 { "Pods that do not fit" } }
        @for stuck in &report.unplaced {
            h3 { (stuck.workload) ": " (count(stuck.pods, "pod")) }
            ul {
                @for line in stuck.reasons() { li { (line) } }
                @for advice in &stuck.advice { li.faint { (advice) } }
            }
        }
        (list("Warnings", &report.warnings))
        (list("Assumed", &report.assumptions))
        footer { "Prices: " (report.prices.description) }
    };
    document("Joiner plan", "", body)
}

fn cards(report: &Report) -> Markup {
    let summary = &report.summary;
    let cards = match &report.cluster {
        Some(changes) => [
            (monthly(changes.before.cost.bill.hourly), "a month now"),
            (monthly(changes.after.cost.bill.hourly), "a month after"),
            (changes.drift.len().to_string(), "would drift"),
            (changes.stays.iter().filter(|stay| stay.blocked).count().to_string(), "held in place"),
        ],
        None => [
            (monthly(summary.cost.bill.hourly), "a month"),
            (summary.nodes.to_string(), "nodes to buy"),
            (
                summary.above_lower_bound_percent.map_or("-".into(), |above| format!("{above:.1}%")),
                "above the lower bound",
            ),
            (summary.unplaced_pods.to_string(), "pods do not fit"),
        ],
    };
    page::cards(&cards)
}

fn cluster(changes: &Changes) -> Markup {
    let pools = changes.pools.iter().flat_map(|pool| {
        [("now", pool.before, "before"), ("after", pool.after, "after")].map(|(when, fleet, class)| {
            (format!("{}, {when}: {}", pool.name, count(fleet.nodes, "node")), fleet.cost.bill.hourly, class)
        })
    });
    html! {
        (list("Edits", &changes.edits.iter().map(|edit| format!("{}: {}", edit.object, edit.change)).collect_vec()))
        (chart("Monthly cost by pool", &pools.collect_vec()))
        @if !changes.drift.is_empty() {
            (table("Drift", &["Node", "Pool", "Type", "Fate", "Why"], html! {
                @for drift in &changes.drift {
                    tr {
                        td { (drift.it.node) } td { (drift.it.pool) } td { (drift.it.instance_type) }
                        td { (drift.fate()) } td.prose { (drift.message) }
                    }
                }
            }))
        }
        @if !changes.consolidation.is_empty() {
            (table("Consolidation on offer", &["Reason", "Removes", "Change", "When", ">Pods", ">Saves/month"], html! {
                @for step in &changes.consolidation {
                    tr {
                        td { (step.reason.method().name) } td.prose { (step.remove.join(", ")) } td.prose { (step.swap()) }
                        td { (step.when()) } td.number { (step.pods) } td.number { (monthly(step.hourly_saving)) }
                    }
                }
            }))
        }
        @if !changes.stays.is_empty() {
            (table("What keeps nodes", &["Node", "Pool", "Type", ">Hourly", "Why"], html! {
                @for stay in &changes.stays {
                    tr {
                        td { (stay.it.node) } td { (stay.it.pool) } td { (stay.it.instance_type) }
                        td.number { (hourly_if_known(stay.it.hourly_bill())) }
                        td.prose { (stay.reasons.join("; ")) @for advice in &stay.advice { div.faint { (advice) } } }
                    }
                }
            }))
        }
    }
}

fn gangs(gangs: &[GangRow]) -> Markup {
    let rows = html! {
        @for [gang, phase, pods, nodes, zone, why] in gangs.iter().map(GangRow::cells) {
            tr { td { (gang) } td { (phase) } td.number { (pods) } td.number { (nodes) } td { (zone) } td.prose { (why) } }
        }
    };
    table("Gangs", &["Gang", "Phase", ">Pods", ">Nodes", "Zone", "Why"], rows)
}

fn purchases(groups: &[Group]) -> Markup {
    let by_type = groups.iter().map(|group| (&group.first.instance_type, group.hourly_cost)).into_grouping_map().sum();
    let by_type = by_type.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0))).collect_vec();
    let (dearest, rest) = by_type.split_at(by_type.len().min(MOST_BARS));
    let mut bars = dearest.iter().map(|(kind, cost)| (kind.to_string(), *cost, "after")).collect_vec();
    if !rest.is_empty() {
        bars.push((count(rest.len(), "other type"), rest.iter().map(|(_, cost)| cost).sum(), "before"));
    }
    let headers =
        ["Pool", ">Nodes", "Type", "Capacity", "Zone", ">Pods", "CPU", "Memory", ">List", ">Hourly", ">Monthly"];
    html! {
        (chart("Monthly cost of the nodes to buy, by type", &bars))
        (table("Nodes to buy", &headers, html! {
            @for group in groups {
                tr {
                    td { (group.first.pool) } td.number { (group.nodes) } td { (group.first.instance_type) }
                    td { (group.first.capacity_type) } td { (group.zone()) } td.number { (group.pods) }
                    td { (meter(group.usage.cpu_requested, group.usage.cpu_allocatable)) }
                    td { (meter(group.usage.memory_requested, group.usage.memory_allocatable)) }
                    td.number { (hourly(group.hourly_list_cost)) } td.number { (hourly(group.hourly_cost)) }
                    td.number { (monthly(group.hourly_cost)) }
                }
            }
        }))
    }
}

/// Each bar is a label, an hourly cost and a class.
fn chart(title: &str, bars: &[(String, f64, &str)]) -> Markup {
    let longest = bars.iter().map(|(_, cost, _)| *cost).fold(0.0, f64::max);
    html! {
        h2 { (title) }
        div.chart {
            @for (label, cost, class) in bars {
                span { (label) }
                svg aria-hidden="true" { rect class=(class) rx="3" height="100%" width=(width(*cost, longest)) {} }
                span.number { (monthly(*cost)) }
            }
        }
    }
}

fn meter(part: i64, whole: i64) -> Markup {
    html! {
        svg.meter aria-hidden="true" {
            rect.track height="100%" width="100%" {}
            rect.after height="100%" width=(width(part as f64, whole as f64)) {}
        }
        (percent(part, whole))
    }
}

fn width(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
}
