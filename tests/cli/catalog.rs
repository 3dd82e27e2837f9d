use std::process::{Command, Output};

use joiner_cloud::CatalogFile;

/// With no AWS configuration, and a port of this machine for an endpoint.
fn catalog(flags: &[&str]) -> Output {
    let variables = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:0"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("HOME", env!("CARGO_TARGET_TMPDIR")),
    ];
    Command::new(env!("CARGO_BIN_EXE_joiner")).env_clear().envs(variables).arg("catalog").args(flags).output().unwrap()
}

#[test]
fn a_saved_file_opens_and_a_later_failure_leaves_it_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("catalog.json");
    let output = path.to_str().unwrap();
    assert!(catalog(&["--simulated", "--region", "eu-west-1", "--output", output]).status.success());

    let failed = catalog(&["--region", "us-gov-west-1", "--output", output]);
    assert!(!failed.status.success());
    assert!(String::from_utf8_lossy(&failed.stderr).contains("--pricing-profile"), "{failed:?}");
    assert!(CatalogFile::load(&path, Some("eu-west-1")).unwrap().types.len() > 1000);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn with_no_region_it_says_how_to_give_one() {
    let failed = catalog(&[]);
    assert!(!failed.status.success() && failed.stdout.is_empty());
    assert!(String::from_utf8_lossy(&failed.stderr).contains("--region"), "{failed:?}");
}

#[test]
fn with_no_network_it_says_so_in_one_plain_line() {
    let failed = catalog(&["--region", "eu-west-1"]);
    let said = String::from_utf8_lossy(&failed.stderr);
    assert!(said.starts_with("error: cannot ask AWS") && said.contains("--simulated"), "{said}");
    assert!(said.lines().count() == 1 && !said.contains('{'), "{said}");
}
