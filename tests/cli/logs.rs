use std::fs;

use joiner::logs;
use joiner::settings::LogLevel;
use serde_json::{Value, json};

use crate::{parse, run};

fn lines(log: &[u8]) -> Vec<Value> {
    String::from_utf8_lossy(log).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn failure_to_start_is_a_json_line_that_gives_the_cause() {
    let last = lines(&run(&[], &[]).stdout).pop().unwrap();
    assert_eq!((&last["level"], &last["logger"]), (&json!("ERROR"), &json!("controller")));
    assert!(last["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{last}");
    assert!(last["error"].as_str().unwrap().contains("no-such-kubeconfig"), "{last}");
}

#[test]
fn unknown_gate_is_logged_and_known_settings_are_not() {
    let flags = ["--enable-zonal-shift", "--ignore-dra-requests=false"];
    let log = lines(&run(&[("FEATURE_GATES", "NodeOverlays=true,CapacityBuffer=true")], &flags).stdout);
    assert_eq!(log.iter().filter(|line| line["level"] == "WARN").count(), 1, "{log:?}");
    assert!(log.iter().any(|line| line["gate"] == "NodeOverlays"), "{log:?}");
}

/// One test, because a process has one logger.
#[test]
fn lines_have_karpenters_shape_and_follow_the_level() {
    let path = format!("{}/log-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut settings = parse("--log-level info");
    settings.log_output_paths = vec![path.clone()];
    logs::install(&settings).unwrap();

    tracing::info!(target: "joiner_test", pool = "web", pod = %"shop/cart", instance_type = "a\n\"b\"", count = 2, "Shaped");
    tracing::info!(target: "joiner_actors::provisioner::report", "Attributed");
    tracing::debug!(target: "joiner_test", "Hidden");
    logs::set_level(LogLevel::Debug);
    tracing::debug!(target: "joiner_test", "Shown");
    tracing::debug!(target: "some_library", "Hidden");

    let log = lines(&fs::read(&path).unwrap());
    fs::remove_file(path).unwrap();
    let find = |message: &str| log.iter().find(|line| line["message"] == message);
    let shaped = find("Shaped").unwrap();
    let wanted = json!({
        "level": "INFO", "time": shaped["time"], "logger": "controller", "message": "Shaped",
        "NodePool": {"name": "web"}, "Pod": {"name": "cart", "namespace": "shop"}, "instance-type": "a\n\"b\"", "count": 2,
    });
    assert_eq!(shaped, &wanted);
    assert_eq!(find("Attributed").unwrap()["controller"], "provisioner");
    assert_eq!(find("Hidden"), None);
    assert!(find("Shown").unwrap()["caller"].as_str().unwrap().contains("logs.rs:"));
}
