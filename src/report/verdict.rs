//! The verdict on a shadow's findings, and the sentences that the text and the page share.

use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_planner::shadow::{Coverage, Findings, Fleets, Gap, GapKind, Mismatch, Replacement, Tally};
use serde::Serialize;

use super::advice;
use crate::output::units::{HOURS_A_MONTH, age, count, few, hourly, monthly, rounded};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Ready,
    NotReady,
    TooEarly,
}

/// It has all fields of [`Findings`], so that its JSON can be read as those.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub verdict: Verdict,
    /// What must happen before the verdict can be `Ready`, besides the fixes.
    pub awaited: Vec<String>,
    /// `None` while Karpenter's fleet has cost nothing.
    pub saving: Option<Saving>,
    pub version: String,
    pub cluster: String,
    pub since: Timestamp,
    pub until: Timestamp,
    pub blind_seconds: u32,
    pub pools: Vec<Coverage>,
    pub mismatches: Vec<Advised<Mismatch>>,
    pub gaps: Vec<Advised<Gap>>,
    pub replacements: Vec<Replacement>,
    pub fleets: Fleets,
}

/// Over the whole watch. Below zero, Joiner's fleet costs more.
#[derive(Clone, Copy, Serialize)]
pub struct Saving {
    pub percent: f64,
    pub hourly: f64,
    pub monthly: f64,
}

#[derive(Serialize)]
pub struct Advised<T> {
    #[serde(flatten)]
    pub it: T,
    pub problem: String,
    pub fix: &'static str,
}

impl Report {
    pub fn new(findings: Findings, min_watch: Duration) -> Self {
        let awaited = awaited(&findings, min_watch);
        let hours = watched(findings.since, findings.until, findings.blind_seconds).as_secs_f64() / 3600.0;
        let Findings {
            version,
            cluster,
            since,
            until,
            blind_seconds,
            pools,
            mut mismatches,
            mut gaps,
            replacements,
            fleets,
        } = findings;
        // A saved report has this gap already.
        gaps.retain(|gap| gap.kind != GapKind::Pools);
        let idle =
            pools.iter().filter(|pool| pool.nodes == 0 && is_unproven(pool)).map(|pool| &pool.name).collect_vec();
        gaps.extend((!idle.is_empty()).then(|| Gap { kind: GapKind::Pools, detail: Some(few(&idle)) }));
        mismatches.sort_by_key(|it| !it.blocks);
        let verdict = match (mismatches.iter().any(|it| it.blocks), awaited.is_empty()) {
            (true, _) => Verdict::NotReady,
            (false, false) => Verdict::TooEarly,
            (false, true) => Verdict::Ready,
        };
        let saved = fleets.karpenter.spent - fleets.joiner.spent;
        let saving = (fleets.karpenter.spent > 0.0 && hours > 0.0).then(|| Saving {
            percent: rounded(100.0 * saved / fleets.karpenter.spent),
            hourly: rounded(saved / hours),
            monthly: rounded(saved / hours * HOURS_A_MONTH),
        });
        let mismatches = mismatches.into_iter().map(advice::of_mismatch).collect();
        let gaps = gaps.into_iter().map(advice::of_gap).collect();
        Self {
            verdict,
            awaited,
            saving,
            version,
            cluster,
            since,
            until,
            blind_seconds,
            pools,
            mismatches,
            gaps,
            replacements,
            fleets,
        }
    }

    pub fn watched(&self) -> SignedDuration {
        watched(self.since, self.until, self.blind_seconds)
    }

    /// The verdict, and the rest of its sentence.
    pub fn headline(&self) -> (&'static str, String) {
        let blockers = self.mismatches.iter().filter(|it| it.it.blocks).count();
        let remarks = match (self.mismatches.len() - blockers, self.gaps.len()) {
            (0, 0) => String::new(),
            (warnings, 0) => format!(", with {}", count(warnings, "warning")),
            (0, gaps) => format!(", with {} not checked", count(gaps, "thing")),
            (warnings, gaps) => {
                format!(", with {} and {} not checked", count(warnings, "warning"), count(gaps, "thing"))
            }
        };
        match self.verdict {
            Verdict::Ready => ("Ready to swap", remarks),
            Verdict::NotReady if blockers == 1 => ("Not ready to swap", ": 1 mismatch to fix".into()),
            Verdict::NotReady => ("Not ready to swap", format!(": {blockers} mismatches to fix")),
            Verdict::TooEarly => ("Too early to say", ": nothing blocks a swap so far".into()),
        }
    }

