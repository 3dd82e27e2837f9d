//! A shadow's clients change nothing, and it compares templates by what they mean.

use aws_sdk_ec2::Client as Ec2;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_api::CapacityType;
use joiner_aws::ReadOnlyAws;
use joiner_cloud::{Cloud, Difference, DryRun, Inspector, Instance, InstanceState, LookupError, Tagging};
use serde_json::{Value, json};

use crate::account::{Account, class, ec2_error, instance_item, product, products, request};

const LABELS: &str =
    "karpenter.sh/nodepool=web,karpenter.sh/do-not-sync-taints=true,karpenter.sh/capacity-type=on-demand";

async fn shadow(account: &Account) -> ReadOnlyAws {
    ReadOnlyAws::with_clients(account.settings.clone(), account.clients()).await.unwrap()
}

fn instance() -> Instance {
    let tags = [("aws:ec2launchtemplate:id", "lt-1"), ("aws:ec2launchtemplate:version", "1")];
    Instance {
        id: "i-1".into(),
        instance_type: "m5.large".into(),
        zone: "us-east-1a".into(),
        capacity_type: CapacityType::OnDemand,
        reservation: None,
        placement_group: None,
        partition: None,
        image_id: "ami-amd64".into(),
        subnet_id: "subnet-a".into(),
        security_group_ids: Vec::new(),
        state: InstanceState::Running,
        launched_at: Default::default(),
        launch_id: None,
        tags: tags.map(|(key, value)| (key.into(), value.into())).into(),
    }
}

/// For the plain class, with the defaults that Joiner leaves out written out.
fn template(user_data: &str) -> String {
    let tags = [
        ("kubernetes.io/cluster/shop", "owned"),
        ("karpenter.sh/nodepool", "web"),
        ("karpenter.k8s.aws/ec2nodeclass", "default"),
        ("eks:eks-cluster-name", "shop"),
    ];
    let tags = tags.map(|(key, value)| format!("<item><key>{key}</key><value>{value}</value></item>")).concat();
    format!(
        "<imageId>ami-amd64</imageId><userData>{}</userData><iamInstanceProfile><name>nodes</name></iamInstanceProfile>
         <enclaveOptions><enabled>false</enabled></enclaveOptions>
         <capacityReservationSpecification><capacityReservationPreference>none</capacityReservationPreference>
         </capacityReservationSpecification>
         <blockDeviceMappingSet><item><deviceName>/dev/xvda</deviceName><ebs><encrypted>true</encrypted>
         <volumeSize>20</volumeSize><volumeType>gp3</volumeType></ebs></item></blockDeviceMappingSet>
         <networkInterfaceSet><item><deviceIndex>0</deviceIndex><networkCardIndex>0</networkCardIndex>
         <groupSet><groupId>sg-1</groupId></groupSet></item></networkInterfaceSet>
         <metadataOptions><httpEndpoint>enabled</httpEndpoint><httpTokens>required</httpTokens>
         <httpPutResponseHopLimit>1</httpPutResponseHopLimit><httpProtocolIpv6>disabled</httpProtocolIpv6>
         <instanceMetadataTags>disabled</instanceMetadataTags></metadataOptions>
         <tagSpecificationSet><item><resourceType>network-interface</resourceType><tagSet>{tags}</tagSet></item>
         </tagSpecificationSet>",
        BASE64_STANDARD.encode(user_data)
    )
}

fn mime(parts: &[(&str, &str)]) -> String {
    let parts: String =
        parts.iter().map(|(kind, body)| format!("--B\r\nContent-Type: {kind}\r\n\r\n{body}\r\n")).collect();
    format!("MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=\"B\"\r\n\r\n{parts}--B--\r\n")
}

fn node_config(more: &str) -> String {
    format!(
        "# Generated\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nmetadata: {{creationTimestamp: null}}\nspec:
  cluster: {{apiServerEndpoint: 'https://shop.invalid', certificateAuthority: Q0EK, cidr: 10.100.0.0/16, name: shop}}
  containerd: {{}}
  instance: {{localStorage: {{}}}}
  kubelet:
    flags: ['--node-labels=\"{LABELS}\"']
    config:
      clusterDNS: [10.100.0.10]
      maxPods: 29
      registerWithTaints: [{{effect: NoExecute, key: karpenter.sh/unregistered}}]
      {more}"
    )
}

