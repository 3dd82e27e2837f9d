use joiner_api::labels;
use serde_json::json;

use crate::fixtures::{alias, shaped};

#[test]
fn facts_become_labels() {
    for (name, fact, value) in [
        ("m7i-flex.large", "family", Some("m7i-flex")),
        ("m7i-flex.large", "capability-flex", Some("true")),
        ("m7i-flex.large", "generation", Some("7")),
        ("u-6tb1.56xlarge", "category", Some("u")),
        ("u-6tb1.56xlarge", "generation", Some("1")),
        ("u7in-16tb.224xlarge", "generation", Some("7")),
        ("im4gn.large", "category", Some("im")),
        ("m5.metal", "hypervisor", Some("")),
        ("m5.large", "cpu-sustained-clock-speed-mhz", Some("3100")),
        ("m5.large", "network-bandwidth", Some("750")),
        ("m5.large", "gpu-count", None),
        ("m5d.large", "local-nvme", Some("75")),
        ("m3.large", "local-nvme", None),
        ("g6f.large", "gpu-count", Some("0")),
        ("g7e.2xlarge", "gpu-name", Some("rtx-pro-server-6000")),
        ("inf2.xlarge", "accelerator-manufacturer", Some("aws")),
    ] {
        let key = format!("{}{fact}", labels::INSTANCE_PREFIX);
        assert_eq!(
            shaped(name, json!({})).labels.get(key.as_str()).map(|value| value.as_str()),
            value,
            "{name} {fact}"
        );
    }
}

#[test]
fn every_label_is_well_known() {
    let all = ["g5.xlarge", "inf2.xlarge"].map(|name| shaped(name, alias("windows2022@latest")).labels);
    assert_eq!(all.iter().flat_map(|labels| labels.keys()).find(|key| !labels::is_well_known(key)), None);
}

#[test]
fn windows_runs_only_on_amd64() {
    let intel = shaped("m5.large", alias("windows2022@latest"));
    assert_eq!([&intel.labels[labels::OS], &intel.labels[labels::WINDOWS_BUILD]], ["windows", "10.0.20348"]);
    let graviton = shaped("m6g.large", alias("windows2022@latest"));
    assert_eq!(graviton.labels.get(labels::OS), None);
    assert!(graviton.offerings.iter().all(|offering| !offering.available));
}
