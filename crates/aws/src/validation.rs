//! Whether a class could launch: first what can be told from its spec, then a dry run against EC2.

mod trial_types;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{LaunchTemplateSpecification, ResourceType};
use futures::future::join_all;
use itertools::Itertools;
use joiner_api::ec2_node_class::{EC2NodeClassStatus, KubeletFault, Subnet};
use joiner_api::labels::{self, annotations};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Labels, Offering, Requirements};
use joiner_cloud::{ClassFindings, CloudError, LaunchOption, LaunchRequest, LookupError};
use serde_json::json;

use self::trial_types::PoolRules;
use crate::api::{Api, codes};
use crate::catalog::Catalog;
use crate::class::invalid;
use crate::instances::Instances;
use crate::launch::{Fleet, Templates, interfaces};
use crate::memo::Memo;
use crate::{AwsSettings, hash, tags};

/// EC2 allows 50 tags on a resource, and Joiner puts up to seven on an instance.
const MOST_OWN_TAGS: usize = 43;
/// EC2's limits, in characters.
const LONGEST_TAG_KEY: usize = 128;
const LONGEST_TAG_VALUE: usize = 256;
const BOOKKEEPING: [&str; 3] =
    [annotations::CLASS_HASH, annotations::CLASS_HASH_VERSION, "kubectl.kubernetes.io/last-applied-configuration"];

pub(crate) struct Validator {
    api: Arc<Api>,
    catalog: Arc<Catalog>,
    instances: Arc<Instances>,
    templates: Arc<Templates>,
    dry_run: bool,
    /// Classes that differ only in name share a trial, because EC2 allows two RunInstances calls a second.
    trials: Memo<u64, Refusals, LookupError>,
    /// Formulas are tried on every type, which is too slow to repeat in each round.
    kubelet_verdicts: Memo<u64, Result<(), KubeletFault>, Infallible>,
}

/// Why the dry runs of some pools failed, in a class that passed.
type Refusals = Vec<(PoolRules, String)>;

impl Validator {
    pub fn new(
        api: Arc<Api>,
        catalog: Arc<Catalog>,
        instances: Arc<Instances>,
        templates: Arc<Templates>,
        settings: &AwsSettings,
    ) -> Self {
        let failure_kept = |error: &LookupError| match error {
            // A refusal is tried again soon, so that a mended policy shows.
            LookupError::Invalid { .. } => Some(Duration::from_secs(110)),
            LookupError::Unavailable(_) => None,
        };
        // A pass is kept long, since each trial makes a template and EC2 allows few dry runs.
        let trials = Memo::new(Duration::from_mins(30)).keeping_failures(failure_kept);
        let kubelet_verdicts = Memo::new(Duration::from_mins(30));
        Self { api, catalog, instances, templates, dry_run: !settings.disable_dry_run, trials, kubelet_verdicts }
    }

    async fn check_kubelet(&self, class: &EC2NodeClass) -> Result<(), KubeletFault> {
        let (spec, is_stamped) = (&class.spec, joiner_api::hash::is_stamped(class));
        let key = hash::of(&json!([spec.kubelet, class.ami_family(), spec.network_interfaces, is_stamped]));
        let Ok(verdict) = self.kubelet_verdicts.get(key, async { Ok(self.catalog.check_kubelet(class)) }).await;
        verdict
    }

