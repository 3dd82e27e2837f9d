//! The rolls of a cluster, as data. Its fields are the JSON's. Pools that share their edits make one roll.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use joiner_planner::disruption::budget::{self, Closure, Standing, wave};
use joiner_planner::disruption::{self, Hindrance, Reason, roll};
use joiner_planner::model::{self, Pool, Stuck};
use serde::Serialize;

use crate::explain::{closure_remedy, remedies, who_decides};
use crate::view::View;

/// A roll that has ended is shown for this long.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(24);
/// What a wave takes beside the boot of its replacements: checks, the drain and the start of the successors.
const DRAIN: SignedDuration = SignedDuration::from_mins(1);

#[derive(Serialize)]
pub struct Rollouts {
    pub rolls: Vec<Roll>,
    pub warnings: Vec<String>,
}

/// A roll has the first state of any of its pools.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Halted,
    Rolling,
    Paused,
    /// Until somebody changes something.
    Blocked,
    /// For a schedule, or for other pools.
    Waiting,
    Done,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Roll {
    pub state: State,
    pub causes: Vec<String>,
    pub started: Timestamp,
    pub done: usize,
    pub left: usize,
    /// An estimate. There is none while it takes a person to let the roll end.
    pub ends: Option<Timestamp>,
    pub seconds_left: Option<i64>,
    pub pools: Vec<PoolRoll>,
    pub blockers: Vec<Blocker>,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct PoolRoll {
    pub name: String,
    pub state: State,
    pub done: usize,
    pub left: usize,
    pub leaving: usize,
}

#[derive(Serialize)]
pub struct Blocker {
    pub why: String,
    pub nodes: Vec<String>,
}

impl Rollouts {
    /// Of all pools, if `only` names none.
    pub fn new(view: &View, only: &[String]) -> Self {
        let pools =
            view.cluster.pools.values().filter(|pool| only.is_empty() || only.iter().any(|it| *it == pool.name));
        let mut groups: Vec<(BTreeSet<String>, Vec<Member>)> = Vec::new();
        for pool in pools.filter(|pool| view.rules.planner.manages(pool)) {
            // The controller's own record may be a moment behind, or missing.
            let record = roll::review(&view.cluster, &view.catalog, pool, view.now);
            if record.left == 0 && (record.done == 0 || view.now.duration_since(record.moved) > REMEMBERED) {
                continue;
            }
            let (mut edits, mut members) = (record.edits.clone(), vec![Member::new(view, pool, record)]);
            for (theirs, others) in groups.extract_if(.., |(theirs, _)| !theirs.is_disjoint(&edits)).collect_vec() {
                edits.extend(theirs);
                members.extend(others);
            }
            groups.push((edits, members));
        }
        let rolls = groups.into_iter().map(|(edits, members)| Roll::new(view, edits, members));
        let warnings = view.warnings.iter().cloned().chain(who_decides(view)).map(|it| it.to_string());
        Self { rolls: rolls.sorted_by_key(|roll| roll.state).collect(), warnings: warnings.collect() }
    }

    pub fn left(&self) -> usize {
        self.rolls.iter().map(|roll| roll.left).sum()
    }
}

struct Member<'a> {
    pool: &'a Pool,
    record: model::Roll,
    standing: Standing,
    leaving: usize,
    /// Some node is under way and not stuck, or nothing keeps one.
    moves: bool,
    /// Some node is kept by something that does not pass by itself.
    is_held: bool,
    /// Each with a node.
    waits: Vec<(String, String)>,
    advice: Vec<String>,
}

impl<'a> Member<'a> {
    fn new(view: &View, pool: &'a Pool, record: model::Roll) -> Self {
        let cluster = &view.cluster;
        let standing = budget::standing(cluster, pool, Reason::Drifted, view.now);
        let drifted =
            cluster.claims_in(&pool.name).filter(|claim| claim.is(conditions::DRIFTED) && !claim.is_vacated());
        let (leaving, staying): (Vec<_>, Vec<_>) =
            drifted.partition(|it| it.is_deleting() || it.leaving_by().is_some());
        let is_stuck = |name: &str| record.probations.get(name).is_some_and(|it| it.stuck.is_some());
        let (mut waits, mut advice) = (Vec::new(), Vec::new());
        let mut moves = leaving.iter().map(|claim| &claim.name).chain(record.probations.keys()).any(|it| !is_stuck(it));
        let mut is_held = false;
        for (name, probation) in &record.probations {
            let (node, claim) = (cluster.host_name(name), cluster.claims().get(name).filter(|it| !it.is_vacated()));
            let why = match (&probation.stuck, claim) {
                (Some(Stuck::Successor(pod)), _) => {
                    let closure = Closure::Successor { pod: pod.clone() };
                    advice.extend(closure_remedy(&pool.name, &closure).filter(|_| record.halt.is_none()));
                    closure.to_string()
                }
                (Some(Stuck::Draining), _) => {
                    advice.push(format!("See what holds the drain: joiner explain node {node}"));
                    "its drain is held".into()
                }
                (_, Some(claim)) => disruption::outlook(view.inputs(), claim).leaving.iter().join(""),
                (_, None) if probation.sound.is_some() => {
                    "it has gone, and its pods' successors must stay Ready".into()
                }
                (_, None) => "it has gone, and the successors of its pods are not Ready yet".into(),
            };
            is_held |= matches!(probation.stuck, Some(Stuck::Successor(_) | Stuck::Draining));
            waits.push((why, node.to_string()));
        }
        let prospects = disruption::prospects(view.inputs(), staying.iter().copied(), Reason::Drifted);
        for (claim, prospect) in staying.iter().zip(prospects) {
            let lasting = prospect.hindrances.iter().filter(|it| lasts(it)).cloned().collect_vec();
            moves |= prospect.hindrances.iter().all(|it| *it == Hindrance::OthersFirst);
            is_held |= !lasting.is_empty();
            advice.extend(remedies(view, claim, &lasting));
            let first = lasting.first().or(prospect.hindrances.last());
            waits.extend(first.map(|why| (why.to_string(), cluster.node_name(claim).to_string())));
        }
        advice.extend(record.halt.clone().and_then(|halt| closure_remedy(&pool.name, &Closure::Halted(halt))));
        Self { pool, record, standing, leaving: leaving.len(), moves, is_held, waits, advice }
    }

