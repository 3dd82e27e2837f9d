//! Hands the terminal to `joiner top`.

use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use crate::report;

/// What `joiner top` exits with after Ctrl-C, which it reads as a key.
const INTERRUPTED: i32 = 130;

#[derive(PartialEq, Eq)]
pub enum End {
    Left,
    Interrupted,
}

/// Asks it to stop rather than killing it, so that it gives the terminal back.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            // It may have ended by itself meanwhile.
            let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
        }
    }
}

pub async fn show(kubeconfig: &Path) -> Result<End> {
    let caption = format!("To make changes from another terminal: export KUBECONFIG={}", report::quoted(kubeconfig));
    let mut command = Command::new(joiner_e2e::binary()?);
    command.args(["top", "--caption", &caption, "--kubeconfig"]).arg(kubeconfig);
    let mut top =
        Running(command.env_remove("HTTPS_PROXY").env_remove("https_proxy").spawn().context("cannot run joiner top")?);
    Ok(if top.0.wait().await?.code() == Some(INTERRUPTED) { End::Interrupted } else { End::Left })
}
