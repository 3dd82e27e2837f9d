//! The releases before the newest, and what keeps a class from going back to one.

use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ssm::Client as Ssm;
use joiner_api::ec2_node_class::IMAGE_MIN_AGE;
use joiner_cloud::Cloud;
use serde_json::{Value, json};

use crate::account::*;

/// Has the images `ami-1` to `ami-4`, made on those days and named by `name`. Answers with the searches by name.
fn publish(account: &mut Account, name: &'static str) -> impl Fn() -> Vec<(String, String)> + use<> {
    let calls = serve!(account, Ec2::describe_images, move |input, _| {
        let ids = values(input.filters(), "image-id");
        let item = |day: u32| {
            let id = format!("ami-{day}");
            let item = image_item(&id, "x86_64", day, "<imageOwnerId>602401143452</imageOwnerId>");
            (ids.is_empty() || ids.contains(&id.as_str())).then(|| item.replace(&format!("name-{id}"), name))
        };
        xml!("DescribeImages", "<imagesSet>{}</imagesSet>", (1..=4).filter_map(item).collect::<String>())
    });
    move || {
        calls
            .all()
            .iter()
            .filter_map(|it| Some((values(it.filters(), "name").first()?.to_string(), it.owners().concat())))
            .collect()
    }
}

async fn history(account: &Account, term: Value, soaks: bool) -> Vec<String> {
    let mut class = class(json!({ "amiSelectorTerms": [term] }));
    class.metadata.annotations = soaks.then(|| [(IMAGE_MIN_AGE.into(), "24h".into())].into());
    let findings = account.connect().await.resolve_class(&class, &[]).await;
    findings.releases.into_iter().map(|release| release.ami.id).collect()
}

#[tokio::test(start_paused = true)]
async fn an_aliass_history_is_its_publishers_series_up_to_the_recommended_image() {
    for (name, pattern) in [
        ("amazon-eks-node-al2023-x86_64-standard-1.32-v20250304", "amazon-eks-node-al2023-x86_64-standard-1.32-v*"),
        ("bottlerocket-aws-k8s-1.32-nvidia-x86_64-v1.46.0-431fe75a", "bottlerocket-aws-k8s-1.32-nvidia-x86_64-v*"),
        (
            "Windows_Server-2022-English-Core-EKS_Optimized-1.32-2025.03.12",
            "Windows_Server-2022-English-Core-EKS_Optimized-1.32-*",
        ),
    ] {
        let mut account = Account::new();
        let searches = publish(&mut account, name);
        serve!(account, Ssm::get_parameter, |_, _| parameter("ami-3"));
        let term = json!({ "alias": "windows2022@latest" });
        assert!(history(&account, term.clone(), false).await.is_empty() && searches().is_empty());
        assert_eq!(history(&account, term, true).await, ["ami-3", "ami-2", "ami-1"]);
        assert_eq!(searches(), [(pattern.into(), "602401143452".into())]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_names_history_is_all_that_it_matches() {
    let mut account = Account::new();
    let _searches = publish(&mut account, "ours");
    assert_eq!(history(&account, json!({ "name": "ours*" }), true).await, ["ami-4", "ami-3", "ami-2", "ami-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_parameters_history_leaves_out_the_image_that_it_was_moved_back_from() {
    let mut account = Account::new();
    let _searches = publish(&mut account, "ours");
    serve!(account, Ssm::get_parameter, |input, _| match input.name().unwrap() {
        "/image" => http(200, json!({ "Parameter": { "Value": "ami-4", "Version": 5 } }).to_string()),
        "/image:4" => parameter("ami-2"),
        "/image:3" => parameter("ami-3"),
        "/image:2" => parameter("ami-1"),
        _ => json_error("ParameterVersionNotFound"),
    });
    assert_eq!(history(&account, json!({ "ssmParameter": "/image" }), true).await, ["ami-4", "ami-2", "ami-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_remembers_an_older_release_does_not_take_the_class_back_to_it() {
    let mut account = Account::new();
    serve!(account, Ssm::get_parameter, |_, earlier| parameter(if earlier == 0 { "ami-old" } else { "ami-new" }));
    let (cloud, mut class) =
        (account.connect().await, class(json!({ "amiSelectorTerms": [{ "alias": "windows2022@latest" }] })));
    for listed in ["ami-old", "ami-new"] {
        class.status.as_mut().unwrap().amis[0].id = listed.into();
        assert_eq!(cloud.resolve_class(&class, &[]).await.amis.unwrap()[0].id, listed);
        tokio::time::sleep(Duration::from_mins(10)).await;
    }
}
