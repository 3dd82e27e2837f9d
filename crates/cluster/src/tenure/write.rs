//! Fenced writes. Each checks the tenure just before it is sent, and its reply is in the snapshot when it returns.

use http::Method;
use joiner_api::NodeClaim;
use serde_json::{Map, Value, json};

use super::Tenure;
use crate::api::{DEADLINE, Lane};
use crate::store::Entry;
use crate::{ApiError, Resource, Target};

impl Tenure {
    /// The claim must have a name, so that trying again after a lost reply is a `Conflict` and not a second claim.
    pub async fn create(&self, claim: &NodeClaim) -> Result<Target, ApiError> {
        let body = serde_json::to_value(claim).map_err(ApiError::unknown)?;
        let reply = self.write(Resource::Claims, Method::POST, &Resource::Claims.path(""), "", &body).await?;
        self.kube().fold(Resource::Claims, &reply)
    }

    pub async fn create_pod(&self, namespace: &str, pod: &Value) -> Result<(), ApiError> {
        let reply = self.write(Resource::Pods, Method::POST, &Resource::Pods.path(namespace), "", pod).await?;
        self.kube().fold(Resource::Pods, &reply).map(drop)
    }

    /// A patch that goes ahead of the replica's other writes. A handover does not wait for it, so it must be one that
    /// is right whoever owns the object.
    pub async fn patch_urgently(&self, target: Target, patch: Value) -> Result<Target, ApiError> {
        let _turn = self.kube().api().rush.join().await?;
        self.kube().api().pace(target.resource).turn().await;
        let reply = self.send(Method::PATCH, &target.path(), &fenced(&target, patch)).await;
        self.kube().fold(target.resource, &self.kube().heed_absence(&target, reply)?)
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
        self.kube().fold(target.resource, &reply)
    }

    async fn delete_with(&self, target: Target, mut options: Value) -> Result<(), ApiError> {
        options["preconditions"] = preconditions(&target).into();
        let reply = self.write_to(&target, Method::DELETE, "", &options).await?;
        // The reply is the object while something holds it back, and otherwise a Status or its last state.
        match Entry::read(target.resource, &reply).ok().filter(|entry| entry.lingers) {
            Some(entry) => self.kube().store().fold(entry),
            None => self.kube().store().forget(&target),
        }
        Ok(())
    }

    async fn write_to(&self, target: &Target, method: Method, suffix: &str, body: &Value) -> Result<String, ApiError> {
        let reply = self.write(target.resource, method, &target.path(), suffix, body).await;
        self.kube().heed_absence(target, reply)
    }

    async fn write(
        &self,
        resource: Resource,
        method: Method,
        path: &str,
        suffix: &str,
        body: &Value,
    ) -> Result<String, ApiError> {
        let (api, lane, path) = (self.kube().api(), Lane::of(resource, &method, suffix), [path, suffix].concat());
        api.wait_out_hold(&method, &path).await;
        let _of_pool = self.0.lanes.enter(lane).await?;
        self.check()?;
        api.rush.give_way().await;
        api.pace(resource).turn().await;
        let _turn = self.0.lanes.turn(lane, &api.writes).await?;
        self.send(method, &path, body).await
    }

    /// Any hold is waited out first, because nothing may come between the check and the write.
    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<String, ApiError> {
        self.kube().api().wait_out_hold(&method, path).await;
        self.check()?;
        self.kube().api().send(method, path, Some(body), DEADLINE).await
    }

    /// Call it before each request that changes the cloud. Writes to the cluster do so themselves.
    pub fn check(&self) -> Result<(), ApiError> {
        if self.is_valid() { Ok(()) } else { Err(ApiError::Deposed) }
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
