//! The two bills over time, for a terminal and for a page.

use itertools::Itertools;
use jiff::Timestamp;
use joiner_planner::shadow::Sample;
use maud::{Markup, html};

use super::verdict::Report;
use crate::output::units::hourly;

const COLUMNS: usize = 64;
const ROWS: usize = 10;
/// The page's chart is stretched to its box from a square of this side.
const SIDE: f64 = 1000.0;

/// `None` while there is nothing to draw.
fn highest(history: &[Sample]) -> Option<f64> {
    history.iter().map(|it| it.karpenter.max(it.joiner)).reduce(f64::max).filter(|most| *most > 0.0)
}

fn time(at: Timestamp) -> String {
    at.strftime("%b %-d %H:%M UTC").to_string()
}

/// Told apart by shade, so that it reads without colour and in a pipe.
pub fn lines(report: &Report) -> Vec<String> {
    let history = &report.fleets.history;
    let Some(top) = highest(history) else { return Vec::new() };
    let column = |index: usize| {
        let first = index * history.len() / COLUMNS;
        let own = &history[first..((index + 1) * history.len() / COLUMNS).max(first + 1)];
        let height = |of: fn(&Sample) -> f64| own.iter().map(of).sum::<f64>() / own.len() as f64 / top * ROWS as f64;
        (height(|it| it.karpenter), height(|it| it.joiner))
    };
    let columns = (0..COLUMNS).map(column).collect_vec();
    let labels = [hourly(top), hourly(top / 2.0), "$0".into()].map(|dollars| dollars + "/h");
    let width = labels[0].len();
    let row = |row: usize| {
        let middle = row as f64 + 0.5;
        let cell = |&(karpenter, joiner): &(f64, f64)| match (karpenter >= middle, joiner >= middle) {
            (true, true) => '█',
            (true, false) => '░',
            (false, true) => '+',
            (false, false) => ' ',
        };
        let label = [ROWS, ROWS / 2].iter().position(|it| *it == row + 1).map_or("", |index| &labels[index]);
        format!("{label:>width$} │{}", columns.iter().map(cell).collect::<String>().trim_end())
    };
    let foot = [
        format!("{:>width$} └{}", labels[2], "─".repeat(COLUMNS)),
        format!("{:width$}  {:half$}{:>half$}", "", time(report.since), time(report.until), half = COLUMNS / 2),
        format!("{:width$}  █ both pay   ░ only Karpenter pays   + only Joiner pays", ""),
    ];
    (0..ROWS).rev().map(row).chain(foot).collect()
}

pub fn figure(report: &Report) -> Markup {
    let history = &report.fleets.history;
    let Some(top) = highest(history) else { return html! {} };
    let span = report.until.duration_since(report.since).as_secs_f64().max(1.0);
    let x = |at: Timestamp| SIDE * at.duration_since(report.since).as_secs_f64() / span;
    // A sample is the mean of its step, so the lines are stairs.
    let stairs = |of: fn(&Sample) -> f64| {
        let ends = history.iter().skip(1).map(|it| it.at).chain([report.until]);
        let step = |(it, end): (&Sample, Timestamp)| {
            let y = SIDE * (1.0 - of(it) / top);
            format!("{:.1},{y:.1} {:.1},{y:.1}", x(it.at), x(end))
        };
        history.iter().zip(ends).map(step).join(" ")
    };
    let fleets = [("karpenter", stairs(|it| it.karpenter)), ("joiner", stairs(|it| it.joiner))];
    html! {
        figure.bills {
            div.scale.faint { span { (hourly(top)) "/h" } span { (hourly(top / 2.0)) "/h" } span { "$0/h" } }
            svg viewBox=(format!("0 0 {SIDE} {SIDE}")) preserveAspectRatio="none" role="img" aria-label="The hourly bills" {
                @for y in [0.0, SIDE / 2.0, SIDE] { line x1="0" x2=(SIDE) y1=(y) y2=(y) {} }
                @for (fleet, points) in &fleets {
                    polygon class=(fleet) points=(format!("0,{SIDE} {points} {SIDE},{SIDE}")) {}
                    polyline class=(fleet) points=(points) {}
                }
            }
            figcaption.faint {
                span { (time(report.since)) }
                span { i.karpenter {} "Karpenter" i.joiner {} "Joiner (a model)" }
                span { (time(report.until)) }
            }
        }
    }
}
