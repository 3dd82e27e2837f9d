use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use anyhow::{Context, Result};
use joiner_e2e::{Scene, manifests, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// The demo, with everything that it makes inside `scratch`.
fn demo(scratch: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_joiner-demo"));
    command.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn once_with(manifest: impl ToString) -> Result<Output> {
    let (_turn, scratch, file) = (Scene::take_turn().await?, TempDir::new()?, NamedTempFile::new()?);
    fs::write(&file, manifest.to_string())?;
    let output = demo(&scratch).arg("--once").arg(file.path()).output().await?;
    assert!(is_clean(scratch.path())?);
    Ok(output)
}

/// What the demo prints, up to the line that holds `text`.
async fn read_until(demo: &mut Child, text: &str) -> Result<String> {
    let (mut reader, mut printed) = (BufReader::new(demo.stdout.as_mut().context("no output")?), String::new());
    while !printed.contains(text) && reader.read_line(&mut printed).await? > 0 {}
    Ok(printed)
}

/// Whether the folder is empty and no process works in it.
fn is_clean(scratch: &Path) -> Result<bool> {
    let mut folders =
        fs::read_dir("/proc")?.flatten().filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
    Ok(fs::read_dir(scratch)?.next().is_none() && !folders.any(|folder| folder.starts_with(scratch)))
}

#[tokio::test]
async fn tour_buys_consolidates_follows_an_overlay_and_halts_a_roll_then_cleans_up_on_ctrl_c() -> Result<()> {
    let (_turn, scratch) = (Scene::take_turn().await?, TempDir::new()?);
    let mut demo = demo(&scratch).spawn()?;
    let printed = read_until(&mut demo, "Press Ctrl-C").await?;
    for part in [
        "All 33 pods run",
        "The cost fell",
        "moved from c6g.medium to m6g.medium",
        "Halted: 0 of 5 nodes done",
        "export KUBECONFIG=",
    ] {
        assert!(printed.contains(part), "{part:?} is not in:\n{printed}");
    }
    kill(Pid::from_raw(demo.id().context("the demo has ended")?.cast_signed()), Signal::SIGINT)?;
    assert!(demo.wait().await?.success());
    assert!(is_clean(scratch.path())?);
    Ok(())
}

#[tokio::test]
async fn killed_demo_leaves_nothing_behind() -> Result<()> {
    let (_turn, scratch) = (Scene::take_turn().await?, TempDir::new()?);
    let mut demo = demo(&scratch).spawn()?;
    read_until(&mut demo, "Starting Joiner").await?;
    assert!(!is_clean(scratch.path())?);
    demo.kill().await?;
    until("all is cleaned up", async || is_clean(scratch.path())).await
}

#[tokio::test]
async fn once_runs_the_users_own_pods() -> Result<()> {
    let output = once_with(manifests::deployment("mine", 2, "1", "1Gi")).await?;
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("All 2 pods run"),
        "{output:?}"
    );
    Ok(())
}

#[tokio::test]
async fn once_fails_and_names_the_pod_that_fits_nowhere() -> Result<()> {
    let output = once_with(manifests::deployment("giant", 1, "5000", "1Gi")).await?;
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Pod giant-"), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn once_fails_and_names_the_field_of_a_bad_manifest() -> Result<()> {
    let output = once_with(manifests::pool("mine").set("spec.weight", "0")).await?;
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("spec.weight"), "{output:?}");
    Ok(())
}
