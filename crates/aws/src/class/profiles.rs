//! The instance profiles of classes that name a role. A profile is never given another role, because running nodes
//! would lose their credentials: a new role gets a new profile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_iam::types::{InstanceProfile, Tag};
use joiner_api::{EC2NodeClass, labels};
use joiner_cloud::{CloudError, LookupError};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::invalid;
use super::query::stated;
use crate::api::{Api, codes};
use crate::memo::Memo;
use crate::{AwsSettings, hash, tags};

const ABSENT: &str = "NoSuchEntity";
const LIST_EVERY: Duration = Duration::from_mins(30);
/// Longer than any launch that may still name a profile which its class has left.
const UNUSED_FOR: Duration = Duration::from_hours(1);

pub(crate) struct Profiles {
    api: Arc<Api>,
    cluster: String,
    /// Without it, nothing is cleaned up.
    reachable: bool,
    /// By the class's path and role.
    resolved: Memo<(String, String), String>,
    sweep: Mutex<Sweep>,
}

#[derive(Default)]
struct Sweep {
    listed: Option<Instant>,
    unused_since: HashMap<String, Instant>,
}

impl Profiles {
    pub fn new(api: Arc<Api>, settings: &AwsSettings) -> Self {
        // A class with a wrong role would otherwise create and delete a profile at every attempt.
        let failure_kept = |error: &CloudError| (!codes::is_transient(&error.code)).then_some(Duration::from_secs(50));
        Self {
            api,
            cluster: settings.cluster_name.clone(),
            reachable: !settings.isolated_vpc,
            resolved: Memo::new(Duration::from_mins(15)).keeping_failures(failure_kept),
            sweep: Mutex::default(),
        }
    }

    pub async fn resolve(&self, class: &EC2NodeClass) -> Result<String, LookupError> {
        match (stated(&class.spec.instance_profile), stated(&class.spec.role)) {
            (Some(profile), _) => Ok(profile.clone()),
            (None, Some(role)) => {
                let role = role.rsplit('/').next().unwrap_or(role);
                Ok(self.resolved.get((self.class_path(class), role.into()), self.provide(class, role)).await?)
            }
            (None, None) => Err(invalid("RoleNotSet", "set spec.role or spec.instanceProfile")),
        }
    }

    async fn provide(&self, class: &EC2NodeClass, role: &str) -> Result<String, CloudError> {
        if let Some(current) = in_status(class)
            && self.holds(current, role).await?
        {
            return Ok(current.into());
        }
        // The name follows from the class and the role, so a lost status write cannot cause a second profile.
        let name = format!("{}_{}", self.cluster, hash::of(&json!([self.class_path(class), role])));
        let is_new = self.create(class, &name).await?;
        let add = self.iam().add_role_to_instance_profile().instance_profile_name(&name).role_name(role);
        match self.api.call("AddRoleToInstanceProfile", add.send()).await {
            Ok(_) => Ok(name),
            Err(_) if self.holds(&name, role).await? => Ok(name),
            Err(error) => {
                if is_new {
                    // Should this fail too, the sweep gets it.
                    self.delete(&name, &[]).await.ok();
                }
                Err(error)
            }
        }
    }

