use std::fs;

use anyhow::Result;
use joiner_e2e::project_path;
use serde_json::Value;

use super::helm::{items, read_yaml, text};

pub fn rules() -> Result<Vec<Value>> {
    let file = read_yaml("config/prometheus/rules.yaml")?;
    Ok(items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect())
}

#[test]
fn each_alert_links_to_its_runbook() -> Result<()> {
    let runbooks = fs::read_to_string(project_path("docs/runbooks.md"))?;
    for rule in rules()? {
        let name = text(&rule["alert"]);
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbooks.md#{}", name.to_lowercase()));
        assert!(runbooks.contains(&format!("\n## {name}\n")), "{name} has no runbook");
    }
    Ok(())
}

#[test]
fn each_alert_is_tested_both_firing_and_quiet() -> Result<()> {
    let file = read_yaml("config/prometheus/rules.test.yaml")?;
    let checks: Vec<_> = items(&file["tests"]).flat_map(|test| items(&test["alert_rule_test"])).collect();
    for name in rules()?.iter().map(|rule| &rule["alert"]) {
        for is_quiet in [false, true] {
            let is_tested = checks.iter().any(|it| it["alertname"] == *name && it["exp_alerts"].is_null() == is_quiet);
            assert!(is_tested, "{name} has no test in which it {}", if is_quiet { "is quiet" } else { "fires" });
        }
    }
    Ok(())
}
