//! What a shadow asks of a cloud, to check Joiner's launches against another controller's. No call changes anything.

use async_trait::async_trait;

use crate::{CloudError, Instance, LaunchRequest, LookupError};

#[async_trait]
pub trait Inspector: Send + Sync + 'static {
    /// Where the template that the request's first option would get differs in meaning from the instance's own.
    /// `None` if that template is gone.
    async fn compare(
        &self,
        request: &LaunchRequest,
        instance: &Instance,
    ) -> Result<Option<Vec<Difference>>, LookupError>;

    /// The list price of the instance's offering at this moment, if the cloud tells it.
    async fn quote(&self, instance: &Instance) -> Result<Option<f64>, CloudError>;

    /// Asks whether the launch would be allowed. An error is no answer.
    async fn dry_run(&self, request: &LaunchRequest, tagging: Tagging) -> Result<DryRun, LookupError>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub in_user_data: bool,
    /// Holds no name of the user's.
    pub field: String,
    /// The part of the field that the user has named.
    pub item: Option<String>,
    /// A value that may be a secret is only said to be there.
    pub joiner: Option<String>,
    pub found: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tagging {
    Joiners,
    /// Without the tags that only Joiner sets.
    Karpenters,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DryRun {
    Passed,
    Refused(CloudError),
}
