//! Kubelet fields and formulas, from the class to the launch template.

use aws_sdk_ec2::Client as Ec2;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_cloud::{Cloud, LaunchRequest};
use serde_json::{Value, json};

use crate::account::*;

fn gated() -> Account {
    let mut account = Account::new();
    account.settings.kubelet_formulas = true;
    account
}

/// The types of each template, with its user data. The launch was planned for `planned`, and has the class `spec`.
async fn launched(planned: Value, spec: Value) -> Vec<(String, String)> {
    let mut account = gated();
    let created = account.serve_templates();
    let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1"], &[]));
    let cloud = account.connect().await;
    cloud.launch(&LaunchRequest { class: class(spec).into(), ..request(&cloud, class(planned)) }).await.unwrap();
    let configs = fleets.all().remove(0).launch_template_configs.unwrap();
    let each = configs.iter().map(|config| {
        let name = config.launch_template_specification().unwrap().launch_template_name();
        let template = created.all().into_iter().find(|it| it.launch_template_name() == name).unwrap();
        let text = BASE64_STANDARD.decode(template.launch_template_data.unwrap().user_data.unwrap()).unwrap();
        let mut types: Vec<_> = config.overrides().iter().map(|it| it.instance_type().unwrap().as_str()).collect();
        types.dedup();
        (types.join(" "), String::from_utf8(text).unwrap())
    });
    each.collect()
}

fn formulas(family: &str) -> Value {
    json!({ "amiFamily": family, "kubelet": { "maxPods": "default_enis * 10", "kubeReserved": { "memory": "max_pods * 8" } } })
}

#[tokio::test(start_paused = true)]
async fn types_share_a_template_where_their_values_agree_in_every_family() {
    for (family, pods, memory) in [
        ("AL2023", r#""maxPods":N"#, r#""kubeReserved":{"memory":"NMi"}"#),
        ("AL2", "--max-pods=N", r#"--kube-reserved="memory=NMi""#),
        ("Windows2022", "--max-pods=N", r#"--kube-reserved="memory=NMi""#),
        ("Bottlerocket", "max-pods = N", r#"memory = "NMi""#),
    ] {
        let templates = launched(formulas(family), formulas(family)).await;
        let expected = [("m5.large m6g.large", "30", "240"), ("m5.xlarge", "40", "320")];
        assert_eq!(templates.len(), expected.len(), "{family}");
        for ((types, text), (wanted, count, mib)) in templates.iter().zip(expected) {
            assert_eq!(types, wanted);
            assert!(text.contains(&pods.replace('N', count)) && text.contains(&memory.replace('N', mib)), "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_gets_the_values_of_its_own_class_though_the_catalog_lags() {
    let templates = launched(formulas("AL2023"), json!({ "kubelet": { "maxPods": "vcpus + 5" } })).await;
    assert!(templates.len() == 1 && templates[0].1.contains(r#""maxPods":7"#), "{templates:?}");
}

#[tokio::test(start_paused = true)]
async fn al2023_gets_any_other_field_as_it_was_written() {
    let kubelet =
        json!({ "serializeImagePulls": false, "enforceNodeAllocatable": [], "staticPodPath": "a\n--B\n\"$(b)" });
    let text = launched(json!({}), json!({ "kubelet": kubelet })).await.remove(0).1;
    let part = mailparse::parse_mail(text.as_bytes()).unwrap().subparts[0].get_body_raw().unwrap();
    let config = &serde_json::from_slice::<Value>(&part).unwrap()["spec"]["kubelet"]["config"];
    assert!(kubelet.as_object().unwrap().iter().all(|(field, value)| config[field] == *value), "{config}");
}

#[tokio::test(start_paused = true)]
async fn reserved_cpus_clear_the_cgroups_with_which_the_kubelet_would_not_start() {
    let text = launched(json!({}), json!({ "kubelet": { "reservedSystemCPUs": "0" } })).await.remove(0).1;
    assert!(text.contains(r#""kubeReservedCgroup":"""#) && text.contains(r#""systemReservedCgroup":"""#), "{text}");
}

#[tokio::test(start_paused = true)]
async fn each_class_gets_its_own_verdict() {
    let cloud = gated().connect().await;
    for (spec, expected) in [
        (json!({ "kubelet": { "maxPod": 5 } }), "InvalidKubeletConfiguration"),
        (json!({ "amiFamily": "AL2", "kubelet": { "podPidsLimit": 5 } }), "UnsupportedKubeletConfiguration"),
        (json!({ "kubelet": { "podPidsLimit": 5 } }), "ok"),
        (json!({ "kubelet": { "maxPods": "vcpus +" } }), "KubeletExpressionInvalid"),
        (json!({ "kubelet": { "maxPods": "3 - default_enis" } }), "KubeletExpressionEvalFailed"),
        (formulas("AL2"), "ok"),
    ] {
        assert_eq!(reason(&cloud.resolve_class(&class(spec), &[]).await.validation), expected);
    }
    let ungated = Account::new().connect().await.resolve_class(&class(formulas("AL2")), &[]).await;
    assert_eq!(reason(&ungated.validation), "KubeletExpressionsDisabled");
}
