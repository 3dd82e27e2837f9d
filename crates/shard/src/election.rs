//! One replica's part in the election, as a pure step.
//!
//! Each tick looks at the view and starts the requests that it calls for, at most one a Lease. What a write achieved is
//! learned from the view too, so a lost reply is no different from another replica's write.

mod duties;
mod membership;
mod pools;
mod renewal;
mod requests;
mod tenures;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use self::membership::Membership;
use self::pools::Balance;
pub use self::renewal::PERMIT_LASTS;
pub use self::requests::{Reply, Request, Verb};
use crate::lease::{Epoch, Identity, Lease, Subject};
use crate::standing::{Permit, Standing};
use crate::view::{Source, View};

pub const TICK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Observation {
    /// Only a tick decides, so that a burst of news costs one decision. Send one every [`TICK_EVERY`], and soon after
    /// any other observation.
    Tick(Health),
    /// All the Leases at `version`, no older than `asked`.
    Listed {
        leases: Vec<Lease>,
        version: u64,
        asked: Instant,
    },
    Watched {
        lease: Lease,
        deleted: bool,
    },
    /// `sent` is no later than the request left the replica.
    Answered {
        request: Box<Request>,
        sent: Instant,
        reply: Reply,
    },
    /// Every pool that needs an owner, with its [load](crate::assignment::loads).
    Pools(BTreeMap<SmolStr, u64>),
    /// The process wants to stop.
    Leave,
}

/// How the rest of the replica is doing.
#[derive(Debug, Clone, Copy)]
pub struct Health {
    /// It has all that it needs to own pools.
    pub ready: bool,
    /// No watch of the cluster is broken.
    pub synced: bool,
    /// The name of a thread that hangs.
    pub hung: Option<&'static str>,
    /// It has facts that its member Lease does not tell yet.
    pub has_news: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Each must be answered, once.
    Request(Box<Request>),
    /// Start a tenure.
    Begin(Subject, Epoch),
    /// End a tenure at once, with its writes under way.
    End(Subject),
    /// All that another member now has to tell.
    Heard {
        from: Identity,
        facts: Option<SmolStr>,
    },
    /// The number of members has changed to this.
    Members(usize),
    Joined(Identity),
    Resigned(Identity),
    /// The membership was lost. Whatever stopped the renewals has held up the watches too: list the cluster again.
    Lapsed(Identity),
    /// It resigns because this thread hangs. List the cluster again.
    Hung(&'static str),
    Revoked(Identity),
    /// After [`Observation::Leave`], nothing is left to hand over.
    Stop,
}

pub struct Election {
    /// The replica's name. `None` when there is no election.
    name: Option<SmolStr>,
    standing: Standing,
    membership: Membership,
    balance: Balance,
    loads: BTreeMap<SmolStr, u64>,
    /// The Leases with a request under way.
    busy: BTreeSet<Subject>,
    /// Holders that the API server itself has shown to be members no longer.
    revoked: BTreeSet<Identity>,
    /// The tenures that are finishing their last writes before the replica resigns.
    retiring: BTreeSet<Subject>,
    /// The epoch in which each pool was last given up.
    spent: BTreeMap<Subject, Epoch>,
    leaving: bool,
    /// The time of the step under way, and what it has decided.
    now: Instant,
    actions: Vec<Action>,
}

impl Election {
    /// A replica without a `name` owns everything and uses no Lease. `seed` must differ for each process.
    pub fn new(name: Option<SmolStr>, seed: u64, now: Instant) -> Self {
        let (standing, balance, loads, busy, revoked, retiring, spent, leaving, actions) = Default::default();
        let membership = Membership::new(seed);
        Self { name, standing, membership, balance, loads, busy, revoked, retiring, spent, leaving, now, actions }
    }

    /// Show it to the replica's actors after each step, before its actions are carried out.
    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Whether the pool was among the last [`Observation::Pools`].
    pub fn knows(&self, pool: &str) -> bool {
        self.loads.contains_key(pool)
    }

    /// `now` is read from a monotonic clock. The actions are in order.
    pub fn step(&mut self, observation: Observation, now: Instant) -> Vec<Action> {
        self.now = now;
        match observation {
            Observation::Tick(health) if self.name.is_none() => self.tick_alone(health),
            Observation::Tick(health) => self.tick(health),
            Observation::Listed { leases, version, asked } => {
                self.standing.view.relist(&leases, version);
                leases.iter().for_each(|lease| self.learn(View::note, lease, Source::Read { sent: asked }));
            }
            Observation::Watched { lease, deleted } => {
                self.standing.view.cursor = lease.version;
                match deleted {
                    true => self.standing.view.forget(&lease.subject, lease.version),
                    false => self.learn(View::note, &lease, Source::Watch),
                }
            }
            Observation::Answered { request, sent, reply } => self.answered(*request, sent, reply),
            Observation::Pools(loads) => self.loads = loads,
            Observation::Leave => self.leaving = true,
        }
        // News of the duties' next holder renews the leave to act, so what was lost to it cannot wait for a tick.
        if let Some(me) = self.membership.identity() {
            self.end_lost_tenures(&me);
        }
        std::mem::take(&mut self.actions)
    }

    fn tick(&mut self, health: Health) {
        if !self.view().listed {
            return self.stop_if_leaving();
        }
        let Some(me) = self.keep_membership(health) else { return };
        let resigning = self.membership.is_resigning();
        // Nothing is renewed from here on, or the last writes would always name a version that is past.
        if resigning && self.wind_down_all() {
            return self.resign(&me);
        }
        self.renew(&me, health.has_news);
        self.revoke_silent_members(&me);
        self.mind_duties(&me);
        if !resigning && self.may_act() {
            self.begin(self.own_subject(), 0);
            self.mind_pools(&me);
        }
    }

    /// Without an election every pool is this replica's, and its epoch never changes.
    fn tick_alone(&mut self, health: Health) {
        if self.leaving {
            if self.wind_down_all() {
                self.stop_if_leaving();
            }
        } else if health.ready {
            self.standing.permit = Permit::Always;
            let pools = self.loads.keys().cloned().map(Subject::Pool);
            let wanted: BTreeSet<_> = pools.chain([Subject::Duties, self.own_subject()]).collect();
            self.end_unless(|subject, _| wanted.contains(subject));
            wanted.into_iter().for_each(|subject| self.begin(subject, 0));
        }
    }

    fn learn(&mut self, note: fn(&mut View, &Lease, Source, Instant) -> bool, lease: &Lease, source: Source) {
        let is_news = note(&mut self.standing.view, lease, source, self.now);
        let is_another = lease.holder != self.membership.latest && !lease.holder.is_nobody();
        if is_news && is_another && matches!(lease.subject, Subject::Member(_)) {
            self.actions.push(Action::Heard { from: lease.holder.clone(), facts: lease.facts.clone() });
        }
    }

    fn stop_if_leaving(&mut self) {
        self.actions.extend(self.leaving.then_some(Action::Stop));
    }

    fn view(&self) -> &View {
        &self.standing.view
    }

    fn may_act(&self) -> bool {
        self.standing.may_act(self.now)
    }

    fn own_subject(&self) -> Subject {
        Subject::Member(self.name.clone().unwrap_or_default())
    }

    /// The Lease, if it names this holder.
    fn held_by(&self, subject: &Subject, holder: &Identity) -> Option<Lease> {
        self.view().lease(subject).filter(|lease| lease.holder == *holder).cloned()
    }
}
