//! Fenced writes. Each checks the tenure just before it is sent, and its reply is in the snapshot when it returns.

use http::Method;
use joiner_api::NodeClaim;
use serde_json::{Map, Value, json};

use super::lanes::Lane;
use super::{ApiError, DEADLINE, Resource, Target};
use crate::cluster::Entry;
use crate::{Replica, Tenure};

impl Tenure {
    /// The claim must have a name, so that trying again after a lost reply is a `Conflict` and not a second claim.
    pub async fn create(&self, claim: &NodeClaim) -> Result<Target, ApiError> {
        let body = serde_json::to_value(claim).map_err(ApiError::unknown)?;
        let reply = self.write(Resource::Claims, Method::POST, &Resource::Claims.path(""), "", &body).await?;
        self.replica().fold(Resource::Claims, &reply)
    }

    pub(crate) async fn create_pod(&self, namespace: &str, pod: &Value) -> Result<(), ApiError> {
        let reply = self.write(Resource::Pods, Method::POST, &Resource::Pods.path(namespace), "", pod).await?;
        self.replica().fold(Resource::Pods, &reply).map(drop)
    }

    /// A patch that goes ahead of the replica's other writes. A handover does not wait for it, so it must be one that
    /// is right whoever owns the object.
    pub(crate) async fn patch_urgently(&self, target: Target, patch: Value) -> Result<Target, ApiError> {
        let (api, path) = (&self.replica().0.api, target.path());
        let _turn = api.rush.join().await?;
        api.paces[target.resource as usize].turn().await;
        api.holds.wait(&Method::PATCH, &path).await;
        self.check()?;
        let reply = api.send(Method::PATCH, &path, Some(&fenced(&target, patch)), DEADLINE).await;
        self.replica().fold(target.resource, &self.replica().heed_absence(&target, reply)?)
    }

    /// A JSON merge patch: `null` removes a key, and a list replaces the whole list. Answers with the new version.
    pub async fn patch(&self, target: Target, patch: Value) -> Result<Target, ApiError> {
        self.merge(target, "", patch).await
    }

    /// `status` is merged into the object's `status`.
    pub async fn patch_status(&self, target: Target, status: Value) -> Result<Target, ApiError> {
        self.merge(target, "/status", json!({ "status": status })).await
    }

    pub async fn delete(&self, target: Target) -> Result<(), ApiError> {
        self.delete_with(target, json!({})).await
    }

    /// Deletes a pod with a grace period other than its own.
    pub async fn delete_within(&self, target: Target, grace_seconds: i64) -> Result<(), ApiError> {
        self.delete_with(target, json!({ "gracePeriodSeconds": grace_seconds })).await
    }

    /// The reply does not hold the pod, so the snapshot shows the eviction only when the watch does.
    pub async fn evict(&self, pod: Target) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.key.name, "namespace": pod.key.namespace },
            "deleteOptions": { "preconditions": preconditions(&pod) },
        });
        self.write_to(&pod, Method::POST, "/eviction", &eviction).await.map(drop)
    }

    async fn merge(&self, target: Target, subresource: &str, patch: Value) -> Result<Target, ApiError> {
        let reply = self.write_to(&target, Method::PATCH, subresource, &fenced(&target, patch)).await?;
        self.replica().fold(target.resource, &reply)
    }

    async fn delete_with(&self, target: Target, mut options: Value) -> Result<(), ApiError> {
        options["preconditions"] = preconditions(&target).into();
        let reply = self.write_to(&target, Method::DELETE, "", &options).await?;
        // The reply is the object while something holds it back, and otherwise a Status or its last state.
        match Entry::read(target.resource, &reply).ok().filter(|entry| entry.lingers) {
            Some(entry) => self.replica().0.store.fold(entry),
            None => self.replica().0.store.forget(&target),
        }
        Ok(())
    }

    async fn write_to(&self, target: &Target, method: Method, suffix: &str, body: &Value) -> Result<String, ApiError> {
        let reply = self.write(target.resource, method, &target.path(), suffix, body).await;
        self.replica().heed_absence(target, reply)
    }

    async fn write(
        &self,
        resource: Resource,
        method: Method,
        path: &str,
        suffix: &str,
        body: &Value,
    ) -> Result<String, ApiError> {
        let (api, lane, path) = (&self.replica().0.api, Lane::of(resource, &method, suffix), [path, suffix].concat());
        api.holds.wait(&method, &path).await;
        let _of_pool = self.lanes().enter(lane).await?;
        self.check()?;
        api.rush.give_way().await;
        api.paces[resource as usize].turn().await;
        let _turn = self.lanes().turn(lane, &api.writes).await?;
        // A hold may have begun meanwhile, and nothing may come between the check and the write.
        api.holds.wait(&method, &path).await;
        self.check()?;
        api.send(method, &path, Some(body), DEADLINE).await
    }

    fn check(&self) -> Result<(), ApiError> {
        if self.is_valid() { Ok(()) } else { Err(ApiError::Deposed) }
    }
}

impl Replica {
    pub(crate) async fn read(&self, target: Target) -> Result<Target, ApiError> {
        self.0.api.paces[target.resource as usize].turn().await;
        let reply = self.heed_absence(&target, self.0.api.get(&target.path()).await)?;
        self.fold(target.resource, &reply)
    }

    fn fold(&self, resource: Resource, reply: &str) -> Result<Target, ApiError> {
        let entry =
            Entry::read_unless(resource, reply, |it| self.0.store.has_watched(it)).map_err(ApiError::unknown)?;
        let target = entry.target.clone();
        if entry.is_finalized {
            self.0.store.forget(&target)
        } else {
            self.0.store.fold(entry)
        }
        Ok(target)
    }

    fn heed_absence(&self, target: &Target, reply: Result<String, ApiError>) -> Result<String, ApiError> {
        if reply == Err(ApiError::NotFound) {
            self.0.store.forget(target);
        }
        reply
    }
}

fn fenced(target: &Target, mut patch: Value) -> Value {
    for (field, value) in preconditions(target) {
        patch["metadata"][field] = value;
    }
    patch
}

fn preconditions(target: &Target) -> Map<String, Value> {
    let uid = (!target.uid.is_empty()).then(|| ("uid".into(), target.uid.as_str().into()));
    let version = target.version.map(|version| ("resourceVersion".into(), version.to_string().into()));
    uid.into_iter().chain(version).collect()
}
