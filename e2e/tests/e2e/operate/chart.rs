use std::fs;

use anyhow::Result;
use joiner_e2e::project_path;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
use serde_json::{Value, json};

use super::alerts;
use super::helm::{Rendered, items, read_yaml, text};

#[tokio::test]
async fn release_named_karpenter_keeps_the_old_names_labels_and_ports() -> Result<()> {
    let chart = Rendered::with("").await?;
    let selector = json!({"app.kubernetes.io/name": "karpenter", "app.kubernetes.io/instance": "karpenter"});
    for kind in ["Deployment", "Service", "ServiceAccount", "PodDisruptionBudget"] {
        assert_eq!(chart.get(kind)?["metadata"]["name"], "karpenter", "{kind}");
    }
    assert_eq!(chart.get("Deployment")?["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(chart.pod()?["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"], selector);
    let ports = json!([
        {"name": "http-metrics", "port": 8080, "targetPort": "http-metrics"},
        {"name": "http", "port": 80, "targetPort": "http-metrics"},
    ]);
    assert_eq!(chart.get("Service")?["spec"]["ports"], ports);
    Ok(())
}

#[tokio::test]
async fn other_releases_are_named_as_karpenters_chart_named_them() -> Result<()> {
    for (release, values, name) in [
        ("joiner", "", "joiner"),
        ("nodes", "", "nodes-karpenter"),
        ("nodes", "nameOverride: scaler", "nodes-scaler"),
        ("nodes", "fullnameOverride: scaler", "scaler"),
    ] {
        let chart = Rendered::of(&format!("{release} charts/joiner -f e2e/install/values.yaml"), values).await?;
        assert_eq!(chart.get("Deployment")?["metadata"]["name"], name);
        assert_eq!(chart.get("ClusterRoleBinding")?["subjects"][0]["name"], name);
    }
    Ok(())
}

#[tokio::test]
async fn every_setting_reaches_a_variable_that_joiner_reads() -> Result<()> {
    let manual = fs::read_to_string(project_path("docs/settings.md"))?;
    let settings = "settings: {clusterEndpoint: 'https://a.test', clusterCABundle: YQ==, interruptionQueue: q, \
        isolatedVPC: true, eksControlPlane: true, enableZonalShift: true, disableDryRun: true, \
        disableClusterStateObservability: true, limitClusterMax: nodes=5, schedulerScoring: MostAllocated, \
        waveSize: 5, legacyNodeRepair: true, enableDRA: true, schedulerConfig: {podTopologySpread: {}}}";
    let chart = Rendered::with(settings).await?;
    let names: Vec<_> = items(&chart.pod()?["containers"][0]["env"]).map(|it| text(&it["name"])).collect();
    for name in &names {
        assert!(manual.contains(&format!("| `{name}` |")), "{name} is not a setting");
    }
    for key in read_yaml("charts/joiner/values.yaml")?["settings"].as_object().into_iter().flat_map(|it| it.keys()) {
        assert!(
            key == "enableDRA"
                || names
                    .iter()
                    .any(|name| name.trim_start_matches("JOINER_").replace('_', "").eq_ignore_ascii_case(key)),
            "settings.{key} sets nothing"
        );
    }
    Ok(())
}

#[tokio::test]
async fn templates_in_settings_are_expanded() -> Result<()> {
    let values = r#"
global: {cluster: shop, count: 3}
settings:
  interruptionQueue: Karpenter-{{ .Values.global.cluster }}
  clusterEndpoint: '{{ printf "https://%s.test" .Values.global.cluster }}'
  isolatedVPC: '{{ eq .Values.global.cluster "shop" }}'
  eksControlPlane: '{{ .Values.global.missing }}'
  batchMaxDuration: '{{ .Values.global.count }}s'
  reservedENIs: '{{ .Values.global.count }}'
  unknown: {key: '{{ broken'}
"#;
    let chart = Rendered::with(values).await?;
    assert_eq!(chart.env("INTERRUPTION_QUEUE")?, ["Karpenter-shop"]);
    assert_eq!(chart.env("CLUSTER_ENDPOINT")?, ["https://shop.test"]);
    assert_eq!(chart.env("ISOLATED_VPC")?, ["true"]);
    assert!(chart.env("EKS_CONTROL_PLANE")?.is_empty());
    assert_eq!(chart.env("BATCH_MAX_DURATION")?, ["3s"]);
    assert_eq!(chart.env("RESERVED_ENIS")?, ["3"]);
    Ok(())
}

#[tokio::test]
async fn gitops_examples_render_the_release_that_karpenter_had() -> Result<()> {
    let argo = read_yaml("config/deploy/argocd.yaml")?;
    let flux: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(project_path("config/deploy/flux.yaml"))?)?;
    let (helm, release) = (&argo["spec"]["source"]["helm"], &flux[1]["spec"]);
    let version = &read_yaml("charts/joiner/Chart.yaml")?["version"];
    assert_eq!([&argo["spec"]["source"]["targetRevision"], &flux[0]["spec"]["ref"]["tag"]], [version; 2]);
    for (name, namespace, values) in [
        (&helm["releaseName"], &argo["spec"]["destination"]["namespace"], &helm["valuesObject"]),
        (&release["releaseName"], &flux[1]["metadata"]["namespace"], &release["values"]),
    ] {
        let arguments = format!("{} charts/joiner -n {} --set image.repository=r", text(name), text(namespace));
        let chart = Rendered::of(&arguments, &values.to_string()).await?;
        let deployment = &chart.get("Deployment")?["metadata"];
        assert_eq!([&deployment["namespace"], &deployment["name"]], ["kube-system", "karpenter"]);
        assert_eq!(chart.env("INTERRUPTION_QUEUE")?, ["shop"]);
    }
    Ok(())
}

#[tokio::test]
async fn false_and_zero_count() -> Result<()> {
    let values = "{replicas: 0, settings: {ignoreDRARequests: false, vmMemoryOverheadPercent: 0}}";
    let chart = Rendered::with(values).await?;
    assert_eq!(chart.env("IGNORE_DRA_REQUESTS")?, ["false"]);
    assert_eq!(chart.env("VM_MEMORY_OVERHEAD_PERCENT")?, ["0"]);
    assert_eq!(chart.get("Deployment")?["spec"]["replicas"], 0);
    Ok(())
}

#[tokio::test]
async fn users_variables_replace_the_charts_and_move_the_right_to_leases() -> Result<()> {
    let env = "controller: {env: [{name: LOG_LEVEL, value: debug}, {name: LEADER_ELECTION_NAMESPACE, value: locks}]}";
    let chart = Rendered::with(env).await?;
    assert_eq!(chart.env("LOG_LEVEL")?, ["debug"]);
    assert_eq!(chart.get("Role")?["metadata"]["namespace"], "locks");
    assert_eq!(chart.get("RoleBinding")?["subjects"][0]["namespace"], "kube-system");
    assert_eq!(chart.get("ConfigMap")?["metadata"]["namespace"], "locks");
    Ok(())
}

#[tokio::test]
async fn hints_turned_off_take_their_permission_along() -> Result<()> {
    let may_hint = |chart: &Rendered| chart.0.iter().any(|object| object["rules"].to_string().contains("pods/status"));
    let off = Rendered::with("settings: {featureGates: {placementHints: false}}").await?;
    assert!(may_hint(&Rendered::with("").await?) && !may_hint(&off));
    assert!(off.env("FEATURE_GATES")?[0].ends_with(",PlacementHints=false"));
    Ok(())
}

#[tokio::test]
async fn deletion_costs_bring_the_right_to_patch_pods() -> Result<()> {
    let is_right = |rule: &Value| rule["resources"][0] == "pods" && rule["verbs"].to_string().contains("patch");
    let may_patch = |chart: &Rendered| chart.0.iter().filter_map(|it| it["rules"].as_array()).flatten().any(is_right);
    let on = Rendered::with("settings: {featureGates: {podDeletionCostManagement: true}}").await?;
    assert!(may_patch(&on) && !may_patch(&Rendered::with("").await?));
    assert!(on.env("FEATURE_GATES")?[0].ends_with(",PodDeletionCostManagement=true"));
    Ok(())
}

#[tokio::test]
async fn a_gate_for_devices_has_them_planned() -> Result<()> {
    for (settings, gates, ignored) in [
        ("{}", &[][..], "true"),
        ("{awsFeatureGates: {nodeClassCEL: true, draEFA: null}}", &["NodeClassCEL=true"], "true"),
        ("{awsFeatureGates: {draEFA: true, rebootForRepair: true}}", &["DRAEFA=true,RebootForRepair=true"], "false"),
        ("{enableDRA: true, awsFeatureGates: null}", &["DRAEFA=true,DRANVIDIAGPU=true"], "false"),
    ] {
        let chart = Rendered::with(&format!("settings: {settings}")).await?;
        assert_eq!((&chart.env("AWS_FEATURE_GATES")?[..], chart.env("IGNORE_DRA_REQUESTS")?), (gates, vec![ignored]));
    }
    Ok(())
}

#[tokio::test]
async fn a_shadow_with_karpenters_values_shares_no_name_and_may_only_read() -> Result<()> {
    let values = "{shadow: {enabled: true}, fullnameOverride: karpenter, nameOverride: karpenter, surge: {enabled: true}, \
        serviceAccount: {create: false, name: karpenter, annotations: {role: strong}}, podDisruptionBudget: {name: karpenter}, \
        additionalClusterRoleRules: [{apiGroups: ['*'], resources: [secrets], verbs: [get]}]}";
    let chart = Rendered::of("joiner-shadow charts/joiner -f e2e/install/values.yaml", values).await?;
    for object in &chart.0 {
        assert!(text(&object["metadata"]["name"]).starts_with("joiner-shadow"), "{object}");
        assert!(!object.to_string().contains("strong") && !object.to_string().contains("secrets"), "{object}");
        let mut verbs = items(&object["rules"]).flat_map(|rule| items(&rule["verbs"])).map(text);
        assert!(verbs.all(|verb| ["get", "list", "watch"].contains(&verb)), "{object}");
    }
    assert!(items(&chart.get("ClusterRole")?["rules"]).any(|rule| rule["resources"] == json!(["pods"])));
    let rules = chart.get("ClusterRole")?["rules"].to_string();
    assert!(!rules.contains("provisioningrequests") && !rules.contains("podgroups"), "{rules}");
    assert_eq!(chart.pod()?["serviceAccountName"], chart.get("ServiceAccount")?["metadata"]["name"]);
    let deployment = &chart.get("Deployment")?["spec"];
    assert_eq!(deployment["replicas"], 1);
    assert_eq!(chart.pod()?["containers"][0]["args"], json!(["run", "--shadow"]));
    let forgotten = Rendered::of("joiner-shadow charts/joiner -f e2e/install/values.yaml", "").await;
    assert!(forgotten.is_err_and(|error| error.to_string().contains("must stay true")));
    assert_eq!(deployment["template"]["metadata"]["labels"]["joiner.sh/shadow"], "true");
    Ok(())
}

#[tokio::test]
async fn datadog_is_told_of_the_metrics_unless_the_user_has_told_it() -> Result<()> {
    let notes = async |values| {
        anyhow::Ok(
            Rendered::with(values).await?.get("Deployment")?["spec"]["template"]["metadata"]["annotations"].clone(),
        )
    };
    let told = notes("controller: {metrics: {port: 8000}}").await?;
    let checks: Value = serde_json::from_str(text(&told["ad.datadoghq.com/controller.checks"]))?;
    assert_eq!(checks["karpenter"]["instances"], json!([{"openmetrics_endpoint": "http://%%host%%:8000/metrics"}]));
    let own = notes("podAnnotations: {ad.datadoghq.com/controller.check_names: own}").await?;
    assert_eq!(own, json!({"ad.datadoghq.com/controller.check_names": "own"}));
    Ok(())
}

#[tokio::test]
async fn pods_may_be_created_only_where_surge_is_allowed() -> Result<()> {
    for (values, allowed) in [("", false), ("surge: null", false), ("surge: {enabled: true}", true)] {
        let chart = Rendered::with(values).await?;
        let mut rules = items(&chart.get("ClusterRole")?["rules"]).filter(|rule| rule["resources"] == json!(["pods"]));
        assert_eq!(rules.any(|rule| items(&rule["verbs"]).any(|verb| verb == "create")), allowed, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn saved_catalog_is_mounted_beside_the_users_volumes() -> Result<()> {
    assert!(Rendered::with("").await?.env("JOINER_CATALOG_FILE")?.is_empty());
    let values = "{catalog: {configMap: prices}, extraVolumes: [{name: own, emptyDir: {}}], \
        controller: {extraVolumeMounts: [{name: own, mountPath: /own}]}}";
    let chart = Rendered::with(values).await?;
    assert_eq!(chart.env("JOINER_CATALOG_FILE")?, ["/etc/joiner/catalog/catalog.json"]);
    let volumes = json!([{"name": "own", "emptyDir": {}}, {"name": "joiner-catalog", "configMap": {"name": "prices"}}]);
    assert_eq!(chart.pod()?["volumes"], volumes);
    let mounts: Vec<_> = items(&chart.pod()?["containers"][0]["volumeMounts"]).map(|it| &it["mountPath"]).collect();
    assert_eq!(mounts, ["/own", "/etc/joiner/catalog"]);
    Ok(())
}

#[tokio::test]
async fn bad_values_are_refused_by_name() -> Result<()> {
    for (values, named) in [
        ("logLevel: loud", "logLevel"),
        ("replicas: -1", "replicas"),
        ("image: {tags: v1}", "tags"),
        ("settings: {batchMaxDuration: '10'}", "batchMaxDuration"),
        ("settings: {vmMemoryOverheadPercent: 7.5}", "vmMemoryOverheadPercent"),
        ("settings: {isolatedVPC: maybe}", "isolatedVPC"),
        ("settings: {featureGates: {nodeOverlay: maybe}}", "nodeOverlay"),
        ("prometheusRule: {enabled: true, disabled: [JoinerTypo]}", "JoinerTypo"),
    ] {
        let error = Rendered::with(values).await.expect_err(values).to_string();
        assert!(error.contains(named), "{error}");
    }
    for (values, missing) in
        [("image: {repository: r}", "settings.clusterName"), ("settings: {clusterName: c}", "image.repository")]
    {
        let error = Rendered::of("karpenter charts/joiner", values).await.expect_err(values).to_string();
        assert!(error.contains(&format!("set {missing}")), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn monitoring_objects_hold_the_projects_rules_and_dashboard() -> Result<()> {
    let values = "{serviceMonitor: {enabled: true, endpointConfig: {interval: 15s}}, grafanaDashboard: {enabled: true}, \
        globalSettings: {create: false}, prometheusRule: {enabled: true, disabled: [JoinerDown], sourceURL: 'https://a.test/'}}";
    let chart = Rendered::with(values).await?;
    let endpoints = json!([{"port": "http-metrics", "path": "/metrics", "interval": "15s"}]);
    assert_eq!(chart.get("ServiceMonitor")?["spec"]["endpoints"], endpoints);

    let mut expected = alerts::rules()?;
    expected.retain(|rule| rule["alert"] != "JoinerDown");
    for link in expected.iter_mut().map(|rule| &mut rule["annotations"]["runbook_url"]) {
        *link = format!("https://a.test/{}", text(link)).into();
    }
    let groups = items(&chart.get("PrometheusRule")?["spec"]["groups"]);
    assert_eq!(groups.flat_map(|group| items(&group["rules"])).cloned().collect::<Vec<_>>(), expected);
    let dashboard = fs::read_to_string(project_path("config/grafana/joiner.json"))?;
    assert_eq!(chart.get("ConfigMap")?["data"]["joiner.json"], dashboard);

    let without_operator = Rendered::of("karpenter charts/joiner -f e2e/install/values.yaml", values).await?;
    assert!(without_operator.get("ServiceMonitor").is_err() && without_operator.get("PrometheusRule").is_err());
    Ok(())
}

#[tokio::test]
async fn gangs_have_their_rights_by_default_and_their_crd_on_request() -> Result<()> {
    let chart = Rendered::with("").await?;
    for (resource, verbs) in [
        ("provisioningrequests", json!(["get", "list", "watch", "patch"])),
        ("provisioningrequests/status", json!(["patch"])),
        ("podgroups", json!(["get", "list", "watch", "patch"])),
        ("podtemplates", json!(["get", "list", "watch"])),
    ] {
        let rule = items(&chart.get("ClusterRole")?["rules"]).find(|rule| rule["resources"] == json!([resource]));
        assert_eq!(rule.map(|rule| &rule["verbs"]), Some(&verbs), "{resource}");
    }
    let always = fs::read_dir(project_path("config/crd"))?.count();
    for (values, more) in [("", 0), ("provisioningRequests: null", 0), ("provisioningRequests: {enabled: true}", 1)] {
        let Rendered(crds) = Rendered::of("charts/joiner-crd", values).await?;
        let requests = crds.iter().filter(|crd| crd["spec"]["names"]["kind"] == "ProvisioningRequest");
        assert_eq!((crds.len(), requests.count()), (always + more, more), "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn both_charts_carry_the_generated_crds_and_this_version() -> Result<()> {
    // Typed, because Helm writes the number 1.0 as 1.
    let specs = |chart: Rendered| -> Result<Vec<CustomResourceDefinitionSpec>, _> {
        let crds = chart.0.iter().filter(|it| it["kind"] == "CustomResourceDefinition");
        crds.map(|it| serde_json::from_value(it["spec"].clone())).collect()
    };
    let shipped = specs(Rendered::of("charts/joiner --include-crds -f e2e/install/values.yaml", "").await?)?;
    let templated = Rendered::of("charts/joiner-crd", "additionalAnnotations: {owner: platform}").await?;
    for annotations in templated.0.iter().map(|crd| &crd["metadata"]["annotations"]) {
        assert_eq!([&annotations["owner"], &annotations["helm.sh/resource-policy"]], ["platform", "keep"]);
    }
    assert_eq!(shipped.len(), fs::read_dir(project_path("config/crd"))?.count());
    assert!(shipped == specs(templated)?, "the two charts' CRDs differ");
    for name in ["joiner", "joiner-crd"] {
        let chart = read_yaml(&format!("charts/{name}/Chart.yaml"))?;
        assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    }
    Ok(())
}
