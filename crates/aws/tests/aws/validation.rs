use aws_sdk_ec2::Client as Ec2;
use joiner_api::{Requirements, labels};
use joiner_cloud::{Cloud, LookupError};
use serde_json::{Value, json};

use crate::account::*;

async fn validate(account: &Account, spec: Value) -> Result<(), LookupError> {
    account.connect().await.resolve_class(&class(spec), &[]).await.validation
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named() {
    for action in ["CreateLaunchTemplate", "CreateFleet", "RunInstances"] {
        let mut account = Account::new();
        match action {
            "CreateFleet" => drop(serve!(account, Ec2::create_fleet, |_, _| ec2_error(403, "UnauthorizedOperation"))),
            "RunInstances" => drop(serve!(account, Ec2::run_instances, |_, _| ec2_error(403, "UnauthorizedOperation"))),
            _ => drop(serve!(account, Ec2::create_launch_template, |_, _| ec2_error(403, "UnauthorizedOperation"))),
        }
        let verdict = validate(&account, json!({})).await;
        assert_eq!(reason(&verdict), format!("{action}AuthCheckFailed"));
        assert!(verdict.unwrap_err().to_string().contains(&format!("ec2:{action}")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_trial_launches_nothing_and_one_allowed_subnet_is_enough() {
    let mut account = Account::new();
    let fleets = serve!(account, Ec2::create_fleet, |_, _| ec2_error(412, "DryRunOperation"));
    let runs = serve!(account, Ec2::run_instances, |input, _| match input.network_interfaces()[0].subnet_id() {
        Some("subnet-b") => ec2_error(412, "DryRunOperation"),
        _ => ec2_error(403, "UnauthorizedOperation"),
    });

    assert_eq!(reason(&validate(&account, json!({})).await), "ok");
    assert_eq!(fleets.all().iter().map(|it| it.dry_run).collect::<Vec<_>>(), [Some(true)]);
    assert_eq!(runs.all().iter().map(|it| it.dry_run).collect::<Vec<_>>(), [Some(true); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_allows_only_the_types_in_use_passes() {
    let mut account = Account::new();
    serve!(account, Ec2::run_instances, |input, _| match input.instance_type().unwrap().as_str() {
        "m5.xlarge" => ec2_error(412, "DryRunOperation"),
        _ => ec2_error(403, "UnauthorizedOperation"),
    });
    serve!(account, Ec2::describe_instances, |_, _| {
        xml!("DescribeInstances", "<reservationSet>{}</reservationSet>", instance_item("i-1", "running", "shop"))
    });
    assert_eq!(reason(&validate(&account, json!({})).await), "ok");
}

#[tokio::test(start_paused = true)]
async fn throttling_and_a_profile_not_yet_visible_give_no_verdict() {
    for code in ["RequestLimitExceeded", "InvalidParameterValue"] {
        let mut account = Account::new();
        serve!(account, Ec2::run_instances, move |_, _| ec2_error(400, code));
        assert_eq!(reason(&validate(&account, json!({})).await), "no verdict", "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_spec_is_refused_even_without_dry_runs() {
    let mut account = Account::new();
    account.settings.disable_dry_run = true;
    let templates = account.serve_templates();
    serve!(account, Ec2::describe_placement_groups, |_, _| ec2_error(400, "InvalidPlacementGroup.Unknown"));
    let toml = |text| json!({ "amiSelectorTerms": [{ "alias": "bottlerocket@latest" }], "userData": text });
    for (spec, expected, cause) in [
        (json!({ "tags": { "joiner.sh/launch-id": "x" } }), "TagValidationFailed", "joiner.sh/launch-id"),
        (json!({ "userData": "x".repeat(16_200) }), "UserDataSizeLimitExceeded", "16384"),
        (json!({ "userData": "Content-Type: text/plain\n\nhi" }), "InvalidUserData", "not multipart"),
        (json!({ "userData": "Content-Type: multipart/mixed; boundary=B\n\n--A\nhi" }), "InvalidUserData", "--B"),
        (json!({ "userData": "kind: NodeConfig\nspec: [secret" }), "InvalidUserData", "NodeConfig YAML"),
        (toml("a = 1\nsecret = = 2"), "InvalidUserData", "line 2"),
        (
            toml("settings.kubernetes.kube-api-qps = 'secret'"),
            "InvalidUserData",
            "kube-api-qps must be of type integer",
        ),
        (json!({ "placementGroupSelector": { "name": "rack" } }), "PlacementGroupNotFound", "rack"),
    ] {
        let verdict = validate(&account, spec).await;
        assert_eq!(reason(&verdict), expected, "{cause}");
        let message = verdict.unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
    assert_eq!(reason(&validate(&account, json!({})).await), "ok");
    assert_eq!(templates.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_al2023_needs_eks_when_the_settings_describe_the_cluster() {
    let mut account = Account::new();
    serve!(account, aws_sdk_eks::Client::describe_cluster, |_, _| json_error("AccessDeniedException"));
    assert!(account.try_connect().await.is_err_and(|error| error.to_string().contains("cluster shop")));

    account.settings.cluster_endpoint = Some("https://shop.invalid".into());
    account.settings.kubernetes_version = Some(tokio::sync::watch::channel("1.34".to_owned()).1);
    assert_eq!(reason(&validate(&account, json!({})).await), "ClusterCIDRResolutionFailed");
    let bottlerocket = json!({ "amiSelectorTerms": [{ "alias": "bottlerocket@latest" }] });
    assert_eq!(reason(&validate(&account, bottlerocket).await), "ok");
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_eks_is_not_the_classs_fault() {
    for code in ["ServerException", "ServiceUnavailableException", "TooManyRequestsException"] {
        let mut account = Account::new();
        serve!(account, aws_sdk_eks::Client::describe_cluster, move |_, _| json_error(code));
        account.settings.cluster_endpoint = Some("https://shop.invalid".into());
        account.settings.kubernetes_version = Some(tokio::sync::watch::channel("1.34".to_owned()).1);
        assert_eq!(reason(&validate(&account, json!({})).await), "no verdict", "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_class_with_no_nodes_is_tried_with_the_types_that_its_pools_allow() {
    let mut account = Account::new();
    let runs = serve!(account, Ec2::run_instances, |input, _| match input.instance_type().unwrap().as_str() {
        "m5.xlarge" => ec2_error(412, "DryRunOperation"),
        _ => ec2_error(403, "UnauthorizedOperation"),
    });
    serve!(account, Ec2::describe_instances, |_, _| xml!(
        "DescribeInstances",
        "<reservationSet>{}</reservationSet>",
        ""
    ));
    let (cloud, class) = (account.connect().await, class(json!({})));
    let verdict = async |pools: &[Requirements]| cloud.resolve_class(&class, pools).await.validation;
    let pool = |name: &str, kind: &str| {
        let own = [(labels::NODE_POOL, name), ("team", name)];
        Requirements::from_labels(
            [(labels::INSTANCE_TYPE, kind), (labels::CAPACITY_TYPE, "spot")].into_iter().chain(own),
        )
    };

    assert_eq!(reason(&verdict(&[]).await), "RunInstancesAuthCheckFailed");
    assert_eq!(reason(&verdict(&[pool("web", "m5.large"), pool("api", "m5.xlarge")]).await), "ok");
    assert_eq!(reason(&verdict(&[pool("api", "m5.xlarge")]).await), "ok");
    let tried = runs.count();
    assert_eq!(reason(&verdict(&[pool("jobs", "m5.xlarge")]).await), "ok");
    assert_eq!(runs.count(), tried, "pools that allow the same types share a trial");
}

#[tokio::test(start_paused = true)]
async fn a_subnet_that_was_throttled_is_not_outvoted_by_one_that_is_refused() {
    let mut account = Account::new();
    serve!(account, Ec2::run_instances, |input, _| match input.network_interfaces()[0].subnet_id() {
        Some("subnet-a") => ec2_error(503, "RequestLimitExceeded"),
        _ => ec2_error(403, "UnauthorizedOperation"),
    });
    assert_eq!(reason(&account.connect().await.resolve_class(&class(json!({})), &[]).await.validation), "no verdict");
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_names_dedicated_tenancy_is_tried_with_it_and_an_annotation_asks_for_a_new_trial() {
    let mut account = Account::new();
    let templates = account.serve_templates();
    let runs = serve!(account, Ec2::run_instances, |_, _| ec2_error(412, "DryRunOperation"));
    let mut pool = joiner_api::Requirements::default();
    pool.add(joiner_api::labels::TENANCY, joiner_api::Requirement::exactly(Some("dedicated")));
    let (cloud, mut class, pools) = (account.connect().await, class(json!({})), [pool]);
    for note in ["1", "1", "2"] {
        class.metadata.annotations = Some([("retry".into(), note.into())].into());
        cloud.resolve_class(&class, &pools).await.validation.unwrap();
    }
    let placement = templates.all().remove(0).launch_template_data.unwrap().placement.unwrap();
    assert_eq!((placement.tenancy().unwrap().as_str(), runs.count()), ("dedicated", 2));
}

#[tokio::test(start_paused = true)]
async fn one_pools_refusal_is_that_pools_and_not_the_classs() {
    let pool = |kind: &str| Requirements::from_labels([(labels::INSTANCE_TYPE, kind)]);
    for code in ["InvalidBlockDeviceMapping", "UnauthorizedOperation"] {
        let mut account = Account::new();
        serve!(account, Ec2::run_instances, move |input, _| match input.instance_type().unwrap().as_str() {
            "m6g.large" => ec2_error(400, code),
            _ => ec2_error(412, "DryRunOperation"),
        });
        let cloud = account.connect().await;
        for (pools, index) in [(vec![pool("m5.xlarge"), pool("m6g.large")], 1), (vec![pool("m6g.large")], 0)] {
            let findings = cloud.resolve_class(&class(json!({})), &pools).await;
            assert_eq!(reason(&findings.validation), "ok", "{code}");
            let [(refused, why)] = &findings.refused_pools[..] else { panic!("{:?}", findings.refused_pools) };
            assert!(*refused == index && why.starts_with("m6g.large: ") && why.contains("RunInstances"), "{why}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_dry_run_sends_the_interfaces_of_the_launch() {
    let mut account = Account::new();
    let runs = serve!(account, Ec2::run_instances, |_, _| ec2_error(412, "DryRunOperation"));
    serve!(account, Ec2::describe_instance_types, |_, _| {
        let item = type_item("m5.large", "x86_64", 3, "")
            .replace("<networkInfo>", "<networkInfo><enaSupport>required</enaSupport>");
        xml!("DescribeInstanceTypes", "<instanceTypeSet>{item}</instanceTypeSet>")
    });
    let on_card = |card, kind| json!({ "networkCardIndex": card, "deviceIndex": 0, "interfaceType": kind });
    let interfaces = [on_card(0, "interface"), on_card(1, "efa-only")];
    validate(&account, json!({ "associatePublicIPAddress": false, "networkInterfaces": interfaces })).await.unwrap();

    let run = runs.all().remove(0);
    let sent = run
        .network_interfaces()
        .iter()
        .map(|it| (it.interface_type(), it.associate_public_ip_address(), it.subnet_id()));
    let expected = [(Some("interface"), Some(false), Some("subnet-a")), (Some("efa-only"), None, Some("subnet-a"))];
    assert_eq!(sent.collect::<Vec<_>>(), expected);
}