    fn state(&self) -> State {
        let has = |is: fn(&Closure) -> bool| self.standing.closures.iter().any(is);
        match () {
            () if self.record.left == 0 => State::Done,
            () if self.record.halt.is_some() || has(|it| matches!(it, Closure::Halted(_))) => State::Halted,
            () if has(|it| matches!(it, Closure::Paused(_))) => State::Paused,
            () if self.moves => State::Rolling,
            () if self.is_held => State::Blocked,
            () => State::Waiting,
        }
    }
}

/// Whether it takes a person to end it.
fn lasts(hindrance: &Hindrance) -> bool {
    use disruption::Blocker::{BadNodesFirst, OtherZone, Uninitialized};
    let passes = |it: &Closure| {
        matches!(
            it,
            Closure::Full { .. } | Closure::WaveFull { .. } | Closure::Canary { .. } | Closure::HourUsed { .. }
        )
    };
    match hindrance {
        Hindrance::Blocked(it) => {
            !it.is_passing() && !matches!(it, BadNodesFirst { .. } | OtherZone { .. } | Uninitialized)
        }
        Hindrance::Budget { closures, opens } => opens.is_none() && !closures.iter().all(passes),
        Hindrance::NoMove(stay) => {
            !matches!(stay, joiner_planner::relocate::Stay::AwaitsItsTurn | joiner_planner::relocate::Stay::Awaited)
        }
        Hindrance::NotYet { .. } | Hindrance::OthersFirst => false,
    }
}

impl Roll {
    fn new(view: &View, edits: BTreeSet<String>, mut members: Vec<Member>) -> Self {
        members.sort_by_key(|member| (member.state(), member.pool.name.clone()));
        let records = || members.iter().map(|member| &member.record);
        let (done, left) = (records().map(|it| it.done).sum(), records().map(|it| it.left).sum());
        let started = records().map(|record| record.started).min().unwrap_or(view.now);
        let mut blockers = BTreeMap::<_, Vec<_>>::new();
        members
            .iter()
            .flat_map(|member| member.waits.clone())
            .for_each(|(why, node)| blockers.entry(why).or_default().push(node));
        let is_stopped = members.iter().any(|it| it.state() == State::Halted || (it.is_held && !it.moves));
        let ends = (left > 0 && !is_stopped).then(|| end(view, &members, started, done, left));
        let pools = members.iter().map(|it| PoolRoll {
            name: it.pool.name.to_string(),
            state: it.state(),
            done: it.record.done,
            left: it.record.left,
            leaving: it.leaving,
        });
        Self {
            state: members.first().map_or(State::Done, Member::state),
            causes: edits.into_iter().collect(),
            started,
            done,
            left,
            ends,
            seconds_left: ends.map(|end| end.duration_since(view.now).as_secs()),
            pools: pools.collect(),
            blockers: blockers.into_iter().map(|(why, nodes)| Blocker { why, nodes }).collect(),
            advice: members.iter().flat_map(|member| member.advice.clone()).unique().collect(),
        }
    }
}

/// At the pace so far. Until there is one, a wave takes as long as the pools' nodes took to start, and a drain.
fn end(view: &View, members: &[Member], started: Timestamp, done: usize, left: usize) -> Timestamp {
    let moved = members.iter().map(|member| member.record.moved).max().unwrap_or(started);
    let claims = members.iter().flat_map(|member| view.cluster.claims_in(&member.pool.name));
    let boots = claims.filter_map(|it| Some(it.true_since(conditions::INITIALIZED)?.duration_since(it.created())));
    let boots = boots.sorted().collect_vec();
    let wave_time = boots.get(boots.len() / 2).copied().unwrap_or_default() + DRAIN;
    let of_pool = |it: &Member| it.record.left.div_ceil(it.standing.limit.max(1));
    let waves = members.iter().map(of_pool).fold(left.div_ceil(wave::size(&view.cluster, view.now)), usize::max);
    let paced = (done > 0).then(|| moved.duration_since(started).mul_f64(left as f64 / done as f64));
    let of_limit = |it: &Member| Some(it.record.left.saturating_sub(1) / it.pool.tuning.budget_nodes_per_hour?.max(1));
    let hours = SignedDuration::from_hours(members.iter().filter_map(of_limit).max().unwrap_or(0) as i64);
    let opens = members.iter().filter(|it| it.record.left > 0).filter_map(|member| member.standing.opens).max();
    let length = paced.unwrap_or(wave_time.mul_f64(waves as f64)).max(hours).max(DRAIN);
    let end = opens.unwrap_or(view.now).saturating_add(length).unwrap_or(Timestamp::MAX);
    Timestamp::from_second(end.as_second()).unwrap_or(end)
}