    /// False if it was there already.
    async fn create(&self, class: &EC2NodeClass, name: &str) -> Result<bool, CloudError> {
        let mut tags = tags::of_class(&self.cluster, class);
        tags.insert(labels::REGION.into(), self.api.clients.region.clone());
        let tags = tags.iter().filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok()).collect();
        let request = self.iam().create_instance_profile().instance_profile_name(name).path(self.class_path(class));
        let created = self.api.call("CreateInstanceProfile", request.set_tags(Some(tags)).send()).await;
        Ok(codes::unless("EntityAlreadyExists", created)?.is_some())
    }

    async fn holds(&self, name: &str, role: &str) -> Result<bool, CloudError> {
        // IAM names ignore case.
        let has_role =
            |profile: InstanceProfile| profile.roles.iter().any(|it| it.role_name.eq_ignore_ascii_case(role));
        Ok(self.get(name).await?.is_some_and(has_role))
    }

    pub async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        if !self.reachable {
            return Ok(());
        }
        let mut profiles = match self.list(self.class_path(class)).await {
            // A class that never asked for a profile must not wait for an IAM permission that it never needed.
            Err(error) if class.spec.role.is_none() && error.code == "AccessDenied" => Vec::new(),
            listed => listed?,
        };
        // Older Karpenter releases put the profile outside the class's path.
        if let Some(current) = in_status(class).filter(|_| class.spec.role.is_some())
            && profiles.iter().all(|profile| profile.instance_profile_name != current)
        {
            profiles.extend(self.get(current).await?.filter(|profile| self.was_made_for(profile, class)));
        }
        for profile in profiles {
            self.delete(&profile.instance_profile_name, &profile.roles).await?;
        }
        Ok(())
    }

    fn was_made_for(&self, profile: &InstanceProfile, class: &EC2NodeClass) -> bool {
        let tags: tags::Tags = profile.tags().iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect();
        tags::is_owned(&self.cluster, &tags)
            && tags.get(labels::NODE_CLASS).is_some_and(|it| it == tags::class_name(class))
    }

    /// Deletes the cluster's profiles that this process has seen unused for an hour.
    pub async fn sweep(&self, in_use: &[String]) -> Result<(), CloudError> {
        let mut sweep = self.sweep.lock().await;
        sweep.unused_since.retain(|name, _| !in_use.contains(name));
        if !self.reachable || sweep.listed.is_some_and(|listed| listed.elapsed() < LIST_EVERY) {
            return Ok(());
        }
        sweep.listed = Some(Instant::now());
        let profiles = self.list(self.cluster_path()).await?;
        let (before, mut outcome) = (std::mem::take(&mut sweep.unused_since), Ok(()));
        for profile in profiles.iter().filter(|profile| !in_use.contains(&profile.instance_profile_name)) {
            let name = &profile.instance_profile_name;
            let since = before.get(name).copied().unwrap_or_else(Instant::now);
            sweep.unused_since.insert(name.clone(), since);
            if since.elapsed() >= UNUSED_FOR {
                outcome = outcome.and(self.delete(name, &profile.roles).await);
            }
        }
        outcome
    }

    async fn get(&self, name: &str) -> Result<Option<InstanceProfile>, CloudError> {
        let request = self.iam().get_instance_profile().instance_profile_name(name);
        let answer = codes::unless(ABSENT, self.api.call("GetInstanceProfile", request.send()).await)?;
        Ok(answer.and_then(|answer| answer.instance_profile))
    }

    async fn list(&self, path: String) -> Result<Vec<InstanceProfile>, CloudError> {
        let pages = self.iam().list_instance_profiles().path_prefix(path).into_paginator().send();
        self.api.pages("ListInstanceProfiles", pages, |page| Some(page.instance_profiles)).await
    }

    async fn delete(&self, name: &str, roles: &[aws_sdk_iam::types::Role]) -> Result<(), CloudError> {
        for role in roles {
            let request = self.iam().remove_role_from_instance_profile().instance_profile_name(name);
            let removal = self.api.call("RemoveRoleFromInstanceProfile", request.role_name(&role.role_name).send());
            codes::unless(ABSENT, removal.await)?;
        }
        let request = self.iam().delete_instance_profile().instance_profile_name(name);
        codes::unless(ABSENT, self.api.call("DeleteInstanceProfile", request.send()).await)?;
        tracing::info!(profile = name, "Deleted instance profile");
        Ok(())
    }

    fn cluster_path(&self) -> String {
        format!("/karpenter/{}/{}/", self.api.clients.region, self.cluster)
    }

    fn class_path(&self, class: &EC2NodeClass) -> String {
        format!("{}{}/", self.cluster_path(), class.metadata.uid.as_deref().unwrap_or(tags::class_name(class)))
    }

    fn iam(&self) -> &aws_sdk_iam::Client {
        &self.api.clients.iam
    }
}

fn in_status(class: &EC2NodeClass) -> Option<&str> {
    stated(&class.status.as_ref()?.instance_profile).map(String::as_str)
}
