//! Wires the actors to a cloud, and runs them until the process is told to stop.

use crate::settings::Settings;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    crate::serve::start(&settings, || false, String::new)?;
    Ok(tokio::signal::ctrl_c().await?)
}
