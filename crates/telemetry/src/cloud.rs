//! Times the calls to the cloud, under the names of Karpenter's cloud provider methods.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Requirements};
use joiner_cloud::{
    ClassFindings, Cloud, CloudError, HealthReport, Instance, LaunchError, LaunchRequest, Launched, PriceList,
    PriceSource, QueueMessage, RebootError, Refusal, Survey, Termination,
};
use metrics::{Counter, counter, histogram};
use tokio::time::Instant;

/// All but `Create`, whose errors are counted by pool.
pub(crate) const METHODS: [&str; 6] = ["Delete", "Reboot", "Get", "List", "GetInstanceTypes", "ReceiveNotices"];
pub(crate) const UNKNOWN: &str = "unknown";
pub(crate) const NO_CAPACITY: &str = "InsufficientCapacityError";

pub struct Metered(pub Arc<dyn Cloud>);

async fn timed<T, E>(method: &'static str, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    timed_for("", method, call).await
}

async fn timed_for<T, E>(pool: &str, method: &'static str, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let began = Instant::now();
    let outcome = call.await;
    histogram!("karpenter_cloudprovider_duration_seconds", "method" => method, "provider" => "aws")
        .record(began.elapsed());
    if outcome.is_err() {
        errors(method, UNKNOWN, pool).increment(1);
    }
    outcome
}

/// `pool` is empty for a call that is not made for one pool.
pub(crate) fn errors(method: &'static str, error: &'static str, pool: &str) -> Counter {
    let labels = [("method", method), ("provider", "aws"), ("error", error), ("nodepool", pool)];
    counter!("karpenter_cloudprovider_errors_total", &labels.map(|(key, value)| (key, value.to_owned())))
}

#[async_trait]
impl Cloud for Metered {
    async fn refresh_catalog(&self) -> Result<(), CloudError> {
        timed("GetInstanceTypes", self.0.refresh_catalog()).await
    }

    fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.0.instance_types(class)
    }

    fn prices(&self) -> BTreeMap<CapacityType, PriceSource> {
        self.0.prices()
    }

    fn recall_prices(&self, capacity_type: CapacityType, list: &PriceList) {
        self.0.recall_prices(capacity_type, list);
    }

    async fn survey(&self, class: &EC2NodeClass) -> Result<Survey, CloudError> {
        self.0.survey(class).await
    }

    async fn resolve_class(&self, class: &EC2NodeClass, pools: &[Requirements]) -> ClassFindings {
        self.0.resolve_class(class, pools).await
    }

    async fn release_class(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        self.0.release_class(class).await
    }

    async fn sweep(&self, profiles_in_use: &[String]) -> Result<(), CloudError> {
        self.0.sweep(profiles_in_use).await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        let launched = timed_for(&request.pool, "Create", self.0.launch(request)).await?;
        match launched.refusal {
            Some(Refusal::NoCapacity(_)) => errors("Create", NO_CAPACITY, &request.pool).increment(1),
            Some(Refusal::Failed { .. }) => errors("Create", UNKNOWN, &request.pool).increment(1),
            None => {}
        }
        Ok(launched)
    }

    async fn find_launched(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError> {
        timed("List", self.0.find_launched(launch_id)).await
    }

    async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        timed("List", self.0.list()).await
    }

    async fn get(&self, instance_id: &str) -> Result<Option<Instance>, CloudError> {
        timed("Get", self.0.get(instance_id)).await
    }

    async fn end_reason(&self, instance_id: &str) -> Result<Option<String>, CloudError> {
        timed("Get", self.0.end_reason(instance_id)).await
    }

    async fn terminate(&self, instance_id: &str) -> Result<Termination, CloudError> {
        timed("Delete", self.0.terminate(instance_id)).await
    }

    async fn reboot(&self, instance_id: &str) -> Result<(), RebootError> {
        timed("Reboot", self.0.reboot(instance_id)).await
    }

    async fn name_instance(&self, instance_id: &str, node: &str, claim: &str) -> Result<(), CloudError> {
        self.0.name_instance(instance_id, node, claim).await
    }

    async fn receive_notices(&self) -> Result<Option<Vec<QueueMessage>>, CloudError> {
        // A long poll, so its duration says nothing.
        self.0.receive_notices().await.inspect_err(|_| errors("ReceiveNotices", UNKNOWN, "").increment(1))
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        self.0.acknowledge(receipts).await.inspect_err(|_| errors("ReceiveNotices", UNKNOWN, "").increment(1))
    }

    async fn health(&self) -> Result<Vec<HealthReport>, CloudError> {
        self.0.health().await
    }

    fn share_limits(&self, replicas: u32) {
        self.0.share_limits(replicas);
    }
}
