//! `joiner catalog`: saves a region's instance types and prices, for clusters and commands that cannot ask AWS.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use joiner_cloud::{CatalogFile, TypeSettings};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  joiner catalog --region eu-west-1 --output catalog.json
  joiner catalog --region us-gov-west-1 --pricing-profile commercial --output catalog.json")]
pub struct Args {
    /// The region to save [default: that of the AWS configuration]
    #[arg(long)]
    region: Option<String>,
    /// Write to this file, which a failure leaves as it was [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Ask for on-demand prices with this AWS profile. GovCloud needs one of a commercial account
    #[arg(long, value_name = "PROFILE")]
    pricing_profile: Option<String>,
    /// Save the simulated cloud's types and estimated prices, without asking AWS
    #[arg(long, conflicts_with = "pricing_profile")]
    simulated: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let file = match args.simulated {
        true => CatalogFile::built_in(args.region.as_deref().unwrap_or(&TypeSettings::default().region)),
        false => ask_aws(&args).await?,
    };
    let Some(path) = &args.output else {
        return std::io::stdout().write_all(file.to_json().as_bytes()).context("cannot write the catalog");
    };
    replace(path, &file.to_json()).with_context(|| format!("cannot write {}", path.display()))?;
    let priced = file.types.iter().filter(|listed| listed.on_demand.is_some()).count();
    let (count, region, currency) = (file.types.len(), &file.region, &file.currency);
    eprintln!("Saved {count} instance types of {region} to {}, {priced} with prices in {currency}.", path.display());
    Ok(())
}

#[cfg(feature = "aws")]
async fn ask_aws(args: &Args) -> anyhow::Result<CatalogFile> {
    let saved = joiner_aws::save_catalog(args.region.as_deref(), args.pricing_profile.as_deref()).await;
    saved.map_err(|error| match error {
        joiner_aws::SaveError::Aws(cause) => {
            anyhow::anyhow!(
                "cannot ask AWS: {cause}. Check the network and the credentials, or pass --simulated for estimates"
            )
        }
        other => other.into(),
    })
}

#[cfg(not(feature = "aws"))]
async fn ask_aws(_: &Args) -> anyhow::Result<CatalogFile> {
    anyhow::bail!("this build of Joiner has no AWS support, so only --simulated works")
}

/// Renames a finished file into place, so that no reader sees half of one.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    // A device or a link must not be renamed over.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(path, text);
    }
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, path)).inspect_err(|_| {
        std::fs::remove_file(&draft).ok();
    })
}
