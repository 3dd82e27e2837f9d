use anyhow::Result;
use aws_sdk_ec2::types::InstanceLifecycleType;
use joiner_api::{EC2NodeClass, NodeClaim, NodeOverlay, NodePool, conditions, labels};
use joiner_e2e::{manifests, until};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::DeleteParams;

use super::account::{self, IMAGES, id, tag};
use super::boot::bottlerocket_settings;
use super::stage::Stage;
use super::team::Team;

pub async fn pending_pods_get_instances_which_end_when_their_nodes_do(stage: &mut Stage) -> Result<()> {
    let team = Team::start(stage, "launch").await?;
    let account = &team.stage.account;
    team.apply::<NodePool>(team.pool("on-demand").set("spec.template.spec.terminationGracePeriod", "10s")).await?;
    // A pod that may not be evicted is deleted instead, once its node's time is up.
    let protected = "{karpenter.sh/do-not-disrupt: 'true'}";
    let pods = |count| team.pods(count).set("spec.template.metadata.annotations", protected);
    team.deploy(pods(2)).await?;
    let instances = team.settled(2).await?;

    for instance in &instances {
        assert_eq!(instance.image_id(), Some(IMAGES[0]));
        assert_eq!(instance.instance_lifecycle(), None);
        assert_eq!(tag(instance, "kubernetes.io/cluster/e2e"), Some("owned"));
        assert_eq!(tag(instance, "team"), Some("launch"));
        let settings = bottlerocket_settings(account, instance).await?;
        assert_eq!(settings["cluster-name"], account::NAME);
        assert!(settings["node-taints"]["karpenter.sh/unregistered"].is_array(), "{settings}");
    }
    for claim in team.of_pool::<NodeClaim>().await? {
        let node = claim.status.as_ref().and_then(|status| status.node_name.as_deref());
        let instance = instances.iter().find(|instance| Some(id(instance)) == node).expect("the claim names its Node");
        assert_eq!(claim.labels()[labels::INSTANCE_TYPE], instance.instance_type().map_or("", |it| it.as_str()));
    }
    let is_named = async || Ok(account.running(team.name).await?.iter().all(|it| tag(it, "Name") == Some(id(it))));
    until("the instances are named after their Nodes", is_named).await?;

    team.all::<Node>().delete(id(&instances[0]), &DeleteParams::default()).await?;
    let after = team.settled_without(2, &instances[..1]).await?;
    assert!(after.iter().any(|it| id(it) == id(&instances[1])), "the other instance was replaced too");

    team.deploy(pods(0)).await?;
    team.settled(0).await?;
    assert_eq!(account.instances(team.name).await?.len(), 3);
    team.leave().await
}

pub async fn new_image_replaces_the_instance(stage: &mut Stage) -> Result<()> {
    let team = Team::start(stage, "drift").await?;
    team.apply::<NodePool>(team.pool("on-demand")).await?;
    team.deploy(team.pods(1)).await?;
    let old = team.settled(1).await?;

    team.apply::<EC2NodeClass>(team.class(IMAGES[1])).await?;
    let new = team.settled_without(1, &old).await?;
    assert_eq!(new[0].image_id(), Some(IMAGES[1]));
    team.event(&old[0], "DisruptionTerminating").await?;
    assert_eq!(team.stage.account.instances(team.name).await?.len(), 2);
    team.leave().await
}

pub async fn spot_warning_behind_a_bad_message_moves_the_pod_and_ends_the_instance(stage: &mut Stage) -> Result<()> {
    let team = Team::start(stage, "spot").await?;
    let account = &team.stage.account;
    team.apply::<NodePool>(team.pool("spot")).await?;
    team.deploy(team.pods(1)).await?;
    let old = team.settled(1).await?;
    assert_eq!(old[0].instance_lifecycle(), Some(&InstanceLifecycleType::Spot));

    account.send("not an event").await?;
    account.send(account::spot_warning(&old[0])).await?;
    team.settled_without(1, &old).await?;
    team.event(&old[0], "SpotInterrupted").await?;
    until("both messages are deleted", async || account.is_queue_empty().await).await?;
    team.leave().await
}

pub async fn upgrade_keeps_the_nodes_and_takes_the_new_settings(stage: &mut Stage) -> Result<()> {
    let team = Team::start(stage, "upgrade").await?;
    team.apply::<NodePool>(team.pool("on-demand")).await?;
    team.deploy(team.pods(1)).await?;
    let before = team.settled(1).await?;

    team.stage.replace_joiner(true).await?;
    team.apply::<NodeOverlay>(manifests::overlay(team.name).set("spec.priceAdjustment", "'-10%'")).await?;
    until("the overlay is in force", async || {
        let status = team.all::<NodeOverlay>().get(team.name).await?.status;
        Ok(status.is_some_and(|status| conditions::is_true(&status.conditions, conditions::READY)))
    })
    .await?;
    team.deploy(team.pods(2)).await?;
    let after = team.settled(2).await?;
    assert!(after.iter().any(|it| id(it) == id(&before[0])), "the first instance was replaced");
    assert_eq!(team.stage.account.instances(team.name).await?.len(), 2);
    team.all::<NodeOverlay>().delete(team.name, &DeleteParams::default()).await?;
    team.leave().await
}
