//! One fleet request: tickets first, then the call, then an instance for each ordinal.

use std::sync::Arc;

use actix::Recipient;
use futures::future::join_all;
use joiner_api::conditions::ConditionState;
use joiner_api::hash::class_stamp;
use joiner_api::labels::{PLACEMENT_GROUP_PARTITION, annotations};
use joiner_api::{CapacityType, InstanceType};
use joiner_cloud::{Cloud, Instance, InstanceState, LaunchError, LaunchOption, LaunchRequest, Launched, Refusal};
use joiner_cluster::{ApiError, Event, Object, Tenure};
use joiner_planner::lifecycle::{Amendment, Batch, CLASS_STAMP, Cause, Choice, LaunchState, Machine};
use joiner_planner::model::{Claim, Ticket};
use serde_json::json;
use tracing::error;

use super::caps::have_room;
use crate::Stock;
use crate::facts::news;
use crate::messages::{Learnt, Unmatched};
use crate::writes::{Failure, amending};

pub struct Answer {
    /// For each claim, in order.
    pub states: Vec<LaunchState>,
    /// Why some have no instance, when the cloud is to blame and trying again may help.
    pub failure: Option<ConditionState>,
    /// The call may have launched instances that it did not tell of.
    pub is_unacknowledged: bool,
    /// Nothing was sent, because a launch of another pool wants the same room under a cap.
    pub gave_way: bool,
}

/// A launch whose outcome is not known.
pub struct Recovery {
    pub ticket: Ticket,
    pub claims: Vec<Arc<Claim>>,
    /// Set when the request may be sent again. Otherwise its instances are looked up.
    pub repeat: Option<Batch>,
}

impl Answer {
    fn all(claims: &[Arc<Claim>], state: LaunchState) -> Self {
        Self::of(vec![state; claims.len()])
    }

    fn of(states: Vec<LaunchState>) -> Self {
        Self { states, failure: None, is_unacknowledged: false, gave_way: false }
    }

    fn because(self, reason: &str, message: &str) -> Self {
        Self { failure: Some(ConditionState::unknown(reason, &message[..message.floor_char_boundary(300)])), ..self }
    }

    /// `otherwise` is what holds if this call launched nothing.
    fn of_error(claims: &[Arc<Claim>], error: &LaunchError, otherwise: LaunchState) -> Self {
        match error {
            LaunchError::Rejected { reason, error } => Self::all(claims, otherwise).because(reason, &error.to_string()),
            LaunchError::Unacknowledged { reason, error } => {
                let answer = Self { is_unacknowledged: true, ..Self::all(claims, LaunchState::Unknown) };
                answer.because(reason, &error.to_string())
            }
        }
    }
}

/// What a launch needs, apart from the actor.
#[derive(Clone)]
pub struct Launcher {
    pub tenure: Tenure,
    pub cloud: Arc<dyn Cloud>,
    pub stock: Stock,
    pub catalog: Recipient<Learnt>,
    pub sizes: Recipient<Unmatched>,
}

impl Launcher {
    pub async fn launch(self, batch: Batch) -> Answer {
        let (tenure, claims) = (&self.tenure, &batch.claims);
        let first = Ticket {
            id: format!("joiner-{}", tenure.kube().dice().name(24)).into(),
            count: claims.len() as u32,
            ordinal: 0,
            epoch: tenure.epoch(),
            charge: batch.charge.iter().map(|(name, amount)| (name.clone(), amount)).collect(),
        };
        // The class's stamp goes with the ticket, because the class may have changed by the time the answer is recorded.
        let mut stamp = CLASS_STAMP.of(&class_stamp(&batch.class));
        let profile = batch.class.status.as_ref().and_then(|status| status.instance_profile.clone());
        stamp.extend(profile.map(|name| (annotations::INSTANCE_PROFILE, name)));
        let amendment = Amendment { annotations: stamp, finalizer: true, ..Amendment::default() };
        let tickets = claims.iter().zip(0..).map(|(claim, ordinal)| (claim, Ticket { ordinal, ..first.clone() }));
        if let Err(error) = issue(tenure, tickets, &amendment).await {
            return unsent(claims, error, LaunchState::Void);
        }
        match have_room(tenure, &self.stock, claims).await {
            Ok(true) => {}
            Ok(false) => return Answer { gave_way: true, ..Answer::all(claims, LaunchState::Void) },
            Err(error) => return unsent(claims, error, LaunchState::Void),
        }
        match self.cloud.launch(&request(tenure.pool(), &first.id, first.count, &batch)).await {
            Ok(launched) => self.deal(&batch, (0..).map(Some), launched).await,
            Err(error) => Answer::of_error(claims, &error, LaunchState::Void),
        }
    }

