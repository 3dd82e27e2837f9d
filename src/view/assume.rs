//! Fills in what files lack for a plan, from the samples, and says so.

use joiner_api::labels;
use joiner_cluster::{Resource, survey};
use joiner_planner::model::PodClass;
use serde_json::{Value, json};

use super::{View, edits};
use crate::input::{self, Input};
use crate::output::Failure;

const POOL: &str = include_str!("../../config/samples/nodepool.yaml");
const CLASS: &str = include_str!("../../config/samples/ec2nodeclass.yaml");
const WORKLOAD: &str = include_str!("../../config/samples/workload.yaml");
/// The DeviceClasses that the drivers' charts make, each with its selector.
const DEVICE_CLASSES: [(&str, &str); 2] = [
    ("gpu.nvidia.com", "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"),
    (
        "efa.networking.k8s.aws",
        "device.driver == 'dra.net' && device.attributes['dra.net'].pciDevice == 'Elastic Fabric Adapter (EFA)'",
    ),
];

pub fn what_is_missing(view: &mut View, input: &Input) -> Result<(), Failure> {
    let has_own_demand = !view.workloads.is_empty()
        || !view.cluster.gangs().is_empty()
        || view.cluster.pools.values().any(|pool| pool.is_static())
        || input.manifests.iter().any(|manifest| manifest.kind() == "CapacityBuffer");
    if view.cluster.pools.is_empty() {
        pools(view)?;
    }
    for pool in view.cluster.pools.clone().values() {
        let name = pool.node_class();
        if !view.cluster.node_classes.contains_key(name) {
            add(view, CLASS, |class| class["metadata"]["name"] = name.into())?;
            let note =
                format!("EC2NodeClass {name:?} was not given. It is taken to run AL2023, with the default disk.");
            view.assumptions.push(note);
        }
    }
    device_classes(view, input);
    if !has_own_demand {
        // The sample is there to show what the pools buy, so their taints must not keep it out.
        add(view, WORKLOAD, |it| it["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]))?;
        let note = "No workload was given. The sample is 30 pods of 750m CPU and 1Gi, and 3 of 500m and 6Gi.";
        view.assumptions.push(note.into());
    }
    Ok(())
}

fn device_classes(view: &mut View, input: &Input) {
    let claims = input.manifests.iter().filter(|it| it.kind().starts_with("ResourceClaim"));
    let specs = claims.flat_map(|it| [&it.value["spec"], &it.value["spec"]["spec"]]);
    let requests: Vec<_> = specs.filter_map(|spec| spec["devices"]["requests"].as_array()).flatten().collect();
    for (name, selector) in DEVICE_CLASSES {
        let is_named = requests.iter().any(|request| request["exactly"]["deviceClassName"] == name);
        if is_named && !view.cluster.devices.classes.contains_key(name) {
            let class = json!({"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": selector}}]}});
            survey::put(&mut view.cluster, Resource::DeviceClasses, &class.to_string()).expect("it is well formed");
            view.assumptions.push(format!("DeviceClass {name:?} was not given. It is taken to be its driver's own."));
        }
    }
}

fn pools(view: &mut View) -> Result<(), Failure> {
    let class = view.cluster.node_classes.keys().min_by_key(|name| *name != "default").cloned();
    let pool = |view: &mut View, name: &str, weight: i32, capacity_type: Option<&str>| {
        add(view, POOL, |pool| {
            (pool["metadata"]["name"], pool["spec"]["weight"]) = (name.into(), weight.into());
            // A limit that the user never chose must not leave pods out.
            pool["spec"]["limits"] = json!({});
            let spec = &mut pool["spec"]["template"]["spec"];
            spec["nodeClassRef"]["name"] = class.as_deref().unwrap_or("default").into();
            if let Some(only) = capacity_type {
                spec["requirements"] = json!([{"key": labels::CAPACITY_TYPE, "operator": "In", "values": [only]}]);
            }
        })
    };
    pool(view, "default", 3, None)?;
    let mut note = "No NodePool was given. \"default\" buys on-demand c, m and r types from generation 5.".to_owned();
    let is_choosy = |class: &PodClass| {
        class.node_terms.iter().any(|term| !term.is_empty())
            || class.uses_device_claims
            || class.requests.iter().any(|(it, _)| it.contains('/'))
    };
    let requested = view.cluster.gangs().values().flat_map(|gang| gang.pod_sets()).map(|set| &set.pod.class);
    if view.workloads.iter().map(|workload| &workload.class).chain(requested).any(|class| is_choosy(class)) {
        pool(view, "other", 2, Some("on-demand"))?;
        pool(view, "spot", 1, Some("spot"))?;
        note += " \"other\" and \"spot\" buy any type, for the pods that it cannot serve.";
    }
    view.assumptions.push(note);
    Ok(())
}

fn add(view: &mut View, sample: &str, change: impl Fn(&mut Value)) -> Result<(), Failure> {
    let mut input = input::read_built_in("the sample", sample)?;
    input.manifests.iter_mut().for_each(|manifest| change(&mut manifest.value));
    edits::apply(view, &input).map(drop)
}
