//! Empties a cluster for the next test, which takes far less CPU than starting another.

use anyhow::Result;
use joiner_api::{CapacityBuffer, EC2NodeClass, NodeClaim, NodeOverlay, NodePool};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Pod, ResourceQuota};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::until;

/// No Joiner may be running. A test that makes an object that is not listed here needs `Scene::disposable`.
pub async fn reset(client: &Client) -> Result<()> {
    let (all, default) = (ListParams::default, Some("default"));
    // Owners come before what they would make anew.
    let collections = [
        (api::<Deployment>(client, default), all()),
        (api::<ReplicaSet>(client, default), all()),
        (api::<DaemonSet>(client, default), all()),
        (api::<Job>(client, default), all()),
        (api::<PodDisruptionBudget>(client, default), all()),
        (api::<ResourceQuota>(client, default), all()),
        (api::<CapacityBuffer>(client, default), all()),
        (api::<Pod>(client, default), all()),
        (api::<Node>(client, None), all()),
        (api::<NodeClaim>(client, None), all()),
        (api::<NodePool>(client, None), all()),
        (api::<NodeOverlay>(client, None), all()),
        (api::<EC2NodeClass>(client, None), all()),
        (api::<Lease>(client, Some("kube-node-lease")), all()),
        (api::<Lease>(client, Some("kube-system")), all().labels("!apiserver.kubernetes.io/identity")),
        (api::<ConfigMap>(client, Some("kube-system")), all().fields("metadata.name=joiner-simulated-cloud")),
        (api::<ConfigMap>(client, Some("kube-system")), all().labels("joiner.sh/history")),
        (api::<Event>(client, default), all()),
    ];
    until("the cluster is empty", async || {
        let mut was_empty = true;
        for (api, which) in &collections {
            was_empty &= !delete(api, which).await?;
        }
        Ok(was_empty)
    })
    .await
}

fn api<K: Resource<DynamicType = ()>>(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<K>(&());
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}

/// Waits for no finalizer or kubelet. Returns whether there was anything to delete.
async fn delete(api: &Api<DynamicObject>, which: &ListParams) -> Result<bool> {
    let objects = api.list_metadata(which).await?.items;
    let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    for object in objects.iter().filter(|object| !object.finalizers().is_empty()) {
        match api.patch_metadata(&object.name_any(), &PatchParams::default(), &release).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            outcome => drop(outcome?),
        }
    }
    if !objects.is_empty() {
        api.delete_collection(&DeleteParams::background().grace_period(0), which).await?;
    }
    Ok(!objects.is_empty())
}
