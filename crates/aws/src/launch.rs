//! Launches instances, once for each launch id. An attempt whose outcome is unknown is never reported as a refusal.

mod answer;
mod blueprint;
mod disks;
mod fleet;
pub(crate) mod interfaces;
mod misses;
mod strikes;
mod templates;

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::config::Config;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::error::SdkError;
use aws_sdk_ec2::operation::create_fleet::{CreateFleetError, CreateFleetOutput};
use aws_sdk_ec2::types::CreateFleetError as FleetError;
use backon::{BackoffBuilder, ExponentialBuilder};
use dashmap::DashMap;
use itertools::Itertools;
use joiner_cloud::{CloudError, LaunchError, LaunchRequest, Launched, LookupError, Refusal};
use smol_str::SmolStr;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::{self, Api, codes};
use crate::class::Network;
use crate::instances::Instances;
pub(crate) use fleet::Fleet;
use strikes::Strikes;
pub(crate) use templates::Templates;

const ACTION: &str = "CreateFleet";
/// Rides out brief throttling. After that the launch counts as refused, and its pool backs off.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(300)).with_jitter().with_max_times(3);
/// How long the instances of an earlier call get to show up under their tag.
const TAGS_SETTLE: Duration = Duration::from_secs(60);
const UNANSWERED_KEPT: Duration = Duration::from_mins(30);
/// Address counts only steer the choice of subnet, so a launch does not wait long for them.
const COUNTS_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) struct Launcher {
    api: Arc<Api>,
    instances: Arc<Instances>,
    network: Arc<Network>,
    templates: Arc<Templates>,
    strikes: Strikes,
    /// By launch id. Sending exactly the same request again makes EC2 repeat its answer.
    unanswered: DashMap<SmolStr, Unanswered>,
    /// By pool. Each has one place in the queue for CreateFleet, so a busy pool cannot crowd out the others.
    turns: DashMap<SmolStr, Arc<Mutex<()>>>,
}

#[derive(Clone)]
struct Unanswered {
    fleet: Arc<Fleet>,
    since: Instant,
    /// When EC2 first showed that another request had used the id. From then on only the tag tells what was launched.
    known_sent: Option<Instant>,
}

struct Failure {
    error: CloudError,
    may_have_launched: bool,
}

impl Launcher {
    pub fn new(api: Arc<Api>, instances: Arc<Instances>, network: Arc<Network>, templates: Arc<Templates>) -> Self {
        Self {
            api,
            instances,
            network,
            templates,
            strikes: Strikes::default(),
            unanswered: DashMap::new(),
            turns: DashMap::new(),
        }
    }

