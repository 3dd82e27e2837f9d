use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ssm::Client as Ssm;
use joiner_api::ec2_node_class::Ami;
use joiner_cloud::{Cloud, LookupError};
use serde_json::{Value, json};

use crate::account::*;

const DEPRECATED: &str = "<deprecationTime>2021-01-01T00:00:00.000Z</deprecationTime>";

async fn resolve(account: &Account, terms: Value) -> Result<Vec<Ami>, LookupError> {
    account.connect().await.resolve_class(&class(json!({ "amiSelectorTerms": terms })), &[]).await.amis
}

#[tokio::test(start_paused = true)]
async fn each_alias_reads_its_own_parameters() {
    let eks = "/aws/service/eks/optimized-ami/1.32";
    for (alias, entries, one_parameter) in [
        ("al2023@latest", 5, format!("{eks}/amazon-linux-2023/x86_64/neuron/recommended")),
        (
            "al2023@v20240807",
            5,
            format!("{eks}/amazon-linux-2023/arm64/nvidia/amazon-eks-node-al2023-arm64-nvidia-1.32-v20240807"),
        ),
        ("al2@v20240807", 4, format!("{eks}/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240807")),
        ("bottlerocket@v1.40.0", 5, "/aws/service/bottlerocket/aws-k8s-1.32-nvidia/arm64/1.40.0".into()),
        (
            "windows2022@latest",
            1,
            "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32".into(),
        ),
    ] {
        let amis = resolve(&Account::new(), json!([{ "alias": alias }])).await.unwrap();
        assert_eq!(amis.len(), entries, "{alias}");
        assert!(amis.iter().any(|ami| ami.id == format!("ami-{one_parameter}/image_id")), "{alias}: {amis:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_aws_does_not_publish_is_refused() {
    let mut account = Account::new();
    account.settings.kubernetes_version = Some(tokio::sync::watch::channel("1.33".to_owned()).1);
    for alias in ["al2@latest", "windows2025@latest"] {
        assert_eq!(reason(&resolve(&account, json!([{ "alias": alias }])).await), "UnsupportedAlias");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_variant_is_skipped_but_a_throttled_one_changes_nothing() {
    for (code, expected) in [("ParameterNotFound", Some(4)), ("ThrottlingException", None)] {
        let mut account = Account::new();
        serve!(account, Ssm::get_parameter, move |input, _| match input.name().unwrap() {
            name if name.contains("neuron") => json_error(code),
            name => parameter(&format!("ami-{name}")),
        });
        let amis = resolve(&account, json!([{ "alias": "al2023@latest" }])).await;
        assert_eq!(amis.ok().map(|amis| amis.len()), expected, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_release_finds_no_image() {
    let mut account = Account::new();
    serve!(account, Ssm::get_parameter, |_, _| json_error("ParameterNotFound"));
    let searches = serve!(account, Ec2::describe_images, |_, _| xml!("DescribeImages", ""));

    assert_eq!(reason(&resolve(&account, json!([{ "alias": "al2023@v1" }])).await), "AMINotFound");
    assert_eq!(searches.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_name_picks_the_newest_current_image_of_a_trusted_owner_for_each_architecture() {
    let mut account = Account::new();
    let searches = serve!(account, Ec2::describe_images, |_, _| {
        let items = [
            image_item("ami-old", "x86_64", 1, ""),
            image_item("ami-new", "x86_64", 2, ""),
            image_item("ami-recalled", "x86_64", 3, DEPRECATED),
            image_item("ami-arm", "arm64", 4, DEPRECATED),
            image_item("ami-mac", "arm64_mac", 5, ""),
        ];
        xml!("DescribeImages", "<imagesSet>{}</imagesSet>", items.concat())
    });
    let amis = resolve(&account, json!([{ "name": "node-*" }])).await.unwrap();

    let found: Vec<_> = amis.iter().map(|ami| (ami.id.as_str(), ami.deprecated, ami.requirements.len())).collect();
    assert_eq!(found, [("ami-arm", true, 1), ("ami-new", false, 1)]);
    assert_eq!(searches.all()[0].owners(), ["self", "amazon"]);
}

#[tokio::test(start_paused = true)]
async fn a_parameter_that_holds_no_image_is_skipped() {
    let mut account = Account::new();
    serve!(account, Ssm::get_parameter, |input, _| parameter(input.name().unwrap()));
    let amis = resolve(&account, json!([{ "ssmParameter": "*" }, { "ssmParameter": "ami-arm64" }])).await.unwrap();
    assert_eq!(amis.iter().map(|ami| &ami.id).collect::<Vec<_>>(), ["ami-arm64"]);
}

#[tokio::test(start_paused = true)]
async fn latest_moves_within_a_day_only_when_its_image_is_deprecated() {
    for (extra, expected) in [("", "ami-0"), (DEPRECATED, "ami-1")] {
        let mut account = Account::new();
        serve!(account, Ssm::get_parameter, |_, earlier| parameter(&format!("ami-{}", earlier.min(1))));
        serve!(account, Ec2::describe_images, move |input, _| {
            let item = image_item(values(input.filters(), "image-id")[0], "x86_64", 1, extra);
            xml!("DescribeImages", "<imagesSet>{item}</imagesSet>")
        });
        let cloud = account.connect().await;
        let mut class = class(json!({ "amiSelectorTerms": [{ "alias": "windows2022@latest" }] }));
        class.status.as_mut().unwrap().amis[0].id = "ami-0".into();
        cloud.resolve_class(&class, &[]).await;
        tokio::time::advance(Duration::from_hours(1)).await;

        assert_eq!(cloud.resolve_class(&class, &[]).await.amis.unwrap()[0].id, expected);
    }
}
