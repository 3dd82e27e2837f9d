//! The [`Cloud`] calls of the simulated account. Each one passes through the caller's [`Link`](super::Link).

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use joiner_api::{EC2NodeClass, InstanceType, Requirements};

use super::account::Account;
use super::{Defect, SimulatedCloud, places};
use crate::{
    ClassFindings, Cloud, CloudError, HealthReport, Instance, InstanceState, LaunchError, LaunchRequest, Launched,
    LookupError, QueueMessage, RebootError, Survey, Termination,
};

const LONG_POLL: Duration = Duration::from_secs(20);

impl SimulatedCloud {
    async fn request(&self, action: &'static str) -> Result<(), CloudError> {
        let Some(link) = &self.link else { return Ok(()) };
        link.request(action).await
    }

    async fn reply(&self, action: &'static str) -> Result<(), CloudError> {
        let Some(link) = &self.link else { return Ok(()) };
        link.reply(action).await
    }

    async fn call<T>(
        &self,
        action: &'static str,
        act: impl FnOnce(&mut Account, Timestamp) -> T,
    ) -> Result<T, CloudError> {
        self.request(action).await?;
        let answer = act(&mut self.account(), self.now());
        self.reply(action).await?;
        Ok(answer)
    }

    async fn wait_for_notices(&self) -> Vec<QueueMessage> {
        loop {
            // Made before looking, so that a notice sent in between still wakes it.
            let sent = self.shared.notice_sent.notified();
            let now = self.now();
            let messages = self.account().queue.receive(now);
            if !messages.is_empty() {
                return messages;
            }
            let next = self.account().queue.next_arrival(now);
            let _sent_or_due = tokio::time::timeout(next.unwrap_or(LONG_POLL), sent).await;
        }
    }
}

#[async_trait]
impl Cloud for SimulatedCloud {
    async fn refresh_catalog(&self) -> Result<(), CloudError> {
        self.call("DescribeInstanceTypes", |_, _| ()).await
    }

    fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.shared.catalog.instance_types(class)
    }

    async fn survey(&self, class: &EC2NodeClass) -> Result<Survey, CloudError> {
        let listed = class.status.as_ref().map_or(&[][..], |status| &status.capacity_reservations);
        let count = |account: &mut Account, now| {
            listed.iter().map(|held| (held.id.as_str().into(), account.free_in(&held.id, now))).collect()
        };
        let free = if listed.is_empty() {
            Default::default()
        } else {
            self.call("DescribeCapacityReservations", count).await?
        };
        let shifted = self.account().shifted_zones.clone();
        let shifted_zones = shifted.iter().filter_map(|zone| self.shared.catalog.zone_id(zone)).collect();
        Ok(Survey { free, placement_group: places::placement_group(class), shifted_zones, ..Survey::default() })
    }

    async fn resolve_class(&self, class: &EC2NodeClass, _: &[Requirements]) -> ClassFindings {
        let releases = self.call("DescribeImages", |account, _| account.releases.clone()).await;
        let mut found = self.shared.catalog.findings(class, releases.as_deref().unwrap_or_default());
        let mut bookings = self.account().bookings.clone();
        bookings.retain(|booking| booking.is_selected_by(class));
        bookings.sort_by(|a, b| a.listed.id.cmp(&b.listed.id));
        found.reservations = Ok(bookings.into_iter().map(|booking| booking.listed).collect());
        match releases {
            Ok(_) => found,
            Err(error) => ClassFindings { amis: Err(LookupError::Unavailable(error)), ..found },
        }
    }

    /// The account keeps no launch templates or instance profiles.
    async fn release_class(&self, _: &EC2NodeClass) -> Result<(), CloudError> {
        self.call("DescribeLaunchTemplates", |_, _| ()).await
    }

    async fn sweep(&self, _: &[String]) -> Result<(), CloudError> {
        self.call("DescribeLaunchTemplates", |_, _| ()).await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        let (cloud, request) = (self.clone(), request.clone());
        sent(async move {
            let refused = |error| LaunchError::Rejected { reason: "RequestLimitExceeded", error };
            cloud.request("CreateFleet").await.map_err(refused)?;
            let defect = cloud.account().defect_of(&request.pool);
            if defect == Some(Defect::LaunchesFail) {
                let message = "You are not authorized to perform this operation".into();
                let error = CloudError { action: "CreateFleet", code: "UnauthorizedOperation".into(), message };
                return Err(LaunchError::Rejected { reason: "Unauthorized", error });
            }
            let launched = cloud.account().launch(&request, &cloud.shared.catalog, cloud.now());
            if defect == Some(Defect::InstancesDie) {
                cloud.shared.notice_sent.notify_waiters();
            }
            let lost = |error| LaunchError::Unacknowledged { reason: "LaunchFailed", error };
            cloud.reply("CreateFleet").await.map(|()| launched).map_err(lost)
        })
        .await
    }

    async fn find_launched(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError> {
        let tagged = |instance: &Instance| instance.launch_id.as_deref() == Some(launch_id);
        self.call("DescribeInstances", |account, now| account.visible(now).filter(tagged).collect()).await
    }

    async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        self.call("DescribeInstances", |account, now| account.visible(now).filter(exists).collect()).await
    }

    async fn get(&self, instance_id: &str) -> Result<Option<Instance>, CloudError> {
        self.call("DescribeInstances", |account, now| account.get(instance_id, now).filter(exists)).await
    }

    async fn end_reason(&self, instance_id: &str) -> Result<Option<String>, CloudError> {
        self.call("DescribeInstances", |account, now| account.end_reason(instance_id, now)).await
    }

    async fn terminate(&self, instance_id: &str) -> Result<Termination, CloudError> {
        let (cloud, id) = (self.clone(), instance_id.to_owned());
        sent(async move { cloud.call("TerminateInstances", |account, now| account.terminate(&id, now)).await }).await
    }

    async fn reboot(&self, instance_id: &str) -> Result<(), RebootError> {
        let (cloud, id, action) = (self.clone(), instance_id.to_owned(), "RebootInstances");
        sent(async move { cloud.call(action, |account, now| account.reboot(&id, now)).await }).await?.map_err(|code| {
            RebootError::Refused(CloudError { action, code: code.into(), message: format!("for {instance_id}") })
        })
    }

    async fn name_instance(&self, instance_id: &str, node: &str, claim: &str) -> Result<(), CloudError> {
        let (action, tags) = ("CreateTags", [("Name", node), ("karpenter.sh/nodeclaim", claim)]);
        if self.call(action, |account, now| account.tag(instance_id, tags, now)).await? {
            return Ok(());
        }
        let message = format!("The instance ID '{instance_id}' does not exist");
        Err(CloudError { action, code: "InvalidInstanceID.NotFound".into(), message })
    }

    async fn receive_notices(&self) -> Result<Option<Vec<QueueMessage>>, CloudError> {
        self.request("ReceiveMessage").await?;
        let messages = tokio::time::timeout(LONG_POLL, self.wait_for_notices()).await.unwrap_or_default();
        self.reply("ReceiveMessage").await?;
        Ok(Some(messages))
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        self.call("DeleteMessage", |account, _| receipts.iter().for_each(|receipt| account.queue.delete(receipt))).await
    }

    async fn health(&self) -> Result<Vec<HealthReport>, CloudError> {
        self.call("DescribeInstanceStatus", |account, now| account.health(now)).await
    }

    /// The account has no request limits of its own.
    fn share_limits(&self, _: u32) {}
}

/// A call that has been sent takes effect even if its caller stops waiting.
async fn sent<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(call).await {
        Ok(answer) => answer,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

fn exists(instance: &Instance) -> bool {
    instance.state != InstanceState::Terminated
}