fn al2023(more: &str) -> String {
    mime(&[("application/node.eks.aws", &node_config(more))])
}

async fn differences(spec: Value, theirs: String) -> Vec<Difference> {
    let mut account = Account::new();
    serve!(account, Ec2::describe_launch_template_versions, move |_, _| xml!(
        "DescribeLaunchTemplateVersions",
        "<launchTemplateVersionSet><item><launchTemplateData>{theirs}</launchTemplateData></item></launchTemplateVersionSet>"
    ));
    let aws = shadow(&account).await;
    aws.compare(&request(&aws.cloud(), class(spec)), &instance()).await.unwrap().unwrap()
}

fn brief(all: &[Difference]) -> Vec<String> {
    let shown = |value: &Option<String>| value.clone().unwrap_or("-".into());
    all.iter()
        .map(|it| format!("{} {}: {} | {}", it.field, shown(&it.item), shown(&it.joiner), shown(&it.found)))
        .collect()
}

#[tokio::test]
async fn no_call_that_would_change_something_is_sent() {
    let mut account = Account::new();
    account.settings.interruption_queue = Some("shop".into());
    serve!(account, Ec2::terminate_instances, |_, _| xml!("TerminateInstances", ""));
    serve!(account, Ec2::create_tags, |_, _| xml!("CreateTags", ""));
    serve!(account, aws_sdk_iam::Client::create_instance_profile, |_, _| ec2_error(400, "No"));
    serve!(account, Ec2::describe_instances, |_, _| {
        xml!("DescribeInstances", "<reservationSet>{}</reservationSet>", instance_item("i-1", "running", "shop"))
    });
    let cloud = shadow(&account).await.cloud();

    let mut with_role = class(json!({"role": "nodes", "instanceProfile": null}));
    with_role.status = None;
    let launch = request(&cloud, class(json!({})));
    for (action, refusal) in [
        ("CreateTags", cloud.name_instance("i-1", "node", "claim").await.unwrap_err().to_string()),
        ("CreateLaunchTemplate", cloud.launch(&launch).await.unwrap_err().to_string()),
        ("TerminateInstances", cloud.terminate("i-1").await.unwrap_err().to_string()),
        ("CreateInstanceProfile", cloud.resolve_class(&with_role, &[]).await.instance_profile.unwrap_err().to_string()),
    ] {
        assert!(refusal.contains(&format!("shadow mode does not call {action}")), "{refusal}");
    }
    assert_eq!(cloud.receive_notices().await, Ok(None));
    assert!(cloud.resolve_class(&class(json!({})), &[]).await.validation.is_ok());
}

#[tokio::test]
async fn another_spelling_of_the_same_launch_is_no_difference() {
    let spec = json!({"kubelet": {
        "evictionSoft": {"memory.available": "5%"}, "evictionSoftGracePeriod": {"memory.available": "90s"},
    }});
    let theirs =
        al2023("evictionSoft: {memory.available: 5%}\n      evictionSoftGracePeriod: {memory.available: 1m30s}");
    assert_eq!(differences(spec, template(&theirs)).await, []);
}

#[tokio::test]
async fn a_label_that_older_karpenters_lack_is_no_difference() {
    let with = |label| template(&al2023("").replace("karpenter.sh/do-not-sync-taints=true,", label));
    assert_eq!(differences(json!({}), with("")).await, []);
    assert_eq!(differences(json!({}), with("karpenter.sh/do-not-sync-taints=false,")).await.len(), 1);
}