    /// A sound class comes with the pools, by index, whose own dry run was refused.
    pub async fn validate(
        &self,
        class: &EC2NodeClass,
        pools: &[Requirements],
        findings: &ClassFindings,
    ) -> Result<Vec<(usize, String)>, LookupError> {
        check_tags(class)?;
        self.check_kubelet(class).await?;
        let class = Arc::new(EC2NodeClass { status: Some(resolved(findings)?), ..class.clone() });
        let request = trial_request(class);
        self.templates.blueprint(&request, None).await?;
        if !self.dry_run {
            return Ok(Vec::new());
        }
        let mut subnets: Vec<_> = findings.subnets.iter().flatten().map(|subnet| &subnet.id).collect();
        subnets.sort();
        let (groups, amis) = (findings.security_groups.as_ref().ok(), findings.amis.as_ref().ok());
        let of_pools = pools.iter().map(PoolRules::new).collect_vec();
        let rules = of_pools.iter().cloned().sorted().dedup().collect_vec();
        // Editing any annotation is the way to ask for a new trial.
        let annotations = request.class.metadata.annotations.iter().flatten();
        let annotations: Vec<_> = annotations.filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str())).collect();
        let key = hash::of(&json!([request.class.spec, subnets, groups, amis, rules, annotations]));
        let refusals = self.trials.get(key, Box::pin(self.trial(&request, &rules))).await?;
        let why = |pool: &PoolRules| refusals.iter().find(|(rules, _)| rules == pool).map(|(_, why)| why.clone());
        Ok(of_pools.iter().enumerate().filter_map(|(index, pool)| Some((index, why(pool)?))).collect())
    }

    /// One type that passes shows that the class is sound. What else was refused is then the trouble of its pools.
    async fn trial(&self, request: &LaunchRequest, pools: &[PoolRules]) -> Result<Refusals, LookupError> {
        let mut types = self.catalog.instance_types(&request.class);
        types.retain(|it| it.offerings.iter().any(is_on_demand));
        let picks = trial_types::picks(pools, &types);
        let tries = picks.iter().map(|pick| self.try_tenancies(request, pick.instance_type, pick.dedicated));
        let mut outcomes = join_all(tries.collect_vec()).await;
        let mut refusals = Refusals::new();
        for (pick, outcome) in picks.iter().zip(&outcomes) {
            if let Some(error) = outcome.as_ref().err().filter(|error| !is_outage(error)) {
                let why = format!("{}: {error}", pick.instance_type.name);
                refusals.extend(pick.pools.iter().map(|&pool| (pool.clone(), why.clone())));
            }
        }
        let mut tried = picks.iter().map(|pick| &pick.instance_type.name).collect_vec();
        let all_refused = |outcomes: &[Result<(), LookupError>]| {
            outcomes.iter().all(|outcome| outcome.as_ref().is_err_and(|error| !is_outage(error)))
        };
        let dedicated = pools.iter().any(|pool| pool.dedicated);
        let plain = trial_types::plainest(types.iter()).filter(|plain| !tried.contains(&&plain.name));
        if let Some(plain) = plain.filter(|_| all_refused(&outcomes)) {
            tried.push(&plain.name);
            outcomes.push(self.try_tenancies(request, plain, dedicated).await);
        }
        if !tried.is_empty() && all_refused(&outcomes) {
            // A policy may allow fewer types than the pools do. A class that has nodes knows one of them.
            let is_of_class = |tags: &tags::Tags| tags.get(labels::NODE_CLASS) == request.class.metadata.name.as_ref();
            let running = codes::unless("UnauthorizedOperation", self.instances.list().await)?.unwrap_or_default();
            let proven = running.iter().find(|instance| is_of_class(&instance.tags));
            let proven = proven.and_then(|instance| types.iter().find(|it| it.name == instance.instance_type));
            if let Some(proven) = proven.filter(|proven| !tried.contains(&&proven.name)) {
                outcomes.push(self.try_tenancies(request, proven, dedicated).await);
            }
        }
        // A type that got no answer may be the one that passes. Failing that, a missing right is the clearest cause.
        let rank = |outcome: &Result<(), LookupError>| match outcome {
            Ok(()) => 0,
            Err(error) if is_outage(error) => 1,
            Err(LookupError::Invalid { .. }) => 2,
            Err(LookupError::Unavailable(_)) => 3,
        };
        outcomes.into_iter().min_by_key(rank).unwrap_or(Ok(())).map(|()| refusals)
    }

    /// A policy may demand either tenancy, and not every type has both.
    async fn try_tenancies(
        &self,
        request: &LaunchRequest,
        kind: &InstanceType,
        dedicated: bool,
    ) -> Result<(), LookupError> {
        match Box::pin(self.try_type(&LaunchRequest { dedicated, ..request.clone() }, kind)).await {
            Err(error) if dedicated && !is_outage(&error) => Box::pin(self.try_type(request, kind)).await,
            outcome => outcome,
        }
    }

    async fn try_type(&self, request: &LaunchRequest, instance_type: &InstanceType) -> Result<(), LookupError> {
        let instance_type = Arc::new(instance_type.clone());
        let options = instance_type.offerings.iter().filter(|it| is_on_demand(it)).map(|offering| LaunchOption {
            instance_type: instance_type.clone(),
            zone: offering.zone.clone(),
            price: offering.price,
            reservation: None,
        });
        let request = LaunchRequest { options: options.collect(), ..request.clone() };
        let subnets = request.class.status.as_ref().map(|status| status.subnets.clone()).unwrap_or_default();
        let fleet = Fleet::plan(&request, &subnets, &self.templates).await?;
        blame_class("CreateLaunchTemplateAuthCheckFailed", self.templates.ensure(&fleet.blueprints()).await)?;
        let dry_fleet = self.api.call("CreateFleet", fleet.request(self.api.ec2()).dry_run(true).send()).await;
        if dry_fleet.as_ref().is_err_and(|error| codes::is_missing_template(&error.code)) {
            self.templates.forget(&fleet.blueprints());
        }
        blame_class("CreateFleetAuthCheckFailed", dry_fleet)?;

        // A fleet launches with the caller's right to run instances, which its own dry run does not check.
        let mut outcome = Ok(());
        for subnet in subnets.iter().filter(|subnet| request.options.iter().any(|option| option.zone == subnet.zone)) {
            match blame_class("RunInstancesAuthCheckFailed", self.dry_run_instance(&fleet, subnet).await) {
                Ok(()) => return Ok(()),
                // The subnet that gave no answer may be the one that is allowed.
                Err(_) if matches!(outcome, Err(LookupError::Unavailable(_))) => {}
                failure => outcome = failure,
            }
        }
        outcome
    }

    async fn dry_run_instance(&self, fleet: &Fleet, subnet: &Subnet) -> Result<(), CloudError> {
        let Some(choice) = fleet.choices.first() else { return Ok(()) };
        let sent = choice.blueprint.data.network_interfaces().iter();
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
        let run = (self.api.ec2().run_instances().dry_run(true).min_count(1).max_count(1))
            .launch_template(
                LaunchTemplateSpecification::builder().launch_template_name(&choice.blueprint.name).build(),
            )
            .image_id(&choice.image_id)
            .instance_type(choice.instance_type.as_str().into())
            .set_network_interfaces(Some(sent.map(|it| interfaces::in_subnet(it, &subnet.id)).collect()))
            .set_tag_specifications(Some(tagged.map(|resource| tags::specification(resource, &fleet.tags)).into()));
        self.api.call("RunInstances", run.send()).await.map(drop)
    }
}