    pub fn scope(&self) -> String {
        let sum = |of: fn(&Coverage) -> usize| self.pools.iter().map(of).fold(0, usize::saturating_add);
        let launches = sum(|it| it.launches_compared);
        format!(
            "Joiner {} watched {} for {}, until {:.0}. It compared {} and {launches} {}, and passed {}.",
            self.version,
            if self.cluster.is_empty() { "the cluster" } else { &self.cluster },
            age(self.watched()),
            self.until,
            count(sum(|it| it.nodes_compared), "node"),
            if launches == 1 { "launch" } else { "launches" },
            count(sum(|it| it.dry_runs_passed), "dry run"),
        )
    }

    pub fn saving_in_words(&self) -> String {
        let Some(Saving { percent, hourly, .. }) = self.saving else { return "No node has cost anything yet.".into() };
        let (how, month) = (if percent < 0.0 { "more" } else { "less" }, monthly(hourly));
        format!("Joiner's fleet would have cost {:.1}% {how}, which at this rate is {month} a month.", percent.abs())
    }

    /// The name, the nodes and the hourly bill now, the mean monthly bill and the evictions.
    pub fn fleet_rows(&self) -> [[String; 5]; 2] {
        let hours = (self.watched().as_secs_f64() / 3600.0).max(f64::MIN_POSITIVE);
        let row = |name: &str, it: &Tally| {
            [name.into(), it.nodes.to_string(), hourly(it.hourly), monthly(it.spent / hours), it.evictions.to_string()]
        };
        [row("Karpenter", &self.fleets.karpenter), row("Joiner (a model)", &self.fleets.joiner)]
    }

    pub fn caveats(&self) -> Vec<&'static str> {
        let always = [
            "Joiner's figures come from a model: its own decisions for the same pods, as if it had taken over when the \
             watch began and every launch and move had gone as planned.",
            "Both bills count instances, disks and addresses at the same prices, and leave commitments out.",
        ];
        let spot = "The model gets the cheapest spot offering and loses no node to EC2, so for spot it is a best case. \
                    Karpenter's evictions include those of interruptions.";
        let has_spot = self.fleets.joiner.spot_nodes > 0 || self.fleets.karpenter.spot_nodes > 0;
        always.into_iter().chain(has_spot.then_some(spot)).collect()
    }

    pub fn swap_in_words(&self) -> String {
        if self.replacements.is_empty() {
            return "A swap now would replace no node.".into();
        }
        let by_reason = self.replacements.iter().map(|it| &it.reason).counts().into_iter().sorted();
        format!(
            "After a swap now, {} of {} would go, as fast as the budgets allow: {}.",
            self.replacements.len(),
            count(self.fleets.karpenter.nodes.max(self.replacements.len()), "node"),
            by_reason.map(|(reason, nodes)| format!("{nodes} {reason}")).join(", "),
        )
    }
}

pub fn why(it: &Replacement) -> String {
    let known = if it.already_drifted { " (Karpenter has marked it too)" } else { "" };
    format!("{}{}{known}", it.reason, it.message.iter().map(|message| format!(": {message}")).join(""))
}

fn watched(since: Timestamp, until: Timestamp, blind_seconds: u32) -> SignedDuration {
    until.duration_since(since) - SignedDuration::from_secs(blind_seconds.into())
}

fn is_unproven(pool: &Coverage) -> bool {
    pool.nodes_compared == 0 || pool.launches_compared == 0
}

fn awaited(findings: &Findings, min_watch: Duration) -> Vec<String> {
    let mut all = Vec::new();
    let (watched, wanted) = (watched(findings.since, findings.until, findings.blind_seconds), min_watch.try_into());
    let wanted = wanted.unwrap_or(SignedDuration::MAX);
    if watched < wanted {
        all.push(format!("The shadow has watched for {} of the {} that --min-watch asks.", age(watched), age(wanted)));
    }
    let unproven = findings.pools.iter().filter(|pool| pool.nodes > 0 && is_unproven(pool));
    let unproven = unproven.map(|pool| &pool.name).collect_vec();
    if !unproven.is_empty() {
        all.push(format!(
            "No launch has been compared for NodePool {}. Wait for Karpenter to launch a node, or scale something up.",
            few(&unproven)
        ));
    } else if findings.pools.iter().all(is_unproven) {
        all.push("Karpenter has launched no node yet.".into());
    }
    if findings.gaps.iter().any(|gap| matches!(gap.kind, GapKind::Cluster | GapKind::Selection)) {
        all.push("The shadow cannot read all that it needs at the moment.".into());
    }
    all
}
