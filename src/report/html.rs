//! The report as one page, for someone who has to decide: the verdict and the saving come before the details.

use maud::{Markup, html};

use super::verdict::{Report, Verdict, why};
use super::{advice, chart};
use crate::output::page::{cards, document, list, table};
use crate::output::units::monthly;

const STYLE: &str = include_str!("page.css");
/// A longer list of nodes is folded away.
const MOST_ROWS: usize = 15;

pub fn page(report: &Report) -> String {
    let (verdict, rest) = report.headline();
    let tone = match report.verdict {
        Verdict::Ready => "good",
        Verdict::NotReady => "bad",
        Verdict::TooEarly => "unsure",
    };
    let body = html! {
        h1 { span class=(tone) { (verdict) } (rest) }
        p.faint { (report.scope()) }
        (figures(report))
        h2 { "The bill" }
        p { (report.saving_in_words()) }
        (chart::figure(report))
        (table("The two fleets", &["Fleet", ">Nodes now", ">Hourly now", ">Mean monthly", ">Evictions"], html! {
            @for [name, figures @ ..] in report.fleet_rows() {
                tr { td { (name) } @for figure in figures { td.number { (figure) } } }
            }
        }))
        @for caveat in report.caveats() { p.faint { (caveat) } }
        (findings(report))
        (swap(report))
        (table("Checked", &["Pool", ">Nodes now", ">Nodes compared", ">Launches compared", ">Dry runs passed"], html! {
            @for it in &report.pools {
                tr {
                    td { (it.name) }
                    @for figure in [it.nodes, it.nodes_compared, it.launches_compared, it.dry_runs_passed] {
                        td.number { (figure) }
                    }
                }
            }
        }))
    };
    document("Joiner report", STYLE, body)
}

fn figures(report: &Report) -> Markup {
    let (percent, month) = match report.saving {
        Some(saving) => (format!("{:.1}%", saving.percent.abs()), monthly(saving.hourly)),
        None => ("-".into(), "-".into()),
    };
    let adds = report.saving.is_some_and(|saving| saving.percent < 0.0);
    cards(&[
        (percent, if adds { "higher bill, in the model" } else { "lower bill, in the model" }),
        (month, if adds { "more a month" } else { "saved a month" }),
        (report.fleets.joiner.evictions.to_string(), "evictions, in the model"),
        (report.replacements.len().to_string(), "nodes go after a swap"),
    ])
}

fn findings(report: &Report) -> Markup {
    html! {
        @if !report.mismatches.is_empty() {
            (table("Mismatches", &["", "Check", "What differs", "Fix"], html! {
                @for it in &report.mismatches {
                    tr {
                        @if it.it.blocks { td.bad { "Blocks" } } @else { td.unsure { "Warning" } }
                        td { (advice::name_of(it.it.check)) } td.prose { (it.problem) } td.prose { (it.fix) }
                    }
                }
            }))
        }
        (list("Still awaited", &report.awaited))
        @if !report.gaps.is_empty() {
            h2 { "Not checked" }
            ul { @for it in &report.gaps { li { (it.problem) div.faint { (it.fix) } } } }
        }
    }
}

fn swap(report: &Report) -> Markup {
    let nodes = table(
        "Nodes that would go",
        &["Node", "Pool", "Type", ">Pods", "Why"],
        html! {
            @for it in &report.replacements {
                tr { td { (it.node) } td { (it.pool) } td { (it.instance_type) } td.number { (it.pods) } td.prose { (why(it)) } }
            }
        },
    );
    html! {
        h2 { "The swap" }
        p { (report.swap_in_words()) }
        @if report.replacements.len() > MOST_ROWS {
            details { summary { "Show the nodes" } (nodes) }
        } @else if !report.replacements.is_empty() { (nodes) }
    }
}
