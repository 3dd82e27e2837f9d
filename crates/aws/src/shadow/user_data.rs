//! The meaning of user data: the settings that the node ends up with, and the user's own scripts.
//!
//! It reads Joiner's and Karpenter's alike, and shares no code with what writes Joiner's. What it cannot parse is
//! compared as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use joiner_api::duration::parse_go;
use joiner_api::ec2_node_class::AmiFamily;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::meaning::Meaning;

const AL2_BOOTSTRAP: &str = "/etc/eks/bootstrap.sh";
const WINDOWS_BOOTSTRAP: &str = "-EKSClusterName";
/// Only these are known to hold no secret, unless a word of the next list says otherwise.
const OPEN: [&str; 5] = ["spec.cluster.", "spec.instance.", "spec.kubelet.", "settings.kubernetes.", "bootstrap."];
const CLOSED: [&str; 4] = ["token", "credential", "static-pods", "server-key"];
const AUTHORITIES: [&str; 4] = ["certificateAuthority", "cluster-certificate", "b64-cluster-ca", "Base64ClusterCA"];

pub fn read(family: AmiFamily, encoded: Option<&str>) -> Meaning {
    let bytes = BASE64_STANDARD.decode(encoded.unwrap_or_default()).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).replace('\r', "");
    let mut all = Meaning::default();
    let is_read = match family {
        AmiFamily::AL2023 | AmiFamily::AL2 => multipart(&mut all, &text),
        AmiFamily::Bottlerocket => toml::from_str(&text).ok().map(|settings| flatten(&mut all, &[], &settings)),
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => powershell(&mut all, &text),
        AmiFamily::Custom => None,
    };
    if is_read.is_none() {
        all.set_secret("text", None, text.trim());
    }
    all
}

/// Where Joiner leaves the limit to the image, it means the one that it plans with.
pub fn imply_max_pods(all: &mut Meaning, family: AmiFamily, pods: i64) {
    const FIELD: &str = "spec.kubelet.config.maxPods";
    if family == AmiFamily::AL2023 && !all.has(FIELD) {
        all.set(FIELD, None, pods);
    }
}

/// Later NodeConfigs win, as under nodeadm. The other parts count in their order.
fn multipart(all: &mut Meaning, text: &str) -> Option<()> {
    let mut scripts = 0;
    for part in mailparse::parse_mail(text.as_bytes()).ok().filter(|mail| !mail.subparts.is_empty())?.subparts {
        let (kind, body) = (&part.ctype.mimetype, part.get_body_raw().ok()?);
        let body = String::from_utf8_lossy(&body);
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
        let configs = (kind == "application/node.eks.aws")
            .then(|| serde_saphyr::from_multiple_with_options::<Value>(&body, options).ok())
            .flatten()
            .filter(|documents| documents.iter().all(Value::is_object));
        // A script of the user's that calls it with more than plain words is compared as text.
        let call = body.split_once(AL2_BOOTSTRAP).map(|(before, call)| (before, call.replace("\\\n", " ")));
        let call = call.filter(|(before, call)| before.lines().count() <= 2 && call.trim().lines().count() == 1);
        if let Some(documents) = configs {
            documents.iter().for_each(|document| flatten(all, &[], document));
        } else if call.and_then(|(_, call)| bootstrap(all, &format!("--cluster {call}"))).is_none() {
            scripts += 1;
            all.set_secret(&format!("part {scripts}"), None, format!("{kind}\n{}", body.trim()));
        }
    }
    Some(())
}

fn powershell(all: &mut Meaning, text: &str) -> Option<()> {
    let (before, call) = text.split_at(text.rfind(WINDOWS_BOOTSTRAP)?);
    let own = before.rsplit_once('\n')?.0.lines().filter(|line| !line.starts_with("[string]$EKSBootstrapScriptFile"));
    all.set_secret("script", None, own.filter(|line| !line.trim().is_empty()).join("\n"));
    bootstrap(all, call.lines().next()?)
}

