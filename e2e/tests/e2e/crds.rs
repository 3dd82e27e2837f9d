//! What a real API server makes of the CRDs. The tables hold, for each row, a field of the spec, its value in YAML,
//! and for a bad value a part of the complaint.

mod node_classes;
mod node_pools;
mod others;

use anyhow::{Result, ensure};
use joiner_api::{CapacityBuffer, EC2NodeClass, NodeClaim, NodePool, hash};
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{Scene, project_path};
use kube::api::{DynamicObject, PostParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, core::GroupVersionKind};
use serde_json::json;

/// Creates `base` with each row's change, as a dry run, and reports every row with the wrong outcome.
async fn check_table(scene: &Scene, base: Manifest, good: &[(&str, &str)], bad: &[(&str, &str, &str)]) -> Result<()> {
    let kind = GroupVersionKind::try_from(serde_json::from_value::<kube::core::TypeMeta>(base.0.clone())?)?;
    let (resource, capabilities) = pinned_kind(&scene.client(), &kind).await?;
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Cluster => Api::all_with(scene.client(), &resource),
        Scope::Namespaced => Api::default_namespaced_with(scene.client(), &resource),
    };
    let create = async |field: &str, value| {
        let object = serde_json::from_value(base.clone().set(&format!("spec.{field}"), value).0).expect("an object");
        api.create(&PostParams { dry_run: true, ..PostParams::default() }, &object).await.map_err(|error| match error {
            kube::Error::Api(status) => status.message,
            other => other.to_string(),
        })
    };
    let mut surprises = Vec::new();
    for &(field, value) in good {
        let pointer = format!("/spec/{}", field.replace('.', "/"));
        match create(field, value).await {
            Ok(stored) if stored.data.pointer(&pointer).is_some() => {}
            outcome => surprises.push(format!("{field}: {value} should be kept, but: {outcome:?}")),
        }
    }
    for &(field, value, complaint) in bad {
        let name = field.rsplit('.').next().unwrap_or(field);
        match create(field, value).await {
            Err(message) if message.contains(complaint) && message.contains(name) => {}
            outcome => {
                surprises.push(format!("{field}: {value} should be refused with {complaint:?}, but: {outcome:?}"))
            }
        }
    }
    ensure!(surprises.is_empty(), "{}", surprises.join("\n"));
    Ok(())
}

#[tokio::test]
async fn bad_manifests_are_refused_by_field_and_good_ones_kept() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    let outcomes = [
        check_table(&scene, manifests::pool("p"), node_pools::GOOD, node_pools::BAD).await,
        check_table(
            &scene,
            manifests::pool("p").set("spec.replicas", "1"),
            node_pools::GOOD_STATIC,
            node_pools::BAD_STATIC,
        )
        .await,
        check_table(&scene, manifests::node_class("c"), node_classes::GOOD, node_classes::BAD).await,
        check_table(&scene, manifests::claim("c"), others::GOOD_CLAIMS, others::BAD_CLAIMS).await,
        check_table(&scene, manifests::overlay("o"), others::GOOD_OVERLAYS, others::BAD_OVERLAYS).await,
        check_table(&scene, manifests::overlay("o").set("spec.price", "'1'"), &[], others::BAD_PRICED_OVERLAYS).await,
        check_table(&scene, manifests::buffer("b"), others::GOOD_BUFFERS, others::BAD_BUFFERS).await,
    ];
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn samples_apply_and_are_listed_with_their_columns() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    scene.apply_path(&project_path("config/samples")).await?;
    scene.apply_path(&project_path("config/samples/overlay")).await?;
    scene.apply(manifests::claim("one").set("metadata.labels", "{node.kubernetes.io/instance-type: m5.large}")).await?;
    let listing = scene.kubectl("get karpenter -o wide").await?.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "NAME READY AGE ROLE ec2nodeclass.karpenter.k8s.aws/default",
        "NAME TYPE CAPACITY ZONE NODE READY AGE IMAGEID ID NODEPOOL NODECLASS DRIFTED nodeclaim.karpenter.sh/one m5.large",
        "NAME READY AGE WEIGHT nodeoverlay.karpenter.sh/m-discount",
        "NAME NODECLASS NODES READY AGE WEIGHT CPU MEMORY nodepool.karpenter.sh/default default",
    ] {
        assert!(listing.contains(part), "{part:?} is not in {listing}");
    }
    Ok(())
}

