//! The project's files, and the programs that `e2e/tools` fetches.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// A path from the root of the repository.
pub fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A program of one of the sets, which is fetched if this is the first time. With no name, the set's folder.
pub async fn tool(set: &str, program: &str) -> Result<PathBuf> {
    let mut command = Command::new(project_path("e2e/tools"));
    command.arg(set).stdout(Stdio::piped()).kill_on_drop(true);
    let output = command.spawn().context("cannot run e2e/tools")?.wait_with_output().await?;
    ensure!(output.status.success(), "e2e/tools could not fetch its {set} set");
    Ok(Path::new(String::from_utf8(output.stdout)?.trim_end()).join(program))
}
