//! Boots one pool's instances, which in LocalStack are only records, for the simulated cloud's kubelet.
//!
//! A Node is built from what EC2 says of its instance and from its user data, never from the NodeClaim.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{Instance, InstanceAttributeName};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use joiner_api::labels;
use joiner_cloud::simulated::kubelet::{self, Machines};
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use serde_json::{Value, json};

use super::account::{self, Account};

#[derive(Default)]
struct Booted {
    ids: Mutex<BTreeSet<String>>,
    unregistered: Mutex<Vec<Node>>,
}

impl Machines for Booted {
    fn take_booted(&self) -> Vec<Node> {
        std::mem::take(&mut self.unregistered.lock().unwrap())
    }

    fn is_running(&self, node: &str) -> bool {
        self.ids.lock().unwrap().contains(node)
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub async fn run(client: Client, account: Account, pool: String) {
    let booted = Booted::default();
    let follow = async {
        loop {
            // The next round mends a passing error, and a lasting one fails the test.
            if let Err(error) = boot_new(&account, &pool, &booted).await {
                eprintln!("cannot boot an instance: {error:#}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::join!(follow, kubelet::run(&booted, &client));
}

async fn boot_new(account: &Account, pool: &str, booted: &Booted) -> Result<()> {
    for instance in account.running(pool).await? {
        if !booted.is_running(account::id(&instance)) {
            let node = boot(account, &instance).await?;
            booted.ids.lock().unwrap().insert(account::id(&instance).into());
            booted.unregistered.lock().unwrap().push(node);
        }
    }
    Ok(())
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
            "conditions": kubelet::healthy_conditions(Timestamp::now()),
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
