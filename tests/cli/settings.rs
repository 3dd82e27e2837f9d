use std::time::Duration;

use clap::CommandFactory;
use joiner::settings::{FeatureGates, PreferencePolicy, Settings};

use crate::{Flags, parse, run};

/// The exit status of a refused setting. A process that fails later exits with 1.
const BAD_USAGE: Option<i32> = Some(2);

#[test]
fn bad_variable_stops_the_process_and_says_what_is_accepted() {
    let table = [
        ("METRICS_PORT", "eighty", "1 to 65535"),
        ("KUBE_CLIENT_QPS", "0", "1 or more"),
        ("BATCH_MAX_DURATION", "10", "500ms, 10s or 1m30s"),
        ("BATCH_IDLE_DURATION", "-1s", "500ms, 10s or 1m30s"),
        ("PREFERENCE_POLICY", "respect", "Respect, Ignore"),
        ("MIN_VALUES_POLICY", "Lax", "Strict, BestEffort"),
        ("LOG_LEVEL", "loud", "debug, info, error"),
        ("LOG_OUTPUT_PATHS", env!("CARGO_TARGET_TMPDIR"), "stdout, stderr or a writable file"),
        ("ISOLATED_VPC", "yes", "true or false"),
        ("FEATURE_GATES", "NodeOverlay", "Name=true or Name=false"),
        ("VM_MEMORY_OVERHEAD_PERCENT", "7.5", "0.075 for 7.5%"),
        ("RESERVED_ENIS", "-1", "0 or more"),
        ("AMI_REFRESH_INTERVAL", "59s", "1m or more"),
        ("CLUSTER_ENDPOINT", "example.com", "absolute URL"),
        ("CLUSTER_CA_BUNDLE", "not base64!", "encoded in base64"),
        ("AWS_FEATURE_GATES", "DRAEFA=maybe", "Name=true or Name=false"),
        ("SCHEDULER_CONFIG", "podTopologySpreads: {}", "podTopologySpread"),
        ("JOINER_CLOUD", "gcp", "aws, simulated"),
        ("JOINER_LIMIT_CLUSTER_MAX", "cpu=1000,dollars=25", "dollars-per-hour"),
    ];
    for (variable, value, accepted) in table {
        let output = run(&[(variable, value)], &[]);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), BAD_USAGE, "{variable}: {complaint}");
        assert!(complaint.contains(variable) && complaint.contains(accepted), "{variable}: {complaint}");
    }
}

#[test]
fn aws_needs_a_cluster_name() {
    let complaint = parse("--cloud aws --cluster-name=").check_here().unwrap_err().to_string();
    assert!(complaint.contains(if cfg!(feature = "aws") { "CLUSTER_NAME" } else { "no AWS support" }), "{complaint}");
}

#[test]
fn flag_wins_over_its_variable() {
    assert_eq!(run(&[("LOG_LEVEL", "loud")], &["--log-level", "info"]).status.code(), Some(1));
}

#[test]
fn empty_variable_counts_as_unset() {
    let empty =
        ["LOG_LEVEL", "CLUSTER_ENDPOINT", "MEMORY_LIMIT", "ISOLATED_VPC", "LOG_OUTPUT_PATHS"].map(|name| (name, ""));
    assert_eq!(run(&empty, &[]).status.code(), Some(1));
}

#[test]
fn flags_take_gos_spellings() {
    let settings = parse(
        "--isolated-vpc --ignore-dra-requests=false --eks-control-plane=T --memory-limit -1 --cpu-requests=2500 \
         --batch-max-duration 1m30s --preference-policy Ignore",
    );
    assert!(settings.aws.isolated_vpc && settings.aws.eks_control_plane && !settings.planning.ignore_dra_requests);
    assert_eq!((settings.batch_max_duration, settings.cpus()), (Duration::from_secs(90), 3));
    assert_eq!(settings.planning.preference_policy, PreferencePolicy::Ignore);
}

#[test]
fn gates_that_are_not_named_keep_their_defaults() {
    let gates: FeatureGates = "NodeOverlay=true, ReservedCapacity=false,Future=true,".parse().unwrap();
    assert!(gates.node_overlay && gates.placement_hints && !gates.reserved_capacity && !gates.node_repair);
    assert_eq!(gates.unknown, ["Future"]);
}

#[test]
fn manual_lists_every_variable_with_its_default() {
    let manual = include_str!("../../docs/settings.md");
    for arg in Flags::command().get_arguments() {
        let variable = arg.get_env().unwrap().to_str().unwrap();
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{variable}` |")));
        let row = row.unwrap_or_else(|| panic!("docs/settings.md has no row for {variable}"));
        for default in arg.get_default_values().iter().filter(|default| !default.is_empty()) {
            assert!(row.contains(&format!("| `{}` |", default.display())), "{variable} defaults to {default:?}");
        }
    }
}

#[test]
fn default_spreads_are_read_from_yaml_or_json_and_checked() {
    let read = |text: &str| {
        let (settings, refusals) = Settings::of_variables(|name| (name == "SCHEDULER_CONFIG").then_some(text));
        let spreads = settings.planning.for_planner().default_spreads;
        (spreads.iter().map(|it| (it.key.to_string(), it.max_skew, it.required)).collect::<Vec<_>>(), refusals.concat())
    };
    let with = |constraints: &str| read(&format!("podTopologySpread:\n  defaultConstraints: [{constraints}]\n"));
    let rack = "{maxSkew: 2, topologyKey: rack, whenUnsatisfiable: DoNotSchedule}";
    assert_eq!(with(rack), (vec![("rack".into(), 2, true)], String::new()));
    let json = r#"{"podTopologySpread":{"defaultConstraints":[{"maxSkew":1,"topologyKey":"a","whenUnsatisfiable":"ScheduleAnyway"}]}}"#;
    assert_eq!(read(json).0, [("a".into(), 1, false)]);
    for nothing in ["{}", "podTopologySpread:", "\n"] {
        assert_eq!(read(nothing), Default::default(), "{nothing:?}");
    }
    for (constraints, cause) in [
        (rack.replace('2', "0"), "maxSkew"),
        (rack.replace("rack", "'a b'"), "topologyKey"),
        (rack.replace("DoNotSchedule", "Never"), "ScheduleAnyway"),
        (rack.replace('{', "{labelSelector: {}, "), "labelSelector"),
        (format!("{rack}, {rack}"), "two constraints"),
    ] {
        let (_, refusal) = with(&constraints);
        assert!(refusal.starts_with("SCHEDULER_CONFIG") && refusal.contains(cause), "{constraints}: {refusal}");
    }
}