    pub async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        self.unanswered.retain(|_, launch| launch.since.elapsed() < UNANSWERED_KEPT);
        self.turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let earlier = self.unanswered.get(&request.id).map(|launch| launch.clone());
        let outcome = match earlier {
            Some(Unanswered { known_sent: Some(since), .. }) => self.find_earlier(request, since).await,
            Some(Unanswered { fleet, .. }) => self.send(request, &fleet, true).await,
            None => self.send(request, &*self.plan(request).await?, false).await,
        };
        if !matches!(outcome, Err(LaunchError::Unacknowledged { .. })) {
            // Otherwise a caller that asks once more would start the wait for the tags anew.
            self.unanswered.remove_if(&request.id, |_, launch| launch.known_sent.is_none());
        }
        outcome
    }

    async fn plan(&self, request: &LaunchRequest) -> Result<Arc<Fleet>, LaunchError> {
        let subnets = request.class.status.as_ref().map_or(&[][..], |status| &status.subnets);
        if !subnets.iter().map(|subnet| &subnet.zone).all_unique() {
            tokio::time::timeout(COUNTS_DEADLINE, self.network.subnets(&request.class.spec)).await.ok();
        }
        let subnets = self.network.addresses.roomiest_first(subnets);
        let fleet = Arc::new(Fleet::plan(request, &subnets, &self.templates).await.map_err(unprepared)?);
        let launch = Unanswered { fleet: fleet.clone(), since: Instant::now(), known_sent: None };
        self.unanswered.insert(request.id.clone(), launch);
        Ok(fleet)
    }

    async fn send(&self, request: &LaunchRequest, fleet: &Fleet, is_replay: bool) -> Result<Launched, LaunchError> {
        let (addresses, sent) = (&self.network.addresses, Instant::now());
        let demands =
            fleet.choices.iter().map(|choice| (choice.subnet.id.clone(), choice.pods * i64::from(fleet.count)));
        let _held = addresses.hold(demands);
        let (output, lost) = match self.create_fleet(fleet).await {
            Ok(answered) => answered,
            Err(Failure { error, .. }) if error.code == codes::TOKEN_REUSED => return self.turn_to_tags(request).await,
            // A throttled replay leaves the first call as much in doubt as it was.
            Err(Failure { error, may_have_launched })
                if may_have_launched || (is_replay && codes::is_transient(&error.code)) =>
            {
                return Err(unacknowledged(error));
            }
            // Said of the whole call, a shortage is one of every offering in it.
            Err(Failure { error, .. }) if codes::is_shortage(&error.code) || error.code == codes::NO_SPOT_ROLE => {
                let error = FleetError::builder().error_code(error.code).error_message(error.message).build();
                (CreateFleetOutput::builder().errors(error).build(), None)
            }
            Err(Failure { error, .. }) => return Err(rejected(error)),
        };
        if output.errors().iter().filter_map(|error| error.error_code()).any(codes::is_missing_template) {
            self.templates.forget(&fleet.blueprints());
        }
        let launched =
            answer::Call { fleet, class: &request.class, sent, addresses, strikes: &self.strikes }.read(&output);
        match (&launched.refusal, lost) {
            _ if launched.instances.len() >= request.count as usize => Ok(launched),
            // Too few instances and no error is how a token that was used before may be answered.
            (None, _) => self.turn_to_tags(request).await,
            (Some(_), Some(error)) if !is_replay => Err(unacknowledged(error)),
            (Some(_), _) => Ok(launched),
        }
    }

    /// Retries here rather than in the SDK, which reports only its last attempt and skips the request limits. Beside
    /// the answer is the failure of an earlier attempt that may have launched something.
    async fn create_fleet(&self, fleet: &Fleet) -> Result<(CreateFleetOutput, Option<CloudError>), Failure> {
        let (mut pauses, mut lost) = (RETRIES.build().enumerate(), None);
        loop {
            if let Err(error) = self.templates.ensure(&fleet.blueprints()).await {
                return Err(Failure { error, may_have_launched: lost.is_some() });
            }
            let Failure { error, may_have_launched } = match self.attempt(fleet).await {
                Ok(output) => return Ok((output, lost)),
                Err(failure) => failure,
            };
            lost = lost.or(may_have_launched.then(|| error.clone()));
            let template_missing = codes::is_missing_template(&error.code);
            if template_missing {
                self.templates.forget(&fleet.blueprints());
            }
            match pauses.next().filter(|_| template_missing || codes::is_transient(&error.code)) {
                None => return Err(Failure { error, may_have_launched: lost.is_some() }),
                Some((0, _)) if template_missing => {}
                Some((_, pause)) => tokio::time::sleep(pause).await,
            }
        }
    }

    async fn attempt(&self, fleet: &Fleet) -> Result<CreateFleetOutput, Failure> {
        let turn = self.turns.entry(fleet.pool.clone()).or_default().clone();
        let place = turn.lock().await;
        self.api.limits.wait(ACTION).await;
        drop(place);

        let once = Config::builder().retry_config(RetryConfig::disabled());
        let started = std::time::Instant::now();
        let outcome = Box::pin(fleet.request(self.api.ec2()).customize().config_override(once).send()).await;
        let may_have_launched = outcome.as_ref().is_err_and(|error| !is_refusal(error));
        let outcome = api::record(ACTION, started, outcome);
        outcome.map_err(|error| Failure { error, may_have_launched })
    }

    async fn turn_to_tags(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        let now = Instant::now();
        self.unanswered.alter(&request.id, |_, launch| Unanswered { known_sent: Some(now), ..launch });
        self.find_earlier(request, now).await
    }

    /// Instances are dealt to claims by position, so a list that may still grow is no answer.
    async fn find_earlier(&self, request: &LaunchRequest, since: Instant) -> Result<Launched, LaunchError> {
        let instances = self.instances.launched_by(&request.id).await.map_err(unacknowledged)?;
        if instances.len() >= request.count as usize {
            return Ok(Launched { instances, ..Launched::default() });
        }
        let message = format!(
            "launch {} may have been sent before, and EC2 shows {} of {} instances",
            request.id,
            instances.len(),
            request.count
        );
        if since.elapsed() < TAGS_SETTLE {
            return Err(unacknowledged(CloudError { action: ACTION, code: codes::TOKEN_REUSED.into(), message }));
        }
        let refusal = Some(Refusal::Failed { reason: "LaunchFailed", message });
        Ok(Launched { instances, refusal, ..Launched::default() })
    }
}

/// Whether the failure proves that the attempt launched nothing.
fn is_refusal(error: &SdkError<CreateFleetError>) -> bool {
    match error {
        SdkError::ConstructionFailure(_) => true,
        SdkError::ServiceError(failure) => failure.err().meta().code().is_some_and(|code| {
            let at_fault = failure.raw().status().is_client_error() && code != "RequestTimeout";
            at_fault || codes::is_throttle(code) || codes::is_shortage(code)
        }),
        _ => false,
    }
}

fn rejected(error: CloudError) -> LaunchError {
    LaunchError::Rejected { reason: codes::launch_reason(&error.to_string()), error }
}

fn unacknowledged(error: CloudError) -> LaunchError {
    LaunchError::Unacknowledged { reason: codes::launch_reason(&error.to_string()), error }
}

fn unprepared(error: LookupError) -> LaunchError {
    match error {
        LookupError::Invalid { reason, message } => {
            LaunchError::Rejected { reason, error: CloudError { action: "Launch", code: reason.into(), message } }
        }
        LookupError::Unavailable(error) => rejected(error),
    }
}
