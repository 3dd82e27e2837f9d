//! What the actors need from a cloud. The cloud cannot be fenced, so every call is safe to repeat.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::instance_type::{Reservation, SpentQuota};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Labels, Requirements, Shortage, Taint};
use smol_str::SmolStr;

use crate::class::ClassFindings;
use crate::prices::{PriceList, PriceSource};
use crate::survey::Survey;

#[async_trait]
pub trait Cloud: Send + Sync + 'static {
    /// Reloads instance types and prices. A failure keeps what was loaded before.
    async fn refresh_catalog(&self) -> Result<(), CloudError>;

    /// Every type, by name, as the class's spec and status shape it. Reads only what `refresh_catalog` loaded.
    fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType>;

    /// Where the prices of those types come from. Empty for a cloud whose prices need no call.
    fn prices(&self) -> BTreeMap<CapacityType, PriceSource> {
        BTreeMap::new()
    }

    /// Offers the prices that an earlier process fetched, to stand in until this one has its own.
    fn recall_prices(&self, _capacity_type: CapacityType, _list: &PriceList) {}

    /// What [`Survey::apply`] must add to those types. It costs no call for a class that has no reservation and no
    /// placement group, unless zonal shifts are followed.
    async fn survey(&self, _class: &EC2NodeClass) -> Result<Survey, CloudError> {
        Ok(Survey::default())
    }

    /// Looks up what the class selects, and makes its instance profile if it needs one. `pools` holds the
    /// requirements of each pool that uses the class, so that validation tries a type that would really be launched.
    async fn resolve_class(&self, class: &EC2NodeClass, pools: &[Requirements]) -> ClassFindings;

    /// Deletes the launch templates and instance profiles of a class that is going away.
    async fn release_class(&self, class: &EC2NodeClass) -> Result<(), CloudError>;

    /// Deletes idle launch templates, and the cluster's older instance profiles that are not named here.
    async fn sweep(&self, profiles_in_use: &[String]) -> Result<(), CloudError>;

    /// Launches up to `count` identical instances. Repeating a launch id launches nothing more, even when the rest
    /// of the request has changed. Its answer may lack instances of the first call, which [`Cloud::find_launched`] finds.
    async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError>;

    /// The instances tagged with a launch id, in any state, by id. A new instance may be missing for a while.
    async fn find_launched(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError>;

    /// The cluster's instances that are not terminated.
    async fn list(&self) -> Result<Vec<Instance>, CloudError>;

    /// `None` once it is terminated, and perhaps also just after its launch. Concurrent calls share a request.
    async fn get(&self, instance_id: &str) -> Result<Option<Instance>, CloudError>;

    /// The cloud's reason, if the instance is stopping, stopped, shutting down or terminated. `None` while it runs or
    /// is not visible. Concurrent calls share a request.
    async fn end_reason(&self, instance_id: &str) -> Result<Option<String>, CloudError>;

    /// Asks for termination and says how far it has got. Concurrent calls share a request.
    async fn terminate(&self, instance_id: &str) -> Result<Termination, CloudError>;

    /// Asks for a reboot in place. Each call is another reboot, so the caller must remember that it has made one.
    async fn reboot(&self, _instance_id: &str) -> Result<(), RebootError> {
        let (code, message) = ("UnsupportedOperation".into(), "this cloud reboots nothing".into());
        Err(RebootError::Refused(CloudError { action: "RebootInstances", code, message }))
    }

    /// Tags an instance with the names of its Node and its claim.
    async fn name_instance(&self, instance_id: &str, node: &str, claim: &str) -> Result<(), CloudError>;

    /// Waits for the next messages of the interruption queue. `None` when there is no queue.
    async fn receive_notices(&self) -> Result<Option<Vec<QueueMessage>>, CloudError>;

    /// Deletes messages that have been acted on.
    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError>;

    /// Instances, of any cluster, with a failed status check or a scheduled event.
    async fn health(&self) -> Result<Vec<HealthReport>, CloudError>;

    /// Tells how many replicas share the account's request limits.
    fn share_limits(&self, replicas: u32);
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{action} failed: {code}: {message}")]
pub struct CloudError {
    pub action: &'static str,
    /// AWS's own code, verbatim.
    pub code: String,
    pub message: String,
}

#[derive(Debug, Clone)]
pub struct LaunchRequest {
    /// At most 64 ASCII characters. Sent as the client token and as a tag.
    pub id: SmolStr,
    pub count: u32,
    pub pool: SmolStr,
    pub class: Arc<EC2NodeClass>,
    /// The claim's labels before launch, and the placement group's partition if the launch must have one.
    pub labels: Labels,
    /// The claim's taints, then its startup taints.
    pub taints: Vec<Taint>,
    pub capacity_type: CapacityType,
    pub dedicated: bool,
    /// The claim is for pods that use EFA, so the type's EFA interfaces are attached.
    pub efa: bool,
    /// The claim requests enclave slots, so Nitro Enclaves are turned on unless the class forbids that.
    pub enclave: bool,
    /// Already filtered, and cut to 60 types; cheapest first.
    pub options: Vec<LaunchOption>,
    /// An overlay or the rest of the bill changed the prices, so the cloud must follow them rather than its own.
    pub overlaid: bool,
    pub min_values_relaxed: bool,
    /// Fewer than `count` instances would be of no use. See [`Self::is_atomic`] for when the cloud can heed that.
    pub all_or_nothing: bool,
}

impl LaunchRequest {
    /// Whether the cloud launches all the instances or none. EC2 does so only within one zone or one instance type. A
    /// reservation's free places are known beforehand.
    pub fn is_atomic(&self) -> bool {
        let is_narrow = self.options.iter().map(|option| &option.zone).all_equal()
            || self.options.iter().map(|option| &option.instance_type.name).all_equal();
        self.all_or_nothing && self.count > 1 && self.capacity_type != CapacityType::Reserved && is_narrow
    }
}

#[derive(Debug, Clone)]
pub struct LaunchOption {
    pub instance_type: Arc<InstanceType>,
    pub zone: SmolStr,
    pub price: f64,
    /// In a reserved launch. All of one request are of one kind, and no two have the same type and zone.
    pub reservation: Option<Reservation>,
}

/// A definite answer, which may hold fewer instances than were asked for.
#[derive(Debug, Clone, Default)]
pub struct Launched {
    /// Sorted by id.
    pub instances: Vec<Instance>,
    pub shortages: Vec<Shortage>,
    pub quotas: Vec<SpentQuota>,
    /// What keeps failing for this pool, for some other reason than capacity.
    pub failing: Vec<Shortage>,
    /// Why instances are missing. `None` when all were launched.
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing that was asked for is on offer. The text quotes the cloud's codes.
    NoCapacity(String),
    /// `reason` is fit for the `Launched` condition.
    Failed { reason: &'static str, message: String },
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum LaunchError {
    /// This call launched nothing. It says nothing about an earlier call with the same id.
    #[error("{error}")]
    Rejected { reason: &'static str, error: CloudError },
    /// Instances may exist. Only the same id may be tried again.
    #[error("{error}")]
    Unacknowledged { reason: &'static str, error: CloudError },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RebootError {
    /// No retry would help.
    #[error(transparent)]
    Refused(CloudError),
    #[error(transparent)]
    Failed(#[from] CloudError),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Instance {
    pub id: SmolStr,
    pub instance_type: SmolStr,
    pub zone: SmolStr,
    pub capacity_type: CapacityType,
    /// The id of its reservation, for as long as its capacity type is reserved.
    pub reservation: Option<SmolStr>,
    /// The group's id.
    pub placement_group: Option<SmolStr>,
    /// The answer to a launch tells it only if the launch chose it.
    pub partition: Option<u32>,
    pub image_id: SmolStr,
    pub subnet_id: SmolStr,
    pub security_group_ids: Vec<SmolStr>,
    pub state: InstanceState,
    pub launched_at: Timestamp,
    pub launch_id: Option<SmolStr>,
    pub tags: BTreeMap<String, String>,
}

impl Instance {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }
}

/// The instance id within a Node's or a claim's provider id.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws:///")?.split_once('/').map(|(_zone, id)| id)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstanceState {
    /// Pending or running.
    Running,
    /// Stopping or stopped.
    Stopped,
    ShuttingDown,
    Terminated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Termination {
    Underway,
    /// The cloud reports the instance as terminated.
    Done,
    /// The cloud does not know the id: long gone, or too new to be visible.
    NotFound,
}

#[derive(Debug, Clone, PartialEq)]
pub struct QueueMessage {
    pub receipt: String,
    /// EventBridge JSON, or anything else that was put on the queue. [`crate::notice`] reads it.
    pub body: String,
    pub sent_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HealthReport {
    pub instance_id: SmolStr,
    pub problem: HealthProblem,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HealthProblem {
    InstanceCheck {
        failing_since: Timestamp,
    },
    SystemCheck {
        failing_since: Timestamp,
    },
    /// A reboot, stop or retirement that is neither completed nor cancelled.
    ScheduledEvent,
}