    /// Until `is_settled`, a list of instances that is short of the count may be incomplete, and its order would mislead.
    pub async fn recover(self, Recovery { ticket, claims, repeat }: Recovery, is_settled: bool) -> Answer {
        let tenure = &self.tenure;
        let is_final = |instances: &[Instance]| is_settled || instances.len() >= ticket.count as usize;
        let ordinals = claims.iter().map(|claim| Ticket::of(claim).map(|own| own.ordinal as usize));
        // Whoever wrote the tickets may have been about to give way.
        let may_repeat = repeat.is_some() && have_room(tenure, &self.stock, &claims).await == Ok(true);
        let Some(batch) = repeat.filter(|_| may_repeat) else {
            return match self.cloud.find_launched(&ticket.id).await {
                Ok(found) if is_final(&found) => {
                    let state = |(claim, ordinal): (&Arc<Claim>, _)| self.share(claim, &[], &found, ordinal);
                    let states = claims.iter().zip(ordinals).map(|pair| state(pair).unwrap_or(LaunchState::Void));
                    Answer::of(states.collect())
                }
                Ok(_) => Answer::all(&claims, LaunchState::Unknown),
                Err(error) => Answer::all(&claims, LaunchState::Unknown).because("LaunchFailed", &error.to_string()),
            };
        };
        let held = claims.iter().filter_map(|claim| Some((claim, Ticket::of(claim)?)));
        let inherited = held.filter(|(_, own)| own.epoch != tenure.epoch());
        let tickets = inherited.map(|(claim, own)| (claim, Ticket { epoch: tenure.epoch(), ..own }));
        if let Err(error) = issue(tenure, tickets, &Amendment::default()).await {
            return unsent(&claims, error, LaunchState::Unknown);
        }
        let mut launched = match self.cloud.launch(&request(tenure.pool(), &ticket.id, ticket.count, &batch)).await {
            Ok(launched) => launched,
            Err(error) => return Answer::of_error(&claims, &error, LaunchState::Unknown),
        };
        // The answer to a repeated id may leave out what the first call launched, and a new ticket would launch it again.
        if launched.instances.len() < ticket.count as usize {
            match self.cloud.find_launched(&ticket.id).await {
                Ok(found) => launched.instances.extend(found),
                Err(error) => {
                    return Answer::all(&claims, LaunchState::Unknown).because("LaunchFailed", &error.to_string());
                }
            }
            // A stable sort of the reverse keeps what the lookup says of an instance, which is the later word.
            launched.instances.reverse();
            launched.instances.sort_by(|a, b| a.id.cmp(&b.id));
            launched.instances.dedup_by(|a, b| a.id == b.id);
        }
        if is_final(&launched.instances) {
            self.deal(&batch, ordinals, launched).await
        } else {
            Answer::all(&claims, LaunchState::Unknown)
        }
    }

    async fn deal(
        &self,
        batch: &Batch,
        ordinals: impl Iterator<Item = Option<usize>>,
        mut launched: Launched,
    ) -> Answer {
        let kube = self.tenure.kube();
        if batch.claims[0].gang.is_some() {
            // Too few for a gang may be plenty for others, and what it did get may be given back in a moment.
            (launched.shortages, launched.quotas) = Default::default();
        }
        // Before any claim is deleted, so that its pods are not planned onto the same offerings.
        Learnt(news::refusals(&kube.snapshot(), &batch.claims[0].pool, &launched)).tell(&self.catalog).await;
        let Launched { instances, refusal, .. } = launched;
        for claim in batch.claims.iter().filter(|_| !batch.options.avoided.0.is_empty()) {
            kube.record(Event::normal(claim.target(), "SpotSteered", batch.options.avoided.to_string()));
        }
        let state = |(claim, ordinal): (&Arc<Claim>, _)| {
            self.share(claim, &batch.options.choices, &instances, ordinal).unwrap_or_else(|| match &refusal {
                Some(Refusal::NoCapacity(codes)) => {
                    if batch.options.capacity_type == CapacityType::Spot {
                        kube.record(Event::warning(claim.target(), "NoSpotCapacity", codes));
                    }
                    LaunchState::Refused(Cause::InsufficientCapacity(codes.clone()))
                }
                _ => LaunchState::Void,
            })
        };
        let states: Vec<_> = batch.claims.iter().zip(ordinals).map(state).collect();
        let is_short = states.contains(&LaunchState::Void);
        let answer = Answer::of(states);
        match refusal {
            Some(Refusal::Failed { reason, message }) if is_short => answer.because(reason, &message),
            _ if is_short => answer.because("LaunchFailed", "the launch left no instance for this claim"),
            _ => answer,
        }
    }

