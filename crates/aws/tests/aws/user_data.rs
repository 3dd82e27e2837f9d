//! User data is taken from the launch template and read back with a parser of its format.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_api::{Effect, Taint};
use joiner_cloud::{Cloud, LaunchError};
use serde_json::{Value, json};

use crate::account::*;

const NODE_CONFIG: &str = "application/node.eks.aws";
const SHELL: &str = "text/x-shellscript";
const AWKWARD: &str = "it's \"$(echo hi)\" `x` \\ \u{2019}";
const LABELS: &str =
    "flag=no,karpenter.sh/capacity-type=on-demand,karpenter.sh/do-not-sync-taints=true,karpenter.sh/nodepool=web";

async fn user_data(spec: Value) -> String {
    let templates = Account::new().templates_for(spec, |request| {
        request.labels.extend([("flag".into(), "no".into()), ("node.kubernetes.io/role".into(), "web".into())]);
        request.taints = vec![Taint::new("team", "1e3", Effect::NoSchedule)];
    });
    let encoded = templates.await.remove(0).user_data.unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

/// The media type and decoded body of each part.
async fn parts(spec: Value) -> Vec<(String, String)> {
    let text = user_data(spec).await;
    let document = mailparse::parse_mail(text.as_bytes()).unwrap();
    let body = |part: &mailparse::ParsedMail| String::from_utf8(part.get_body_raw().unwrap()).unwrap();
    document.subparts.iter().map(|part| (part.ctype.mimetype.clone(), body(part))).collect()
}

async fn bottlerocket(alias: &str, mut spec: Value) -> Value {
    spec["amiSelectorTerms"] = json!([{ "alias": alias }]);
    toml::from_str(&user_data(spec).await).unwrap()
}

#[tokio::test(start_paused = true)]
async fn al2023_joins_with_a_node_config() {
    let spec = json!({ "instanceStorePolicy": "RAID0", "kubelet": { "maxPods": 50, "evictionHard": { "memory.available": "5%" } } });
    let parts = parts(spec).await;
    assert_eq!((parts.len(), parts[0].0.as_str()), (1, NODE_CONFIG));

    let expected = json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {
        "cluster": { "name": "shop", "apiServerEndpoint": "https://shop.invalid", "certificateAuthority": "Q0E=", "cidr": "10.100.0.0/16" },
        "instance": { "localStorage": { "strategy": "RAID0" } },
        "kubelet": {
            "flags": [format!("--node-labels=\"{LABELS}\"")],
            "config": {
                "clusterDNS": ["10.100.0.10"], "maxPods": 50, "evictionHard": { "memory.available": "5%" },
                "registerWithTaints": [
                    { "key": "team", "value": "1e3", "effect": "NoSchedule" },
                    { "key": "karpenter.sh/unregistered", "effect": "NoExecute" },
                ],
            },
        },
    } });
    assert_eq!(serde_saphyr::from_str::<Value>(&parts[0].1).unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn plain_text_becomes_the_first_part_under_its_own_type() {
    for (text, expected) in [
        ("#!/bin/bash\necho note: done\n", SHELL),
        ("echo hi\n", SHELL),
        ("#!/bin/sh\ncat <<END\n--//\nkind: NodeConfig\n--//--\nEND\necho é\n", SHELL),
        ("---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", NODE_CONFIG),
        ("#cloud-config\npackages: [jq]\n", "text/cloud-config"),
    ] {
        let parts = parts(json!({ "userData": text.replace('\n', "\r\n") })).await;
        assert_eq!(parts.len(), 2, "{text}");
        assert_eq!(parts[0], (expected.into(), text.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn blank_or_commented_out_text_adds_no_part() {
    for text in ["", " \n", "# nothing yet\n"] {
        assert_eq!(parts(json!({ "userData": text })).await.len(), 1, "{text:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn mime_parts_keep_their_order_and_encoding() {
    let text = "\nMIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n\
        --B\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nZWNobyBoaQ==\n\
        --B\nContent-Type: application/node.eks.aws\n\nkind: NodeConfig\n--B--\n";
    let parts = parts(json!({ "userData": text })).await;

    assert_eq!(parts[..2], [(SHELL.into(), "echo hi".into()), (NODE_CONFIG.into(), "kind: NodeConfig".into())]);
    assert!(parts[2].1.contains("apiServerEndpoint"));
}

#[tokio::test(start_paused = true)]
async fn al2s_arguments_reach_the_bootstrap_script_as_text() {
    let kubelet =
        json!({ "clusterDNS": [AWKWARD], "evictionHard": { "memory.available": "5%" }, "cpuCFSQuota": false });
    let parts = parts(
        json!({ "amiFamily": "AL2", "userData": "echo first", "kubelet": kubelet, "instanceStorePolicy": "RAID0" }),
    )
    .await;
    assert_eq!(parts[0], (SHELL.into(), "echo first".into()));

    let (_, arguments) = parts[1].1.split_once("/etc/eks/bootstrap.sh").unwrap();
    let printed = Command::new("bash").arg("-c").arg(format!("printf '%s\\n' {arguments}")).output().unwrap().stdout;
    let flags = format!(
        "--node-labels=\"{LABELS}\" --register-with-taints=\"team=1e3:NoSchedule,karpenter.sh/unregistered:NoExecute\" \
         --max-pods=29 --eviction-hard=\"memory.available<5%\" --cpu-cfs-quota=false"
    );
    let expected = format!(
        "shop\n--apiserver-endpoint\nhttps://shop.invalid\n--b64-cluster-ca\nQ0E=\n--dns-cluster-ip\n{AWKWARD}\n\
         --use-max-pods\nfalse\n--kubelet-extra-args\n{flags}\n--local-disks\nraid0\n"
    );
    assert_eq!(String::from_utf8(printed).unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn bottlerocket_settings_are_written_over_the_users() {
    let text = "stray = 1\n[settings.kernel]\nlockdown = 'integrity'\n[settings.kubernetes]\nmax-pods = 500\n\
        kube-api-qps = 30\nmisspelt = 1\nnode-labels = { own = 'yes', flag = 'lost' }\nnode-taints = { lost = ['a:NoExecute'] }";
    let kubelet = json!({ "clusterDNS": [AWKWARD], "imageGCHighThresholdPercent": 80 });
    let expected = json!({ "settings": { "kernel": { "lockdown": "integrity" }, "kubernetes": {
        "cluster-name": "shop", "api-server": "https://shop.invalid", "cluster-certificate": "Q0E=",
        "cluster-dns-ip": AWKWARD, "max-pods": 29, "kube-api-qps": 30, "image-gc-high-threshold-percent": "80",
        "node-labels": {
            "own": "yes", "flag": "no", "karpenter.sh/nodepool": "web", "karpenter.sh/capacity-type": "on-demand",
            "karpenter.sh/do-not-sync-taints": "true",
        },
        "node-taints": { "team": ["1e3:NoSchedule"], "karpenter.sh/unregistered": [":NoExecute"] },
    } } });
    assert_eq!(bottlerocket("bottlerocket@latest", json!({ "userData": text, "kubelet": kubelet })).await, expected);
}

#[tokio::test(start_paused = true)]
async fn only_an_old_bottlerocket_is_told_which_directories_to_bind() {
    for (version, words) in [("latest", 3), ("v1.46.0", 3), ("v1.100.0", 3), ("v1.45.9", 7)] {
        let settings =
            bottlerocket(&format!("bottlerocket@{version}"), json!({ "instanceStorePolicy": "RAID0" })).await;
        let bind = &settings["settings"]["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1];
        assert_eq!(bind.as_array().unwrap().len(), words, "{version}");
    }
}

#[tokio::test(start_paused = true)]
async fn windows_runs_the_users_text_and_then_a_quoted_bootstrap() {
    let text = user_data(
        json!({ "amiFamily": "Windows2022", "userData": "Write-Host 'hi'", "kubelet": { "clusterDNS": [AWKWARD] } }),
    )
    .await;
    let script = text.strip_prefix("<powershell>").and_then(|rest| rest.strip_suffix("</powershell>")).unwrap();
    let commands = powershell_commands(script);

    assert_eq!((commands.len(), &commands[0][..]), (2, &["Write-Host", "hi"].map(String::from)[..]));
    let after = |name: &str| commands[1].iter().skip_while(|word| *word != name).nth(1).unwrap().as_str();
    assert_eq!([after("-EKSClusterName"), after("-DNSClusterIP")], ["shop", AWKWARD]);
    assert!(after("-KubeletExtraArgs").starts_with(&format!("--node-labels=\"{LABELS}\" ")), "{commands:?}");
}

/// The words of every command, nested ones too, as PowerShell's own parser reads them. The script is not run.
fn powershell_commands(script: &str) -> Vec<Vec<String>> {
    const READ: &str = "$errors = $null
        $tree = [Management.Automation.Language.Parser]::ParseInput($env:SCRIPT, [ref]$null, [ref]$errors)
        if ($errors) { throw $errors }
        $tree.FindAll({ $args[0] -is [Management.Automation.Language.CommandAst] }, $true) | ForEach-Object {
            $words = $_.CommandElements | ForEach-Object { $_.Value ?? $_.Extent.Text }
            ConvertTo-Json -Compress -EscapeHandling EscapeNonAscii @($words)
        }";
    let tools =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/tools")).arg("powershell").output().unwrap();
    assert!(tools.status.success(), "{}", String::from_utf8_lossy(&tools.stderr));
    let output = Command::new(format!("{}/pwsh", String::from_utf8(tools.stdout).unwrap().trim_end()))
        .args(["-NoProfile", "-NonInteractive", "-Command", READ])
        .envs([("SCRIPT", script), ("POWERSHELL_TELEMETRY_OPTOUT", "1"), ("POWERSHELL_UPDATECHECK", "Off")])
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn yaml_keeps_awkward_values_as_text() {
    let parts = parts(json!({ "kubelet": { "clusterDNS": [AWKWARD, "a: b # c"] } })).await;
    let config: Value = serde_saphyr::from_str(&parts[0].1).unwrap();
    assert_eq!(config["spec"]["kubelet"]["config"]["clusterDNS"], json!([AWKWARD, "a: b # c"]));
}

#[tokio::test(start_paused = true)]
async fn a_packed_node_config_passes_unread_and_the_limit_on_pods_is_then_stated() {
    let text = "Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: application/node.eks.aws\n\nH4sI\nAAAA\n--B--\n";
    let parts = parts(json!({ "userData": text })).await;
    assert_eq!(parts[0].1, "H4sI\nAAAA");
    assert!(parts[1].1.contains("maxPods"), "{parts:?}");
}

#[tokio::test(start_paused = true)]
async fn text_that_would_keep_a_node_from_joining_fails_its_class_with_the_cause() {
    let grace = json!({ "evictionSoftGracePeriod": { "memory.available": "1m\" $(echo hi)" } });
    for (spec, expected, cause) in [
        (json!({ "amiFamily": "AL2", "kubelet": grace }), "InvalidKubeletConfiguration", "$(echo hi)"),
        (json!({ "amiFamily": "Windows2022", "kubelet": grace }), "InvalidKubeletConfiguration", "spec.kubelet"),
        (json!({ "amiFamily": "Windows2022", "userData": "<powershell>hi</powershell>" }), "InvalidUserData", "tags"),
        (json!({ "userData": "a: [".repeat(100_000) }), "UserDataSizeLimitExceeded", "400000 bytes"),
        (json!({ "tags": { "note": "x".repeat(257) } }), "TagValidationFailed", "note"),
        (json!({ "tags": { "aws:team": "x" } }), "TagValidationFailed", "aws:team"),
    ] {
        let verdict = Account::new().connect().await.resolve_class(&class(spec), &[]).await.validation;
        assert_eq!(reason(&verdict), expected);
        assert!(verdict.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn custom_user_data_is_untouched() {
    for text in ["", "Content-Type: odd\r\n\r\n$(x) "] {
        assert_eq!(user_data(json!({ "amiFamily": "Custom", "userData": text })).await, text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_label_or_taint_that_a_shell_would_split_or_expand_is_refused_by_name_in_every_family() {
    let cloud = Account::new().connect().await;
    for family in ["AL2023", "AL2", "Bottlerocket", "Windows2019", "Windows2022", "Windows2025", "Custom"] {
        for text in ["$(echo hi)", "a b", "a\"b", "it's", "`x`", "a,b=c", "a\nb"] {
            let plain = request(&cloud, class(json!({ "amiFamily": family })));
            let (mut labelled, mut tainted) = (plain.clone(), plain);
            labelled.labels.insert("team".into(), text.into());
            tainted.taints.push(Taint::new("team", text, Effect::NoSchedule));
            for request in [labelled, tainted] {
                let error = cloud.launch(&request).await.unwrap_err();
                assert!(matches!(error, LaunchError::Rejected { reason: "InvalidUserData", .. }), "{family}: {text}");
                let named = format!("team={text}");
                assert!(error.to_string().contains(&format!("{named:?}")), "{error}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn awkward_labels_in_the_users_own_text_stay_text() {
    // A JSON string is one in TOML and in YAML too.
    let quoted = json!(AWKWARD);
    let own = format!("[settings.kubernetes.node-labels]\nnote = {quoted}\n");
    let settings = bottlerocket("bottlerocket@latest", json!({ "userData": own })).await;
    assert_eq!(settings["settings"]["kubernetes"]["node-labels"]["note"], AWKWARD);

    let own =
        format!("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet:\n    flags: [{quoted}]\n");
    let parts = parts(json!({ "userData": own })).await;
    let config: Value = serde_saphyr::from_str(&parts[0].1).unwrap();
    assert_eq!(parts[0].0, NODE_CONFIG);
    assert_eq!(config["spec"]["kubelet"]["flags"][0], AWKWARD);
}
