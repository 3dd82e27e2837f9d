//! The tags that mark a resource as this cluster's. The IAM policy allows no call without them.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};
use joiner_api::{EC2NodeClass, labels};

pub const CLUSTER: &str = "eks:eks-cluster-name";
pub const CLAIM: &str = "karpenter.sh/nodeclaim";
pub const LAUNCH_ID: &str = "joiner.sh/launch-id";
const OWNER_PREFIX: &str = "kubernetes.io/cluster";

pub type Tags = BTreeMap<String, String>;

pub fn class_name(class: &EC2NodeClass) -> &str {
    class.metadata.name.as_deref().unwrap_or_default()
}

fn owner_key(cluster: &str) -> String {
    format!("{OWNER_PREFIX}/{cluster}")
}

pub fn of_class(cluster: &str, class: &EC2NodeClass) -> Tags {
    let mut tags = class.spec.tags.clone();
    tags.insert(owner_key(cluster), "owned".into());
    tags.insert(CLUSTER.into(), cluster.into());
    tags.insert(labels::NODE_CLASS.into(), class_name(class).into());
    tags
}

pub fn of_pool(cluster: &str, class: &EC2NodeClass, pool: &str) -> Tags {
    let mut tags = of_class(cluster, class);
    tags.insert(labels::NODE_POOL.into(), pool.into());
    tags
}

pub fn is_owned(cluster: &str, tags: &Tags) -> bool {
    tags.contains_key(&owner_key(cluster)) || tags.get(CLUSTER).is_some_and(|name| name == cluster)
}

/// Whether a class may not set this key, because it is AWS's, or ownership or launching once depends on it.
pub fn is_reserved(key: &str) -> bool {
    matches!(key, "" | CLUSTER | CLAIM | LAUNCH_ID | labels::NODE_POOL | labels::NODE_CLASS)
        || key.starts_with(OWNER_PREFIX)
        || key.starts_with("aws:")
}

pub fn to_ec2(tags: &Tags) -> Vec<Tag> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

pub fn from_ec2(tags: &[Tag]) -> Tags {
    tags.iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
}

pub fn specification(resource: ResourceType, tags: &Tags) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(Some(to_ec2(tags))).build()
}
