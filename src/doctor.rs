//! `joiner doctor`: checks what the controller depends on, and says how to fix what is amiss.

mod aws;
mod crds;
mod leases;
mod objects;
mod rbac;
mod swap;

use clap::Args;
use serde::Serialize;

use crate::cluster::{ClusterArgs, Connection, Controller};
use crate::output::units::count;
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};
use crate::view::ViewArgs;

const CODES: &str = "\
Where Karpenter runs, it also fails for whatever would make a swap to Joiner fail.

The queue and IAM are checked with this process's AWS credentials. To check the controller's own, run it there:
  kubectl -n kube-system exec deploy/NAME -- /joiner doctor

Exit codes: 0 nothing failed, 1 a check failed, 2 bad flags, 3 the cluster cannot be reached.";

#[derive(Debug, Args)]
#[command(after_help = CODES)]
pub struct DoctorArgs {
    /// The controller's service account [default: that of its Deployment]
    #[arg(long, value_name = "NAMESPACE:NAME", value_parser = rbac::Account::parse)]
    service_account: Option<rbac::Account>,
    /// The cluster's name in EKS [default: the controller's setting]
    #[arg(long, env, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The SQS queue of interruption notices [default: the controller's setting]
    #[arg(long, env, value_name = "NAME")]
    interruption_queue: Option<String>,
    /// Leave out the checks that ask AWS
    #[arg(long)]
    no_aws: bool,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Serialize)]
struct Diagnosis {
    failures: usize,
    warnings: usize,
    skipped: usize,
    checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
struct Check {
    area: &'static str,
    status: Status,
    message: String,
    fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failure,
    /// It could not be checked.
    Skipped,
}

/// The name of a group of checks.
#[derive(Clone, Copy)]
struct Area(&'static str);

impl Area {
    fn ok(self, message: impl Into<String>) -> Check {
        Check { area: self.0, status: Status::Ok, message: message.into(), fix: None }
    }

    fn found(self, status: Status, message: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { status, fix: Some(fix.into()).filter(|fix| !fix.is_empty()), ..self.ok(message) }
    }

    fn fail(self, message: impl Into<String>, fix: impl Into<String>) -> Check {
        self.found(Status::Failure, message, fix)
    }

    fn warn(self, message: impl Into<String>, fix: impl Into<String>) -> Check {
        self.found(Status::Warning, message, fix)
    }

    fn skip(self, message: impl Into<String>, fix: impl Into<String>) -> Check {
        self.found(Status::Skipped, message, fix)
    }

    /// `fine` stands in for findings if there are none.
    fn or_ok(self, findings: Vec<Check>, fine: impl Into<String>) -> Vec<Check> {
        if findings.is_empty() { vec![self.ok(fine)] } else { findings }
    }
}

pub async fn run(args: DoctorArgs) -> Result<Exit, Failure> {
    let connection = args.connection.connect().await?;
    let found = Controller::find(&connection, args.connection.namespace.as_deref()).await;
    let controller = found.as_ref().ok().and_then(Option::as_ref);
    let mut checks = vec![Area("cluster").ok(format!("Kubernetes {} at {}", connection.version, connection.server))];
    checks.push(match &found {
        Ok(controller) => deployment(controller.as_ref()),
        Err(error) => {
            Area("controller").skip(format!("Deployments cannot be listed: {error}"), "Name its namespace with -n.")
        }
    });
    checks.extend(in_the_cluster(&args, &connection, controller).await?);
    checks.extend(aws::check(&args, controller).await);
    let tally = |status| checks.iter().filter(|check| check.status == status).count();
    let (failures, warnings, skipped) = (tally(Status::Failure), tally(Status::Warning), tally(Status::Skipped));
    args.output.print(&Diagnosis { failures, warnings, skipped, checks })?;
    Ok(Exit::finding_if(failures > 0 || (args.strict && warnings > 0)))
}

async fn in_the_cluster(
    args: &DoctorArgs,
    connection: &Connection,
    controller: Option<&Controller>,
) -> Result<Vec<Check>, Failure> {
    let (crds, rbac, leases, objects) = tokio::join!(
        crds::check(connection),
        rbac::check(connection, controller, args.service_account.as_ref()),
        leases::check(connection, controller),
        objects::check(connection, &args.view, controller),
    );
    Ok([crds, rbac, leases, objects?].into_iter().flatten().collect())
}

fn deployment(controller: Option<&Controller>) -> Check {
    let area = Area("controller");
    let Some(Controller { namespace, name, is_joiner, wanted, ready, .. }) = controller else {
        let fix = "Install the chart, unless `joiner run` runs outside the cluster.";
        return area.warn("no Deployment has the label app.kubernetes.io/name=karpenter or joiner", fix);
    };
    let product = if *is_joiner { "Joiner" } else { "Karpenter" };
    let message = format!("Deployment {namespace}/{name} runs {product}, with {ready} of {wanted} replicas ready");
    let look =
        format!("kubectl -n {namespace} describe deployment {name}; kubectl -n {namespace} logs deployment/{name}");
    match (*wanted, *ready) {
        (0, _) => area.fail(message, format!("kubectl -n {namespace} scale deployment {name} --replicas 2")),
        (_, 0) => area.fail(message, look),
        _ if ready < wanted => area.warn(message, look),
        _ => area.ok(message),
    }
}

impl Answer for Diagnosis {
    const KIND: &'static str = "Diagnosis";

    fn write(&self, text: &mut Text) {
        let (warnings, skipped) = (count(self.warnings, "warning"), count(self.skipped, "check"));
        let rest = format!(" {warnings}, {skipped} skipped.");
        match self.failures {
            0 => text.labelled(Tone::Good, "Nothing failed.", rest),
            failures => text.labelled(Tone::Bad, format!("{} failed.", count(failures, "check")), rest),
        }
        text.gap();
        let widest = self.checks.iter().map(|check| check.area.len()).max().unwrap_or(0);
        for Check { area, status, message, fix } in &self.checks {
            let (tone, word) = match status {
                Status::Ok => (Tone::Good, "ok  "),
                Status::Warning => (Tone::Warning, "warn"),
                Status::Failure => (Tone::Bad, "FAIL"),
                Status::Skipped => (Tone::Faint, "skip"),
            };
            text.labelled(tone, word, format!("  {area:widest$}  {message}"));
            fix.iter().for_each(|fix| text.labelled(Tone::Faint, format!("      {:widest$}  Fix: ", ""), fix));
        }
    }
}
