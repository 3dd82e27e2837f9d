//! Reservations, image soak and spot that learns, against the real CRDs.

use anyhow::{Context, Result};
use joiner_api::{EC2NodeClass, labels};
use joiner_e2e::{Scene, manifests};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::Value;

use super::{cloud_orders, has_replaced, node_fillers, pool_of, stays};

#[tokio::test]
async fn a_reservation_is_filled_first_and_a_young_image_is_held_back() -> Result<()> {
    let mut scene = Scene::without_joiner().await?;
    let orders = "{image: v2, reservations: 'cr-1:m5.large:us-east-1b:2:block-until-2100-01-01T00:00:00Z'}";
    scene.apply(cloud_orders(orders)).await?;
    let class = manifests::node_class("default")
        .set("spec.capacityReservationSelectorTerms", "[{id: cr-1}]")
        .set("metadata.annotations", "{joiner.sh/image-min-age: 168h}");
    let pool = pool_of("default", "m5.large").set("spec.template.spec.requirements.1.values", "[reserved, on-demand]");
    scene.apply_all([class, pool, node_fillers("web", 3)]).await?;
    scene.add_replica("joiner-0", &[]).await?;

    let fleet = scene.fleet_when("three pods run", |fleet| fleet.running == 3 && fleet.is_settled()).await?;
    let kinds = fleet.claims.iter().map(|claim| claim.metadata.labels.as_ref()?.get(labels::RESERVATION_TYPE));
    assert_eq!(kinds.flatten().collect::<Vec<_>>(), ["capacity-block"; 2]);
    assert_eq!(fleet.nodes.iter().filter(|node| node.capacity_type == "reserved").count(), 2);
    scene.event("ImageSoaking", "joiner.sh/image-min-age").await?;
    let status = scene.get::<EC2NodeClass>("default").await?.status.unwrap_or_default();
    assert_eq!(status.capacity_reservations[0].state, "active");
    assert!(status.amis.iter().all(|image| image.name.ends_with("-v1")), "{:?}", status.amis);
    Ok(())
}

#[tokio::test]
async fn a_reclaimed_offering_is_avoided_after_its_shortage_has_ended_and_across_a_crash() -> Result<()> {
    const FACTS: &str = "joiner.sh/facts";
    let mut scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large").set("spec.template.spec.requirements.1.values", "[spot]");
    let pool = pool.set("metadata.annotations", "{joiner.sh/spot-avoid-reclaimed: 'true'}");
    scene.apply_all([pool, node_fillers("web", 1)]).await?;
    let before = scene.fleet_when("the pod runs", |fleet| fleet.running == 1 && fleet.is_settled()).await?;
    let old = &before.nodes[0];
    scene.kubectl(&format!("annotate node {} joiner.sh/simulate=spot-interruption", old.name)).await?;
    scene.fleet_when("the node is replaced", has_replaced(&before)).await?;

    // For three minutes every pool avoids it, as a shortage. Striking that from the Lease saves the wait.
    scene.replicas.clear();
    let lease = scene.get::<Lease>("joiner-member-joiner-0").await?;
    let mut facts: Vec<Value> = serde_json::from_str(lease.annotations().get(FACTS).context("nothing is published")?)?;
    facts.retain(|fact| fact[0].get("shortage").is_none());
    let (name, namespace, facts) = (lease.name_any(), lease.namespace().unwrap_or_default(), Value::from(facts));
    scene.kubectl(&format!("annotate lease {name} --namespace {namespace} --overwrite {FACTS}={facts}")).await?;
    scene.add_replica("joiner-0", &[]).await?;

    scene.apply(node_fillers("web", 2)).await?;
    scene.event("SpotSteered", &format!("left out m5.large in {}", old.zone)).await?;
    let after = scene.fleet_when("both pods run", |fleet| fleet.running == 2).await?;
    assert!(after.nodes.iter().all(|node| node.zone != old.zone), "{:?}", after.nodes);
    Ok(())
}

#[tokio::test]
async fn a_new_image_replaces_no_node_while_it_soaks_and_a_bad_age_holds_nothing_back() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let class = |age: &str| {
        manifests::node_class("default").set("metadata.annotations", &format!("{{joiner.sh/image-min-age: {age}}}"))
    };
    scene.apply_all([class("168h"), pool_of("default", "m5.large"), node_fillers("web", 1)]).await?;
    let before = scene.settled().await?;

    scene.apply(cloud_orders("{image: v2}")).await?;
    // An edit has the class looked up at once.
    scene.apply(class("7d")).await?;
    scene.event("ImageSoaking", "joiner.sh/image-min-age holds").await?;
    stays(&scene, &before, 2).await?;

    scene.apply(class("soon")).await?;
    scene.event("InvalidAnnotation", "joiner.sh/image-min-age").await?;
    let after = scene.fleet_when("the node is replaced", has_replaced(&before)).await?;
    let images = [before, after].map(|fleet| fleet.claims[0].status.as_ref().and_then(|it| it.image_id.clone()));
    assert_ne!(images[0], images[1]);
    Ok(())
}