/// Whether the failure says nothing about what was tried.
fn is_outage(error: &LookupError) -> bool {
    matches!(error, LookupError::Unavailable(it) if codes::is_transient(&it.code) || codes::is_passing(&it.code, &it.message))
}

fn is_on_demand(offering: &Offering) -> bool {
    offering.capacity_type == CapacityType::OnDemand && (offering.available || offering.lacks_only_price)
}

pub(crate) fn check_tags(class: &EC2NodeClass) -> Result<(), LookupError> {
    let tags = &class.spec.tags;
    let is_too_long = |(key, value): &(&String, &String)| {
        key.chars().count() > LONGEST_TAG_KEY || value.chars().count() > LONGEST_TAG_VALUE
    };
    if let Some((key, _)) = tags.iter().find(is_too_long) {
        let limits = format!("{LONGEST_TAG_KEY} characters for a key and {LONGEST_TAG_VALUE} for a value");
        return Err(invalid("TagValidationFailed", format!("tag {key:?} passes EC2's limits of {limits}")));
    }
    let message = match tags.keys().find(|key| tags::is_reserved(key)) {
        Some(key) => format!("spec.tags must not set {key:?}"),
        None if tags.keys().filter(|key| *key != "Name").count() > MOST_OWN_TAGS => {
            format!("spec.tags has {} tags, and EC2's limit leaves room for {MOST_OWN_TAGS}", tags.len())
        }
        None => return Ok(()),
    };
    Err(invalid("TagValidationFailed", message))
}

/// The status that the findings amount to.
fn resolved(findings: &ClassFindings) -> Result<EC2NodeClassStatus, LookupError> {
    let ClassFindings { subnets, security_groups, amis, instance_profile, .. } = findings.clone();
    let errors = [amis.as_ref().err(), subnets.as_ref().err(), security_groups.as_ref().err()];
    if let Some(error) = errors.into_iter().flatten().find(|error| matches!(error, LookupError::Invalid { .. })) {
        return Err(invalid("DependenciesNotReady", error.to_string()));
    }
    Ok(EC2NodeClassStatus {
        subnets: subnets?,
        security_groups: security_groups?,
        amis: amis?,
        instance_profile: Some(instance_profile?),
        ..EC2NodeClassStatus::default()
    })
}

/// The IAM policy wants a pool tag, with any value, so the trial belongs to the pool with no name.
pub(crate) fn trial_request(class: Arc<EC2NodeClass>) -> LaunchRequest {
    LaunchRequest {
        id: format!("trial-{:016x}", rand::random::<u64>()).into(),
        count: 1,
        pool: "".into(),
        class,
        labels: Labels::new(),
        taints: Vec::new(),
        capacity_type: CapacityType::OnDemand,
        dedicated: false,
        efa: false,
        enclave: false,
        options: Vec::new(),
        overlaid: false,
        min_values_relaxed: false,
        all_or_nothing: false,
    }
}

/// Only a refusal counts against the class. Throttling, or a profile that EC2 cannot see yet, says nothing of it.
fn blame_class<T>(reason: &'static str, outcome: Result<T, CloudError>) -> Result<(), LookupError> {
    let Err(error) = outcome else { return Ok(()) };
    match error.code.as_str() {
        "DryRunOperation" => Ok(()),
        "UnauthorizedOperation" => {
            // The encoded part is a kilobyte of noise that changes with every call.
            let said = error.message.split("Encoded authorization failure message").next().unwrap_or_default().trim();
            Err(invalid(
                reason,
                format!("the controller's role may not call ec2:{} for this class: {said}", error.action),
            ))
        }
        _ => Err(error.into()),
    }
}
