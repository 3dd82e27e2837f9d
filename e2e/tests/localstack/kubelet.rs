//! Stands in for the kubelets of one pool's instances, which in LocalStack are only records.
//!
//! A Node is built from what EC2 says of its instance and from its user data, never from the NodeClaim.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{Instance, InstanceAttributeName};
use base64::prelude::{BASE64_STANDARD, Engine};
use joiner_api::labels;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::account::{self, Account};

pub async fn run(client: Client, account: Account, pool: String) {
    let mut booted = BTreeSet::new();
    loop {
        // A pod may go between the list and the write. The next round mends that, and a lasting error fails the test.
        if let Err(error) = round(&client, &account, &pool, &mut booted).await {
            eprintln!("stand-in kubelet: {error:#}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn round(client: &Client, account: &Account, pool: &str, booted: &mut BTreeSet<String>) -> Result<()> {
    for instance in account.running(pool).await? {
        if !booted.contains(account::id(&instance)) {
            Api::all(client.clone()).create(&PostParams::default(), &boot(account, &instance).await?).await?;
            booted.insert(account::id(&instance).into());
        }
    }
    for pod in Api::<Pod>::all(client.clone()).list(&ListParams::default()).await? {
        if pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).is_some_and(|node| booted.contains(node)) {
            tend(client, &pod).await?;
        }
    }
    Ok(())
}

async fn tend(client: &Client, pod: &Pod) -> Result<()> {
    let (pods, name) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), pod.name_any());
    if pod.metadata.deletion_timestamp.is_some() {
        pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
    } else if !is_running(pod) {
        let status = json!({"status": {"phase": "Running", "conditions": [ready()]}});
        pods.patch_status(&name, &PatchParams::default(), &Patch::Strategic(status)).await?;
    }
    Ok(())
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}

async fn boot(account: &Account, instance: &Instance) -> Result<Node> {
    let (id, settings) = (account::id(instance), bottlerocket_settings(account, instance).await?);
    let instance_type = instance.instance_type().context("the instance has no type")?;
    let zone = instance.placement().and_then(|it| it.availability_zone()).context("the instance has no zone")?;
    let described = account.ec2.describe_instance_types().instance_types(instance_type.clone()).send().await?;
    let shape = described.instance_types().first().context("the instance's type is unknown")?;
    let cores = shape.v_cpu_info().and_then(|it| it.default_v_cpus()).context("the type has no CPUs")?;
    let memory = shape.memory_info().and_then(|it| it.size_in_mib()).context("the type has no memory")? * 95 / 100;
    let resources = |millicores: i32, mebibytes: i64| {
        let (cpu, memory, pods) =
            (format!("{millicores}m"), format!("{mebibytes}Mi"), settings["max-pods"].to_string());
        json!({"cpu": cpu, "memory": memory, "pods": pods, "ephemeral-storage": "20Gi"})
    };

    let mut node_labels = settings["node-labels"].clone();
    let own = [(labels::HOSTNAME, id), (labels::OS, "linux"), (labels::ARCH, "amd64"), (labels::ZONE, zone)];
    for (key, value) in own.into_iter().chain([(labels::INSTANCE_TYPE, instance_type.as_str())]) {
        node_labels[key] = value.into();
    }
    let taints = settings["node-taints"].as_object().into_iter().flatten().flat_map(|(key, all)| {
        let parts = all.as_array().into_iter().flatten().filter_map(|it| it.as_str()?.split_once(':'));
        parts.map(move |(value, effect)| json!({"key": key, "value": value, "effect": effect}))
    });
    Ok(serde_json::from_value(json!({
        "metadata": {"name": id, "labels": node_labels},
        "spec": {"providerID": format!("aws:///{zone}/{id}"), "taints": taints.collect::<Vec<_>>()},
        "status": {
            "capacity": resources(cores * 1000, memory),
            "allocatable": resources(cores * 1000 - 60, memory - 300),
            "conditions": [ready()],
        },
    }))?)
}

/// The table `settings.kubernetes` of the instance's user data.
pub async fn bottlerocket_settings(account: &Account, instance: &Instance) -> Result<Value> {
    let request = account.ec2.describe_instance_attribute().instance_id(account::id(instance));
    let reply = request.attribute(InstanceAttributeName::UserData).send().await?;
    let encoded = reply.user_data().and_then(|it| it.value()).context("the instance has no user data")?;
    let document: Value = toml::from_str(&String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)?;
    Ok(document["settings"]["kubernetes"].clone())
}

fn ready() -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    json!({"type": "Ready", "status": "True", "lastTransitionTime": now})
}