/// The options of a bootstrap script, each of which has one value.
fn bootstrap(all: &mut Meaning, call: &str) -> Option<()> {
    let words = shlex::split(call).filter(|words| words.len() % 2 == 0)?;
    if !words.iter().step_by(2).all(|name| name.starts_with('-')) {
        return None;
    }
    for (name, value) in words.iter().tuples() {
        match name.trim_start_matches('-') {
            "kubelet-extra-args" | "KubeletExtraArgs" => kubelet_flags(all, value),
            name => set(all, &format!("bootstrap.{name}"), None, value),
        }
    }
    Some(())
}

fn kubelet_flags(all: &mut Meaning, flags: &str) {
    for flag in shlex::split(flags).unwrap_or_else(|| vec![flags.into()]) {
        let Some((name, value)) = flag.strip_prefix("--").map(|it| it.split_once('=').unwrap_or((it, "true"))) else {
            all.set_secret("kubelet flags", None, flag);
            continue;
        };
        let field = format!("kubelet --{name}");
        if name == "node-labels" || name == "register-with-taints" || value.contains(['=', '<']) {
            for entry in value.split(',').filter(|entry| !entry.is_empty()) {
                // A taint is its whole text, with or without the `=` before an empty value.
                let whole = entry.replace("=:", ":");
                let pair = entry.split_once(['=', '<']).filter(|_| name != "register-with-taints");
                let (key, value) = pair.unwrap_or((&whole, "set"));
                all.set(&field, Some(key), canonical(&field, value));
            }
        } else {
            all.set(&field, None, value);
        }
    }
}

fn flatten(all: &mut Meaning, path: &[&str], value: &Value) {
    match (path, value) {
        (["apiVersion" | "kind" | "metadata", ..], _) | (_, Value::Null) => {}
        (_, Value::Object(fields)) => fields.iter().for_each(|(key, it)| flatten(all, &[path, &[key]].concat(), it)),
        (["spec", "kubelet", "flags"], Value::Array(flags)) => {
            flags.iter().for_each(|flag| kubelet_flags(all, &plain(flag)));
        }
        ([.., "registerWithTaints"], Value::Array(taints)) => {
            for taint in taints {
                let [key, value, effect] = ["key", "value", "effect"].map(|part| plain(&taint[part]));
                all.set(&path.join("."), Some(&format!("{key}={value}:{effect}")), "set");
            }
        }
        _ => {
            // Below these depths the keys may be the user's own.
            let depth = match path {
                ["spec", "kubelet", "config", ..] => 4,
                ["spec", ..] | ["settings", "kubernetes", ..] => 3,
                ["settings", ..] => 2,
                _ => 0,
            };
            let (field, item) = path.split_at(depth.min(path.len()));
            let field = if field.is_empty() { "other".into() } else { field.join(".") };
            set(all, &field, Some(item.join(".")).filter(|item| !item.is_empty()).as_deref(), &plain(value));
        }
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).join(", "),
        other => other.to_string(),
    }
}

fn set(all: &mut Meaning, field: &str, item: Option<&str>, value: &str) {
    if AUTHORITIES.iter().any(|name| field.ends_with(name)) {
        // The same certificates may be wrapped otherwise.
        let pem = BASE64_STANDARD.decode(value).unwrap_or_else(|_| value.into());
        all.set_secret(field, item, String::from_utf8_lossy(&pem).split_whitespace().join(""));
    } else if OPEN.iter().any(|start| field.starts_with(start)) && !CLOSED.iter().any(|word| field.contains(word)) {
        all.set(field, item, canonical(field, value));
    } else {
        all.set_secret(field, item, value);
    }
}

/// Karpenter writes `1m` as `1m0s`.
fn canonical(field: &str, value: &str) -> String {
    let is_duration = field.ends_with("SoftGracePeriod") || field.ends_with("soft-grace-period");
    parse_go(value).ok().filter(|_| is_duration).map_or_else(|| value.into(), |span| format!("{span:#}"))
}
