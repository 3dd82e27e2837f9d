use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ec2::types::RequestLaunchTemplateData;
use futures::future::join_all;
use joiner_cloud::{Cloud, LaunchRequest};
use serde_json::{Value, json};

use crate::account::*;

async fn template(spec: Value) -> RequestLaunchTemplateData {
    Account::new().templates_for(spec, |_| {}).await.remove(0)
}

#[tokio::test(start_paused = true)]
async fn concurrent_launches_of_every_type_share_one_template() {
    let mut account = Account::new();
    let created = account.serve_templates();
    let cloud = account.connect().await;
    let request = request(&cloud, class(json!({})));
    let requests: Vec<_> =
        (0..10).map(|n| LaunchRequest { id: format!("launch-{n}").into(), ..request.clone() }).collect();

    assert!(join_all(requests.iter().map(|request| cloud.launch(request))).await.iter().all(Result::is_ok));
    assert_eq!(created.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn types_get_their_own_templates_when_the_image_would_guess_another_pod_limit() {
    let mut reserving = Account::new();
    reserving.settings.reserved_enis = 1;
    assert_eq!(reserving.templates_for(json!({}), |_| {}).await.len(), 2);

    let overriding = json!({ "userData": "apiVersion: v\nspec: { kubelet: { config: { maxPods: 5 } } }" });
    assert_eq!(Account::new().templates_for(overriding, |_| {}).await.len(), 2);
    assert_eq!(Account::new().templates_for(json!({ "kubelet": { "maxPods": 5 } }), |_| {}).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_user_data_alone_makes_a_new_template() {
    let mut account = Account::new();
    let created = account.serve_templates();
    let cloud = account.connect().await;
    for script in ["echo 1", "echo 2"] {
        cloud.launch(&request(&cloud, class(json!({ "userData": script })))).await.unwrap();
    }
    assert_eq!(created.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_template_that_another_replica_made_or_deleted_does_not_fail_the_launch() {
    let mut account = Account::new();
    let created = serve!(account, Ec2::create_launch_template, |_, _| {
        ec2_error(400, "InvalidLaunchTemplateName.AlreadyExistsException")
    });
    serve!(account, Ec2::create_fleet, |input, earlier| match earlier {
        0 => ec2_error(400, "InvalidLaunchTemplateName.NotFoundException"),
        _ => fleet_answer(input, &["i-1"], &[]),
    });
    let cloud = account.connect().await;

    assert_eq!(cloud.launch(&request(&cloud, class(json!({})))).await.unwrap().instances.len(), 1);
    assert_eq!(created.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_sweep_deletes_old_templates_and_goes_on_after_a_failure() {
    let mut account = Account::new();
    account.settings.isolated_vpc = true;
    let listings = serve!(account, Ec2::describe_launch_templates, |_, _| {
        let items = [("lt-stuck", 2020), ("lt-young", 2999), ("lt-old", 2020)].map(|(id, year)| {
            format!(
                "<item><launchTemplateId>{id}</launchTemplateId><launchTemplateName>{id}</launchTemplateName>
                 <createTime>{year}-01-01T00:00:00Z</createTime></item>"
            )
        });
        xml!("DescribeLaunchTemplates", "<launchTemplates>{}</launchTemplates>", items.concat())
    });
    let deletions = serve!(account, Ec2::delete_launch_template, |_, earlier| match earlier {
        0 => ec2_error(403, "UnauthorizedOperation"),
        _ => ec2_error(400, "InvalidLaunchTemplateId.NotFound"),
    });

    assert_eq!(account.connect().await.sweep(&[]).await.unwrap_err().code, "UnauthorizedOperation");
    let deleted: Vec<_> = deletions.all().into_iter().filter_map(|input| input.launch_template_id).collect();
    assert_eq!(deleted, ["lt-stuck", "lt-old"]);
    assert_eq!(values(listings.all()[0].filters(), "tag:eks:eks-cluster-name"), ["shop"]);
}

#[tokio::test(start_paused = true)]
async fn disks_are_the_familys_unless_the_class_lists_its_own() {
    let own = json!([{ "deviceName": "/dev/xvdf", "ebs": { "volumeSize": "100G", "iops": 0 } }]);
    for (spec, expected) in [
        (json!({}), vec![("/dev/xvda", 20, Some(true))]),
        (json!({ "amiFamily": "Bottlerocket" }), vec![("/dev/xvda", 6, Some(true)), ("/dev/xvdb", 20, Some(true))]),
        (json!({ "amiFamily": "Windows2022" }), vec![("/dev/sda1", 50, Some(true))]),
        (json!({ "amiFamily": "Custom" }), vec![]),
        (json!({ "blockDeviceMappings": own }), vec![("/dev/xvdf", 94, None)]),
    ] {
        let data = template(spec).await;
        let disks = data.block_device_mappings().iter().map(|disk| {
            let ebs = disk.ebs().unwrap();
            assert_eq!(ebs.iops(), None);
            (disk.device_name().unwrap(), ebs.volume_size().unwrap(), ebs.encrypted())
        });
        assert_eq!(disks.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_pods_cannot_reach_the_metadata_service_and_nodes_stay_out_of_reservations() {
    let data = template(json!({})).await;
    let metadata = data.metadata_options().unwrap();
    assert_eq!(
        (metadata.http_tokens().unwrap().as_str(), metadata.http_put_response_hop_limit()),
        ("required", Some(1))
    );
    let preference = data.capacity_reservation_specification().unwrap().capacity_reservation_preference().unwrap();
    assert_eq!(preference.as_str(), "none");
    assert_eq!(data.network_interfaces()[0].groups(), ["sg-1"]);
    assert_eq!(data.iam_instance_profile().unwrap().name(), Some("nodes"));
}

#[tokio::test(start_paused = true)]
async fn efa_takes_one_interface_a_card_unless_the_class_lists_its_own() {
    let own = json!({ "networkInterfaces": [
        { "networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface" },
        { "networkCardIndex": 1, "deviceIndex": 0, "interfaceType": "efa-only" },
    ], "ipPrefixCount": 1 });
    for (spec, expected) in [
        (json!({ "ipPrefixCount": 1 }), [(0, 0, "efa", Some(1)), (1, 1, "efa", Some(1))]),
        (own, [(0, 0, "interface", Some(1)), (1, 0, "efa-only", None)]),
    ] {
        let data = Account::new().templates_for(spec, |request| request.efa = true).await.remove(0);
        let interfaces = data.network_interfaces().iter().map(|it| {
            (
                it.network_card_index().unwrap(),
                it.device_index().unwrap(),
                it.interface_type().unwrap(),
                it.ipv4_prefix_count(),
            )
        });
        assert_eq!(interfaces.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_cluster_gets_ipv6_addresses() {
    let mut account = Account::new();
    account.settings.cluster_dns = Some("fd00::a".into());
    let data = account.templates_for(json!({ "ipPrefixCount": 2 }), |_| {}).await.remove(0);

    let interface = &data.network_interfaces()[0];
    assert_eq!((interface.primary_ipv6(), interface.ipv6_address_count()), (Some(true), Some(1)));
    assert_eq!((interface.ipv6_prefix_count(), interface.ipv4_prefix_count()), (Some(2), None));
}

#[tokio::test(start_paused = true)]
async fn placement_group_and_tenancy_reach_the_template() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_placement_groups, |input, _| {
        assert_eq!(input.group_names(), ["rack"]);
        xml!("DescribePlacementGroups", "<placementGroupSet><item><groupId>pg-1</groupId></item></placementGroupSet>")
    });
    let spec = json!({ "placementGroupSelector": { "name": "rack" } });
    let data = account.templates_for(spec, |request| request.dedicated = true).await.remove(0);

    let placement = data.placement().unwrap();
    assert_eq!((placement.group_id(), placement.tenancy().unwrap().as_str()), (Some("pg-1"), "dedicated"));
}

#[tokio::test(start_paused = true)]
async fn a_known_placement_group_outlasts_a_failed_lookup() {
    let mut account = Account::new();
    let lookups = serve!(account, Ec2::describe_placement_groups, |_, earlier| match earlier {
        0 => xml!(
            "DescribePlacementGroups",
            "<placementGroupSet><item><groupId>pg-1</groupId></item></placementGroupSet>"
        ),
        _ => ec2_error(503, "RequestLimitExceeded"),
    });
    let cloud = account.connect().await;
    let request = request(&cloud, class(json!({ "placementGroupSelector": { "id": "pg-1" } })));
    cloud.launch(&request).await.unwrap();
    tokio::time::advance(std::time::Duration::from_mins(5)).await;

    assert!(cloud.launch(&request).await.is_ok());
    assert_eq!(lookups.count(), 2);
}
