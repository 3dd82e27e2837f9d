//! Finds the account, and says why a start failed.

use joiner_cloud::{CatalogFileError, CloudError};

use crate::{CaBundleError, Clients};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no AWS region is configured: set AWS_REGION")]
    NoRegion,
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error("cannot discover cluster {name}: {error}")]
    Cluster { name: String, error: CloudError },
    #[error("cannot load EC2's instance types: {0}")]
    Catalog(CloudError),
    #[error(transparent)]
    CatalogFile(#[from] CatalogFileError),
    #[error(
        "ENABLE_ZONAL_SHIFT is set, and the cluster's zonal shifts cannot be read (is the feature on in EKS?): {0}"
    )]
    ZonalShift(CloudError),
}

/// Finds the region and credentials as the AWS CLI does.
pub(crate) async fn clients() -> Result<Clients, ConnectError> {
    Clients::from_environment().await?.ok_or(ConnectError::NoRegion)
}
