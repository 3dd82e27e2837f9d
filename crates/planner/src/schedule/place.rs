//! The one step by which provisioning, consolidation and drift all choose a plan.
//!
//! kube-scheduler does not follow a plan, and the tightest packing leaves it no room to differ. So the pods are solved
//! at rising levels of slack, each is rehearsed, and the one with the least expected cost is taken: the bill, and for
//! each pod that is stranded a second purchase and the wait for it.

use super::pack::Style;
use super::problem::Problem;
use super::rehearsal::{self, Rehearsal};
use super::solve::{Layout, Slack, Solver, has_host_group};

/// In dollars, for each second that a pod waits.
const WAIT_PRICE: f64 = 0.001;
/// About how long a second launch takes, in seconds.
const SECOND_LAUNCH: f64 = 45.0;
/// The hours of a bill that are weighed against waiting. By then consolidation has had its turn.
const BILLED_HOURS: f64 = 1.0;
/// No slack costs less than this share of the bill, so a smaller risk is simply run.
const LEAST_PREMIUM: f64 = 0.01;

/// With more waiting pods than this, the gaps on their many nodes hold the few that no hint does.
pub(super) const GAPS_ENOUGH: usize = 2000;

const FOR_WAITING: [Style; 5] = [Style::Bundled(1), Style::Bundled(2), Style::Bundled(3), Style::Even, Style::Dealt];

/// The scheduler prefers the emptiest node, so a larger one draws pods away from where their followers would not fit.
const FOR_MOVING: [(Layout, i64); 7] = [
    (Layout::Whole, 0),
    (Layout::Packed, 0),
    (Layout::Apart, 0),
    (Layout::Whole, 1),
    (Layout::Apart, 1),
    (Layout::Whole, 3),
    (Layout::Apart, 3),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pods {
    Waiting,
    /// They run, and are to be evicted. A plan whose bill reaches the ceiling is of no use.
    Moving {
        ceiling: f64,
    },
}

/// What a move may do to pods that run. No price makes up for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Harm {
    None,
    /// Pods that must share a host have several new nodes to choose from, which is a risk whatever a rehearsal shows.
    Scattered,
    /// A pod waits for a further node.
    Stranded,
    /// A pod cannot follow those that it must run beside, and no further node would help.
    Parted,
}

pub(crate) struct Placed<'w> {
    pub solver: Solver<'w>,
    /// The entries that have no place.
    pub left: Vec<usize>,
    pub harm: Harm,
    /// An entry that a rehearsal left without room.
    pub stranded: Option<usize>,
    /// In dollars, as is `risk`.
    bill: f64,
    risk: f64,
}

/// `start` has placed nothing yet. The answer leaves out only the pods that the tightest plan does.
pub(crate) fn place<'w>(start: &Solver<'w>, entries: &[usize], pods: Pods) -> Placed<'w> {
    let mut best = Placed::new(start, entries, start.slack);
    let (is_moving, ceiling) = match pods {
        Pods::Waiting => (false, f64::INFINITY),
        Pods::Moving { ceiling } => (true, ceiling * BILLED_HOURS),
    };
    let has_gaps = entries.len() > GAPS_ENOUGH && !start.problem.inputs.cluster.unhinted;
    let is_moot = match is_moving {
        true => !best.left.is_empty() || best.bill >= ceiling,
        false => best.solver.new_nodes.is_empty() || has_gaps,
    };
    if is_moot {
        return best;
    }
    let is_delicate = is_moving && has_host_group(start.problem, entries);
    best.rehearse(start, is_moving, is_delicate);
    let (left, choice) = (best.left.clone(), best.choice());
    for slack in ladder(is_moving, is_delicate || best.harm == Harm::Parted) {
        if best.harm == Harm::None && best.risk <= LEAST_PREMIUM * best.bill {
            break;
        }
        let mut other = Placed::new(start, entries, slack);
        let may_win = other.bill < ceiling && (best.harm > Harm::None || other.bill < best.cost());
        if may_win && (is_moving || other.solver.is_styled) && other.left == left && other.choice() >= choice {
            other.rehearse(start, is_moving, is_delicate);
            if (other.harm, other.cost()) < (best.harm, best.cost()) {
                best = other;
            }
        }
    }
    best
}

fn ladder(is_moving: bool, may_part: bool) -> Vec<Slack> {
    if !is_moving {
        return FOR_WAITING.map(|style| Slack { style, ..Slack::default() }).into();
    }
    let rungs = FOR_MOVING.into_iter().filter(|&(layout, _)| may_part || layout == Layout::Packed);
    let slack = |(layout, spare)| {
        let styles = if layout == Layout::Packed { &[Style::Tight, Style::Even][..] } else { &[Style::Tight] };
        styles.iter().map(move |&style| Slack { style, buys_for_all: true, layout, spare })
    };
    rungs.flat_map(slack).collect()
}

impl<'w> Placed<'w> {
    fn new(start: &Solver<'w>, entries: &[usize], slack: Slack) -> Self {
        let mut solver = start.clone();
        solver.slack = slack;
        let mut left = solver.solve(entries.to_vec());
        left.sort_unstable();
        let listed: f64 = solver.new_nodes.iter().map(|node| node.purchase.price).sum();
        let bill = (listed - solver.covered_since(&start.state.usage).bought) * BILLED_HOURS;
        Self { solver, left, harm: Harm::None, stranded: None, bill, risk: 0.0 }
    }

    fn cost(&self) -> f64 {
        self.bill + self.risk
    }

    /// The least that any launch leaves to the cloud. Slack must not take from it.
    fn choice(&self) -> (u32, u32) {
        let each = self.solver.new_nodes.iter().map(|node| &node.flexibility);
        each.map(|own| (own.min_values.iter().sum(), own.spot_types)).min().unwrap_or_default()
    }

    fn rehearse(&mut self, start: &Solver, is_moving: bool, is_delicate: bool) {
        let Rehearsal { runs, parted } = match is_moving {
            true => rehearsal::of_move(&start.state, &self.solver),
            false => rehearsal::of_launch(&start.state, &self.solver),
        };
        let bought_for = self.solver.new_nodes.iter().flat_map(|node| &node.entries);
        let whole = size(start.problem, bought_for);
        let risk = |stranded: &Vec<usize>| {
            let part = size(start.problem, stranded.iter());
            let share = (part[0] / whole[0].max(1.0)).max(part[1] / whole[1].max(1.0)).min(1.0);
            share * self.bill + stranded.len() as f64 * WAIT_PRICE * SECOND_LAUNCH
        };
        self.risk = runs.iter().map(risk).sum::<f64>() / runs.len().max(1) as f64;
        self.stranded = parted.or(runs.iter().flatten().next().copied());
        self.harm = match (parted, self.stranded) {
            (Some(_), _) => Harm::Parted,
            (_, Some(_)) if is_moving => Harm::Stranded,
            _ if is_delicate && self.solver.new_nodes.len() > 1 => Harm::Scattered,
            _ => Harm::None,
        };
    }
}

/// In CPU and memory.
fn size<'e>(problem: &Problem, entries: impl Iterator<Item = &'e usize> + Clone) -> [f64; 2] {
    [0, 1].map(|axis| entries.clone().map(|&entry| problem.class_of(entry).need[axis] as f64).sum())
}