#[tokio::test]
async fn the_root_volume_that_older_karpenters_give_bottlerocket_is_no_difference() {
    let differs = async |spec| {
        let found = differences(spec, template("").replace("<volumeSize>20", "<volumeSize>4")).await;
        brief(&found).iter().any(|it| it.starts_with("blockDevice.volumeSize /dev/xvda"))
    };
    let mut spec = json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]});
    assert!(!differs(spec.clone()).await);
    spec["blockDeviceMappings"] = json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "6Gi"}}]);
    assert!(differs(spec).await && differs(json!({})).await);
}

#[tokio::test]
async fn what_differs_is_named_by_its_field() {
    let theirs = al2023("kubeReserved: {cpu: 200m}").replace("maxPods: 29", "maxPods: 110").replace("=web", "=api");
    let theirs = template(&theirs).replace("Limit>1<", "Limit>2<").replace("<volumeSize>20", "<volumeSize>80");
    let expected = [
        "blockDevice.volumeSize /dev/xvda: 20 | 80",
        "metadataOptions.httpPutResponseHopLimit -: 1 | 2",
        "kubelet --node-labels karpenter.sh/nodepool: web | api",
        "spec.kubelet.config.kubeReserved cpu: - | 200m",
        "spec.kubelet.config.maxPods -: 29 | 110",
    ];
    assert_eq!(brief(&differences(json!({}), theirs).await), expected);
}

#[tokio::test]
async fn a_script_is_compared_and_never_shown() {
    let spec = json!({"userData": "#!/bin/bash\nlogin hunter2\n"});
    let with =
        |script| template(&mime(&[("text/x-shellscript", script), ("application/node.eks.aws", &node_config(""))]));
    assert_eq!(differences(spec.clone(), with("#!/bin/bash\nlogin hunter2")).await, []);
    assert_eq!(
        brief(&differences(spec, with("#!/bin/bash\nlogin hunter3")).await),
        ["part 1 -: a value | another value"]
    );
}

#[tokio::test]
async fn the_other_families_are_read_by_their_settings() {
    let flags = |pods| {
        format!(
            "--max-pods={pods} --register-with-taints=\"karpenter.sh/unregistered:NoExecute\" --node-labels=\"{LABELS}\""
        )
    };
    let al2 = format!(
        "#!/bin/bash -xe\nexec > log\n/etc/eks/bootstrap.sh 'shop' --b64-cluster-ca 'Q0E=' --use-max-pods false \\\n\
         --apiserver-endpoint 'https://shop.invalid' --dns-cluster-ip '10.100.0.10' --kubelet-extra-args '{}'",
        flags(7)
    );
    let windows = format!(
        "<powershell>\n[string]$EKSBootstrapScriptFile = \"x\"\n& $EKSBootstrapScriptFile -EKSClusterName 'shop' \
         -DNSClusterIP '10.100.0.10' -APIServerEndpoint 'https://shop.invalid' -Base64ClusterCA 'Q0E=' \
         -KubeletExtraArgs '{}'\n</powershell>",
        flags(7)
    );
    let labels = LABELS.split(',').map(|pair| format!("'{}'\n", pair.replace('=', "' = '"))).collect::<String>();
    let bottlerocket = format!(
        "[settings.kubernetes]\nmax-pods = 7\ncluster-name = 'shop'\napi-server = 'https://shop.invalid'\n\
         cluster-certificate = 'Q0E='\ncluster-dns-ip = '10.100.0.10'\n[settings.kubernetes.node-labels]\n{labels}\
         [settings.kubernetes.node-taints]\n'karpenter.sh/unregistered' = [':NoExecute']\n[settings.network]\n"
    );
    for (alias, theirs, field) in [
        ("al2@latest", mime(&[("text/x-shellscript", &al2)]), "kubelet --max-pods"),
        ("windows2022@latest", windows, "kubelet --max-pods"),
        ("bottlerocket@latest", bottlerocket, "settings.kubernetes.max-pods"),
    ] {
        let spec = json!({"amiSelectorTerms": [{"alias": alias}], "kubelet": {"maxPods": 9}});
        let mut found = differences(spec, template(&theirs)).await;
        found.retain(|it| it.in_user_data);
        assert_eq!(brief(&found), [format!("{field} -: 9 | 7")], "{alias}");
    }
}

