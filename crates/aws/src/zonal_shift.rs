//! The zones that Application Recovery Controller has shifted the cluster's traffic away from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus};
use jiff::Timestamp;
use joiner_cloud::CloudError;
use smol_str::SmolStr;
use tokio::sync::watch;

use crate::api::{Api, timestamp};
use crate::cluster::Cluster;
use crate::memo::Memo;

/// A zone's id, and when its shift ends. An autoshift has no end until AWS gives it one.
type Shift = (SmolStr, Option<Timestamp>);

pub(crate) struct ZonalShifts {
    api: Arc<Api>,
    cluster_arn: String,
    /// The surveys of all classes share one call.
    asked: Memo<(), ()>,
    last_seen: watch::Sender<Vec<Shift>>,
}

impl ZonalShifts {
    /// Fails if the shifts cannot be read, because the operator counts on them being followed.
    pub async fn connect(api: Arc<Api>, cluster: &Cluster) -> Result<Self, CloudError> {
        let (cluster_arn, asked) = (cluster.arn().await?, Memo::new(Duration::from_secs(10)));
        let shifts = Self { api, cluster_arn, asked, last_seen: watch::Sender::default() };
        shifts.asked.get((), shifts.ask()).await?;
        Ok(shifts)
    }

    /// While the service cannot be reached, the shifts last seen hold until they expire.
    pub async fn zones(&self) -> BTreeSet<SmolStr> {
        let ask =
            async { self.ask().await.inspect_err(|error| tracing::error!(%error, "could not read zonal shifts")) };
        self.asked.get((), ask).await.ok();
        let (seen, now) = (self.last_seen.borrow(), Timestamp::now());
        seen.iter().filter(|(_, end)| end.is_none_or(|end| now < end)).map(|(zone, _)| zone.clone()).collect()
    }

    async fn ask(&self) -> Result<(), CloudError> {
        let request = self.api.clients.arc.get_managed_resource().resource_identifier(&self.cluster_arn);
        let answer = self.api.call("GetManagedResource", request.send()).await?;
        let manual = answer.zonal_shifts().iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
        let automatic =
            answer.autoshifts().iter().filter(|shift| shift.applied_status == AutoshiftAppliedStatus::Applied);
        let manual = manual.map(|shift| (shift.away_from().into(), timestamp(shift.expiry_time())));
        self.last_seen.send_replace(manual.chain(automatic.map(|shift| (shift.away_from().into(), None))).collect());
        Ok(())
    }
}
