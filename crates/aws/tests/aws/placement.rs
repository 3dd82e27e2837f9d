//! Placement groups and enclaves.

use aws_sdk_ec2::Client as Ec2;
use joiner_api::labels;
use joiner_cloud::{Cloud, PlacementGroup};
use serde_json::{Value, json};

use crate::account::*;

fn spec() -> Value {
    json!({ "placementGroupSelector": { "name": "db" } })
}

fn with_partitions() -> Account {
    let mut account = Account::new();
    serve!(account, Ec2::describe_placement_groups, |_, _| xml!(
        "DescribePlacementGroups",
        "<placementGroupSet><item><groupId>pg-1</groupId><strategy>partition</strategy>
         <partitionCount>3</partitionCount></item></placementGroupSet>"
    ));
    account
}

#[tokio::test(start_paused = true)]
async fn a_survey_tells_the_partitions_and_the_types_that_the_strategy_rules_out() {
    let mut account = with_partitions();
    serve!(account, Ec2::describe_instance_types, |_, _| {
        let supporting = |name, strategy| {
            let info = format!(
                "<placementGroupInfo><supportedStrategies><item>{strategy}</item></supportedStrategies></placementGroupInfo>"
            );
            type_item(name, "x86_64", 3, &info)
        };
        let items = supporting("m5.large", "partition") + &supporting("m5.xlarge", "spread");
        xml!("DescribeInstanceTypes", "<instanceTypeSet>{items}</instanceTypeSet>")
    });
    let group = account.connect().await.survey(&class(spec())).await.unwrap().placement_group;
    assert_eq!(
        group,
        Some(PlacementGroup { id: "pg-1".into(), partitions: 3, unfit_types: ["m5.xlarge".into()].into() })
    );
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_unknown_is_a_fault_and_an_outage_is_not() {
    for (code, expected) in
        [("InvalidPlacementGroup.Unknown", "PlacementGroupNotFound"), ("InternalError", "no verdict")]
    {
        let mut account = Account::new();
        serve!(account, Ec2::describe_placement_groups, move |_, _| ec2_error(400, code));
        assert_eq!(reason(&account.connect().await.resolve_class(&class(spec()), &[]).await.placement_group), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_into_a_partition_says_so_to_ec2_and_in_its_answer() {
    let mut account = with_partitions();
    let templates = account.serve_templates();
    let cloud = account.connect().await;
    let mut request = request(&cloud, class(spec()));
    request.labels.insert(labels::PLACEMENT_GROUP_PARTITION.into(), "2".into());
    let instance = cloud.launch(&request).await.unwrap().instances.remove(0);

    let placement = templates.all().remove(0).launch_template_data.unwrap().placement.unwrap();
    assert_eq!((placement.group_id(), placement.partition_number()), (Some("pg-1"), Some(2)));
    assert_eq!((instance.placement_group.as_deref(), instance.partition), (Some("pg-1"), Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_listing_tells_the_partition_that_ec2_chose() {
    let mut account = Account::new();
    let placed = "<groupId>pg-1</groupId><partitionNumber>3</partitionNumber></placement>";
    let item = instance_item("i-1", "running", "shop").replace("</placement>", placed);
    serve!(account, Ec2::describe_instances, move |_, _| xml!(
        "DescribeInstances",
        "<reservationSet>{item}</reservationSet>"
    ));
    let instance = account.connect().await.list().await.unwrap().remove(0);
    assert_eq!((instance.placement_group.as_deref(), instance.partition), (Some("pg-1"), Some(3)));
}

#[tokio::test(start_paused = true)]
async fn enclaves_are_on_only_when_asked_for() {
    for enclave in [false, true] {
        let template = Account::new().templates_for(json!({}), |request| request.enclave = enclave).await.remove(0);
        assert_eq!(template.enclave_options.and_then(|options| options.enabled), enclave.then_some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_class_decides_on_enclaves_whatever_its_pods_ask() {
    let spec = |enabled: bool| json!({ "enclaveOptions": { "enabled": enabled } });
    let template = Account::new().templates_for(spec(true), |_| {}).await.remove(0);
    assert_eq!(template.enclave_options.and_then(|options| options.enabled), Some(true));

    let cloud = Account::new().connect().await;
    let refused =
        cloud.launch(&joiner_cloud::LaunchRequest { enclave: true, ..request(&cloud, class(spec(false))) }).await;
    assert!(matches!(refused, Err(joiner_cloud::LaunchError::Rejected { reason: "NitroEnclavesDisabled", .. })));
}