#[tokio::test]
async fn server_fills_in_the_defaults_that_the_types_assume() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    scene.apply_all([manifests::pool("one"), manifests::claim("one"), manifests::buffer("one")]).await?;
    let field = async |object: &str, path: &str| -> Result<serde_json::Value> {
        let stored: serde_json::Value = serde_json::from_str(&scene.kubectl(&format!("get {object} -o json")).await?)?;
        Ok(stored.pointer(path).cloned().unwrap_or_default())
    };
    assert_eq!(
        field("nodepool/one", "/spec/disruption").await?,
        json!({"consolidateAfter": "0s", "consolidationPolicy": "WhenEmptyOrUnderutilized", "budgets": [{"nodes": "10%"}]})
    );
    assert_eq!(field("nodepool/one", "/spec/template/spec/expireAfter").await?, "720h");
    assert_eq!(field("nodeclaim/one", "/spec/expireAfter").await?, "720h");
    assert_eq!(field("cb/one", "/spec/provisioningStrategy").await?, "buffer.x-k8s.io/active-capacity");
    assert_eq!(
        field("ec2nc/default", "/spec/metadataOptions").await?,
        json!({"httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 1, "httpTokens": "required"})
    );

    let pool: NodePool = serde_json::from_value(manifests::pool("one").0)?;
    let claim: NodeClaim = serde_json::from_value(manifests::claim("one").0)?;
    let buffer: CapacityBuffer = serde_json::from_value(manifests::buffer("one").0)?;
    let class: EC2NodeClass = serde_json::from_value(manifests::node_class("default").0)?;
    assert_eq!(scene.get::<NodePool>("one").await?.spec, pool.spec);
    assert_eq!(scene.get::<NodeClaim>("one").await?.spec, claim.spec);
    assert_eq!(scene.get::<CapacityBuffer>("one").await?.spec, buffer.spec);
    assert_eq!(hash::class_hash(&scene.get::<EC2NodeClass>("default").await?.spec), hash::class_hash(&class.spec));
    Ok(())
}

#[tokio::test]
async fn what_is_immutable_cannot_be_edited() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    let (pool, claim) = (|| manifests::pool("dynamic"), || manifests::claim("one"));
    scene.apply_all([pool(), claim(), manifests::pool("static").set("spec.replicas", "1")]).await?;
    let edits = [
        (claim().set("spec.expireAfter", "720h0m0s"), "spec is immutable"),
        (pool().set("spec.template.spec.nodeClassRef.kind", "Other"), "nodeClassRef.kind is immutable"),
        (pool().set("spec.template.spec.nodeClassRef.group", "other.io"), "nodeClassRef.group is immutable"),
        (pool().set("spec.replicas", "1"), "replicas cannot be added"),
        (manifests::pool("static"), "replicas cannot be added to or removed"),
        (pool().set("spec.wieght", "1"), "unknown field \"spec.wieght\""),
    ];
    for (edit, complaint) in edits {
        let error = scene.apply(&edit).await.expect_err(complaint).to_string();
        assert!(error.contains(complaint), "{error}");
    }
    scene.apply(pool().set("spec.template.spec.nodeClassRef.name", "other")).await?;
    scene.kubectl("scale nodepool static --replicas 3").await?;
    assert_eq!(scene.get::<NodePool>("static").await?.spec.replicas, Some(3));
    Ok(())
}
