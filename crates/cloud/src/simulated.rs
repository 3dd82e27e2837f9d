//! A cloud that costs nothing. [`SimulatedCloud`] is the account, which needs no cluster; [`start`] adds the kubelets
//! that turn its instances into Nodes. With equal seeds, clocks and calls, two accounts behave alike.

mod account;
mod calls;
mod catalog;
pub mod kubelet;
mod machine;
mod places;
mod queue;
mod steering;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use smol_str::SmolStr;
use tokio::sync::Notify;

pub use self::kubelet::{StartError, start};
pub use self::places::Booking;
pub use self::steering::{BadSteering, BrokenPool, Defect, Mishap, SoldOut, Supply};
use self::{account::Account, catalog::Catalog, kubelet::Pace};
use crate::{CloudError, Instance, TypeFacts, TypeSettings, bundled_types};

/// On a simulated Node: its list price in dollars an hour.
pub const PRICE_ANNOTATION: &str = "joiner.sh/simulated-price";
/// On a simulated Node: the [`Mishap`] that the user wants it to have.
pub const SIMULATE_ANNOTATION: &str = "joiner.sh/simulate";
/// In the controller's namespace. Its keys steer the account.
pub const CONFIG_MAP: &str = "joiner-simulated-cloud";

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    pub types: Vec<TypeFacts>,
    pub settings: TypeSettings,
    pub seed: u64,
    pub clock: Clock,
    /// From the launch until the instance has booted. The kubelets take longer, by a [`Pace`] that scales with it.
    pub boot_time: Duration,
    /// How long an instance stays in `shutting-down`.
    pub shutdown_time: Duration,
}

impl Options {
    /// Every bundled type, on the wall clock, with instance ids that differ from run to run.
    pub fn live(settings: TypeSettings) -> Self {
        Self {
            types: bundled_types(),
            settings,
            seed: rand::random(),
            clock: Arc::new(Timestamp::now),
            boot_time: Duration::from_secs(2),
            shutdown_time: Duration::from_secs(1),
        }
    }
}

/// The way from one caller to the account, where faults are injected. Waiting in either method delays the call.
#[async_trait]
pub trait Link: Send + Sync + 'static {
    /// An error refuses the call before it has any effect, as throttling does.
    async fn request(&self, action: &'static str) -> Result<(), CloudError>;

    /// An error loses the reply of a call that has had its effect.
    async fn reply(&self, action: &'static str) -> Result<(), CloudError>;
}

/// Clones share one account.
#[derive(Clone)]
pub struct SimulatedCloud {
    shared: Arc<Shared>,
    link: Option<Arc<dyn Link>>,
}

struct Shared {
    catalog: Catalog,
    clock: Clock,
    account: Mutex<Account>,
    pace: Mutex<Pace>,
    /// Those on which no pod starts.
    failing_nodes: Mutex<BTreeSet<String>>,
    default_pace: Pace,
    notice_sent: Notify,
}

impl SimulatedCloud {
    pub fn new(options: Options) -> Self {
        let account = Mutex::new(Account::new(options.seed, options.boot_time, options.shutdown_time));
        let catalog = Catalog::new(options.types, options.settings);
        let default_pace = Pace { boot_time: options.boot_time, seed: options.seed };
        let (pace, notice_sent) = (Mutex::new(default_pace), Notify::new());
        Self {
            shared: Arc::new(Shared {
                catalog,
                clock: options.clock,
                account,
                pace,
                default_pace,
                notice_sent,
                failing_nodes: Mutex::default(),
            }),
            link: None,
        }
    }

    /// The same account, reached through `link`.
    pub fn through(&self, link: Arc<dyn Link>) -> Self {
        Self { shared: self.shared.clone(), link: Some(link) }
    }

    /// Instances launched from now on stay unknown to every call but their own launch for this long.
    pub fn set_consistency_lag(&self, lag: Duration) {
        self.account().consistency_lag = lag;
    }

    /// Replaces the list of what cannot be launched.
    pub fn set_sold_out(&self, sold_out: Vec<SoldOut>) {
        self.account().sold_out = sold_out;
    }

    /// Replaces the list of pools whose launches go wrong. Instances that exist stay as they are.
    pub fn set_broken_pools(&self, pools: Vec<BrokenPool>) {
        self.account().broken_pools = pools;
    }

    /// The most spot instances that may run, of all families together. `None` is no limit.
    pub fn set_spot_quota(&self, instances: Option<usize>) {
        self.account().spot_quota = instances;
    }

    pub fn set_supplies(&self, supplies: Vec<Supply>) {
        self.account().supplies = supplies;
    }

    /// Names the release that node classes find, unless they pin one. `None` goes back to the first.
    pub fn set_image_release(&self, release: Option<&str>) {
        self.account().publish(release, self.now());
    }

    /// Replaces the account's capacity reservations. The instances of one that is gone run on, as on-demand ones.
    pub fn set_reservations(&self, bookings: Vec<Booking>) {
        self.account().bookings = bookings;
    }

    /// Replaces the names of the zones that traffic is shifted away from.
    pub fn set_shifted_zones(&self, zones: Vec<SmolStr>) {
        self.account().shifted_zones = zones;
    }

    /// Sets the kubelets' pace from now on. `None` goes back to what the options say.
    pub fn set_pace(&self, boot_time: Option<Duration>, seed: Option<u64>) {
        let default = self.shared.default_pace;
        *lock(&self.shared.pace) =
            Pace { boot_time: boot_time.unwrap_or(default.boot_time), seed: seed.unwrap_or(default.seed) };
    }

    /// Does nothing to an instance that is not running.
    pub fn inflict(&self, instance_id: &str, mishap: Mishap) {
        self.account().inflict(instance_id, mishap, self.now());
        self.shared.notice_sent.notify_waiters();
    }

    /// Puts any text on the interruption queue.
    pub fn send_notice(&self, body: String) {
        self.account().queue.send(body, self.now());
        self.shared.notice_sent.notify_waiters();
    }

    /// The truth, with no lag: every instance, by id, until an hour after its end.
    pub fn instances(&self) -> Vec<Instance> {
        self.account().instances(self.now()).collect()
    }

    pub fn is_running(&self, instance_id: &str) -> bool {
        self.account().is_running(instance_id, self.now())
    }

    /// Whether a [`Defect`] ends the instance before it boots.
    pub fn is_defective(&self, instance_id: &str) -> bool {
        self.account().is_defective(instance_id)
    }

    /// The Nodes of the instances that have booted since the last call. Each is named after its instance.
    pub fn take_booted(&self) -> Vec<Node> {
        self.account().take_booted(self.now())
    }

    /// The instances that have come back from a reboot since the last call.
    pub fn take_rebooted(&self) -> Vec<SmolStr> {
        self.account().take_rebooted(self.now())
    }

    /// As a role that lacks `ec2:RebootInstances`.
    pub fn deny_reboots(&self) {
        self.account().denies_reboots = true;
    }

    /// Takes in the instance behind a Node that another process registered. Other Nodes are ignored.
    pub fn adopt(&self, node: &Node) {
        self.account().adopt(node);
    }

    fn now(&self) -> Timestamp {
        (self.shared.clock)()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        lock(&self.shared.account)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