    /// The claim's instance, unless there is none for its ordinal that it can use.
    fn share(
        &self,
        claim: &Claim,
        choices: &[Choice],
        instances: &[Instance],
        ordinal: Option<usize>,
    ) -> Option<LaunchState> {
        let instance = instances.get(ordinal?).filter(|instance| instance.state != InstanceState::Terminated)?;
        let provider_id = instance.provider_id();
        if let Some(holder) =
            self.tenure.kube().snapshot().claims_with(&provider_id).find(|holder| holder.name != claim.name)
        {
            error!(claim = %claim.name, holder = %holder.name, %provider_id, "instance already belongs to another nodeclaim");
            return None;
        }
        let named = |kind: &&Arc<InstanceType>| kind.name == instance.instance_type;
        let chosen = choices.iter().map(|choice| &choice.instance_type).find(named).cloned();
        let marketed = || self.stock.catalog().market(&claim.pool)?.types().iter().find(named).cloned();
        let of_class = || self.stock.type_table(claim.node_class())?.types().iter().find(named).cloned();
        Some(LaunchState::Won(Box::new(Machine {
            provider_id,
            image_id: instance.image_id.clone(),
            type_name: instance.instance_type.clone(),
            zone: instance.zone.clone(),
            capacity_type: instance.capacity_type,
            reservation: instance.reservation.clone(),
            partition: instance.partition,
            instance_type: chosen.or_else(marketed).or_else(of_class),
        })))
    }
}

/// Succeeds only if every ticket was written while the pool was still ours, so that any successor sees them all.
async fn issue<'a>(
    tenure: &Tenure,
    tickets: impl Iterator<Item = (&'a Arc<Claim>, Ticket)>,
    amendment: &Amendment,
) -> Result<(), ApiError> {
    let write = |(claim, ticket): (&Arc<Claim>, Ticket)| {
        let mut amendment = amendment.clone();
        amendment.annotations.insert(annotations::LAUNCH, json!(ticket).to_string());
        tenure.patch(claim.target(), amending(claim, &amendment))
    };
    join_all(tickets.map(write)).await.into_iter().try_for_each(|written| written.map(drop))?;
    tenure.check()
}

fn unsent(claims: &[Arc<Claim>], error: ApiError, state: LaunchState) -> Answer {
    match Failure::from(error) {
        failure if failure.is_routine() => Answer::all(claims, state),
        failure => {
            Answer::all(claims, state).because("LaunchFailed", &format!("could not record the launch: {failure}"))
        }
    }
}

pub(crate) fn request(pool: &str, id: &str, count: u32, batch: &Batch) -> LaunchRequest {
    let Batch { claims, class, options, .. } = batch;
    let (claim, spec) = (&claims[0], &claims[0].object.spec);
    let option =
        |Choice { instance_type, zone, price, reservation }| LaunchOption { instance_type, zone, price, reservation };
    let partition = options.partition.clone().map(|number| (PLACEMENT_GROUP_PARTITION.into(), number));
    LaunchRequest {
        id: id.into(),
        count,
        pool: pool.into(),
        class: class.clone(),
        labels: claim.labels.clone().into_iter().chain(partition).collect(),
        taints: spec.taints.iter().chain(&spec.startup_taints).cloned().collect(),
        capacity_type: options.capacity_type,
        dedicated: options.dedicated,
        options: options.choices.iter().cloned().map(option).collect(),
        efa: claim.needs_efa(),
        enclave: claim.needs_enclave(),
        overlaid: options.overlaid,
        all_or_nothing: claim.gang.is_some(),
        min_values_relaxed: claim.annotation(annotations::MIN_VALUES_RELAXED) == Some("true"),
    }
}
