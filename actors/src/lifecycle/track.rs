//! What the actor remembers about one claim.

use std::mem::discriminant;
use std::time::Duration;

use joiner_api::Resources;
use joiner_api::labels::annotations::PRE_BOOT_ID;
use joiner_cloud::RebootError;
use joiner_cluster::ApiError;
use joiner_planner::backoff::Backoff;
use joiner_planner::history::Change;
use joiner_planner::lifecycle::{Facts, Fate, RebootAnswer, Step};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::hints::Gate;
use super::outcomes::ASK_EVERY;
use crate::writes::Failure;

/// How long the replica that tainted an interrupted Node has to delete the claim. Only it knows the kind of notice.
const READER_TAKES: Duration = Duration::from_secs(25);

pub struct Track {
    pub uid: SmolStr,
    pub facts: Facts,
    pub first_seen: Instant,
    /// A step is under way.
    pub is_busy: bool,
    /// Its ticket is being written, or its launch sent or looked up. It takes no step meanwhile.
    pub is_launching: bool,
    /// What its launch may take of the pool's limits, from admission on.
    pub charge: Option<Resources>,
    pub launch_failures: u32,
    pub launch_at: Instant,
    /// The last time at which its launch may have been sent without an answer.
    pub in_doubt_since: Instant,
    /// What became of it has been weighed, or left to the review of deliveries.
    pub is_judged: bool,
    /// When the cloud is next asked whether its starting instance lives.
    pub ask_at: Instant,
    /// What the history was last told of it.
    pub chronicled: Option<Change>,
    pub gate: Gate,
    pub name_at: Instant,
    warning_seen: Option<Instant>,
    last: Option<Box<Attempt>>,
}

struct Attempt {
    step: Step,
    failed: bool,
    repeats: u32,
    again_at: Instant,
}

impl Track {
    pub fn new(uid: &str) -> Self {
        let now = Instant::now();
        Self {
            uid: uid.into(),
            facts: Facts::default(),
            first_seen: now,
            chronicled: None,
            is_busy: false,
            is_launching: false,
            charge: None,
            launch_failures: 0,
            launch_at: now,
            in_doubt_since: now,
            is_judged: false,
            ask_at: now + ASK_EVERY,
            gate: Gate::Unseen,
            name_at: now,
            warning_seen: None,
            last: None,
        }
    }

    pub fn has_waited_for_reader(&mut self) -> bool {
        self.warning_seen.get_or_insert_with(Instant::now).elapsed() >= READER_TAKES
    }

    /// A new step goes at once. One that failed, polls the cloud, or had no effect waits its turn.
    pub fn may_take(&self, step: &Step) -> bool {
        !self.is_busy && self.repeated_by(step).is_none_or(|last| Instant::now() >= last.again_at)
    }

    /// Answers with the time at which the same step may be taken again.
    pub fn finish(&mut self, step: Step, outcome: &Result<Option<Fate>, Failure>) -> Instant {
        let repeats = self.repeated_by(&step).map_or(0, |last| last.repeats + 1);
        let wait = match (outcome, &step) {
            (Ok(_), Step::Terminate) => {
                Backoff::new(Duration::from_millis(500), Duration::from_secs(5)).doubled(repeats)
            }
            (Ok(_), Step::Probe) => Duration::from_secs(10),
            (Err(failure), _) if failure.is_routine() => {
                Backoff::new(Duration::from_millis(50), Duration::from_secs(2)).doubled(repeats)
            }
            _ => Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).doubled(repeats),
        };
        if let Ok(Some(fate)) = outcome {
            self.facts.fate = *fate;
        }
        if let Step::Amend(amendment) = &step {
            self.facts.drained_for_reboot |= amendment.annotations.contains_key(PRE_BOOT_ID);
        }
        if let Step::Reboot { requested } = step {
            self.facts.reboot = match outcome {
                Ok(_) => Some(RebootAnswer::Accepted),
                Err(Failure::Reboot(RebootError::Refused(error))) => Some(RebootAnswer::Refused(error.to_string())),
                Err(Failure::Reboot(RebootError::Failed(error))) => {
                    Some(RebootAnswer::Failed { error: error.to_string(), tries: repeats + 1 })
                }
                Err(_) => None,
            }
            .map(|answer| (requested, answer));
        }
        if matches!(step, Step::Amend(_) | Step::Register(_)) {
            match outcome {
                Ok(_) => self.facts.refusal = None,
                Err(Failure::Api(refusal @ ApiError::Refused { code, .. })) if *code != 429 => {
                    self.facts.refusal = Some(refusal.to_string());
                }
                Err(_) => {}
            }
        }
        let again_at = Instant::now() + wait;
        self.is_busy = false;
        self.last = Some(Box::new(Attempt { step, failed: outcome.is_err(), repeats, again_at }));
        again_at
    }

    fn repeated_by(&self, step: &Step) -> Option<&Attempt> {
        let is_retry = |last: &Attempt| last.failed && discriminant(&last.step) == discriminant(step);
        self.last.as_deref().filter(|last| is_retry(last) || last.step == *step)
    }
}