#[tokio::test]
async fn a_template_that_is_gone_is_no_verdict() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_launch_template_versions, |_, _| ec2_error(400, "InvalidLaunchTemplateId.NotFound"));
    let aws = shadow(&account).await;
    assert_eq!(aws.compare(&request(&aws.cloud(), class(json!({}))), &instance()).await.unwrap(), None);
}

#[tokio::test]
async fn a_quote_is_the_price_of_this_moment() {
    let mut account = Account::new();
    serve!(account, aws_sdk_pricing::Client::get_products, |input, _| {
        let is_quote = input.filters().iter().any(|it| (it.field(), it.value()) == ("instanceType", "m5.large"));
        products(vec![product("m5.large", if is_quote { "0.2" } else { "0.1" })], None)
    });
    let aws = shadow(&account).await;
    assert_eq!(aws.quote(&instance()).await, Ok(Some(0.2)));
    assert_eq!(aws.quote(&Instance { capacity_type: CapacityType::Spot, ..instance() }).await, Ok(Some(0.03)));
}

#[tokio::test]
async fn a_dry_run_borrows_karpenters_template_and_tells_a_refusal_from_an_outage() {
    let mut account = Account::new();
    let made = serve!(account, Ec2::create_launch_template, |_, _| ec2_error(412, "DryRunOperation"));
    let fleets = serve!(account, Ec2::create_fleet, |_, _| ec2_error(412, "DryRunOperation"));
    serve!(account, Ec2::describe_launch_templates, |_, _| xml!(
        "DescribeLaunchTemplates",
        "<launchTemplates><item><launchTemplateName>theirs</launchTemplateName></item></launchTemplates>"
    ));
    let runs = serve!(account, Ec2::run_instances, |input, calls| {
        let mut tags = input.tag_specifications().iter().flat_map(|it| it.tags());
        match (calls, tags.any(|tag| tag.key() == Some("joiner.sh/launch-id"))) {
            (2, _) => ec2_error(503, "RequestLimitExceeded"),
            (_, true) => ec2_error(403, "UnauthorizedOperation"),
            (_, false) => ec2_error(412, "DryRunOperation"),
        }
    });
    let aws = shadow(&account).await;
    let launch = request(&aws.cloud(), class(json!({})));
    let refused = aws.dry_run(&launch, Tagging::Joiners).await.unwrap();
    assert!(matches!(&refused, DryRun::Refused(error) if error.action == "RunInstances"), "{refused:?}");
    assert_eq!(aws.dry_run(&launch, Tagging::Karpenters).await.unwrap(), DryRun::Passed);
    assert!(aws.dry_run(&launch, Tagging::Karpenters).await.is_err());

    let fleet = &fleets.all()[0];
    let named = fleet.launch_template_configs()[0].launch_template_specification().unwrap().launch_template_name();
    assert_eq!(named, Some("theirs"));
    assert_eq!([made.all()[0].dry_run, fleet.dry_run, runs.all()[0].dry_run], [Some(true); 3]);
}

#[tokio::test]
async fn a_dry_run_does_not_pass_without_a_template_of_its_own_pool() {
    let mut account = Account::new();
    serve!(account, Ec2::create_launch_template, |_, _| ec2_error(412, "DryRunOperation"));
    serve!(account, Ec2::run_instances, |_, _| ec2_error(412, "DryRunOperation"));
    let listings = serve!(account, Ec2::describe_launch_templates, |_, _| xml!("DescribeLaunchTemplates", ""));
    let aws = shadow(&account).await;
    let answer = aws.dry_run(&request(&aws.cloud(), class(json!({}))), Tagging::Joiners).await;
    assert!(matches!(&answer, Err(LookupError::Unavailable(error)) if error.action == "CreateFleet"), "{answer:?}");
    let listing = listings.all().pop().unwrap();
    assert!(
        listing.filters().iter().any(|it| it.name() == Some("tag:karpenter.sh/nodepool") && it.values() == ["web"])
    );
}
