//! Reads and compare-and-swaps of Leases. They wait behind no other write, and their outcomes go into the ledger.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::Instant;

use super::lease::{self, Identity, Lease, Subject};
use super::ledger::Source;
use crate::{ApiError, Epoch, Replica};

/// Leaves time for a second try before a membership lapses.
const DEADLINE: Duration = Duration::from_millis(2500);

fn path(replica: &Replica, subject: &Subject) -> String {
    format!("{}/{}", lease::collection(replica), subject.lease_name(replica))
}

pub(super) async fn read(replica: &Replica, subject: &Subject) -> Result<Option<Lease>, ApiError> {
    let known = replica.0.ledger.book().leases.get(subject).map_or(0, |seen| seen.lease.version);
    match replica.0.lease_api.send(Method::GET, &path(replica, subject), None, DEADLINE).await {
        Ok(reply) => fold(replica, &reply, Source::Read).map(Some),
        Err(ApiError::NotFound) => {
            replica.0.ledger.book().strike(replica, subject, known);
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Succeeds only if the Lease is still `old`. A patch, because an update would make a deleted Lease anew.
pub(super) async fn grant(
    replica: Replica,
    subject: Subject,
    old: Option<Lease>,
    to: Identity,
) -> Result<(), ApiError> {
    let (method, path) = match old {
        Some(_) => (Method::PATCH, path(&replica, &subject)),
        None => (Method::POST, lease::collection(&replica)),
    };
    let (body, sent) = (lease::grant(&replica, &subject, old.as_ref(), &to), Instant::now());
    match replica.0.lease_api.send(method, &path, Some(&body), DEADLINE).await {
        Ok(reply) => fold(&replica, &reply, Source::OwnWrite { sent }).map(drop),
        Err(error) => catch_up(&replica, &subject, error).await,
    }
}

/// Succeeds only if the Lease is still `old`.
pub(super) async fn delete(replica: Replica, old: Lease) -> Result<(), ApiError> {
    let options = json!({ "preconditions": { "resourceVersion": old.version.to_string() } });
    match replica.0.lease_api.send(Method::DELETE, &path(&replica, &old.subject), Some(&options), DEADLINE).await {
        Ok(_) | Err(ApiError::NotFound) => {
            replica.0.ledger.book().strike(&replica, &old.subject, old.version);
            Ok(())
        }
        Err(error) => catch_up(&replica, &old.subject, error).await,
    }
}

pub(crate) async fn fresh_epoch(replica: &Replica, pool: &str) -> Result<Option<Epoch>, ApiError> {
    if !replica.settings().leader_election {
        return Ok(None);
    }
    Ok(read(replica, &Subject::Pool(pool.into())).await?.map(|lease| lease.epoch))
}

/// A write that lost a race shows that the ledger is behind, and the watch may be slow to mend it.
async fn catch_up(replica: &Replica, subject: &Subject, error: ApiError) -> Result<(), ApiError> {
    if matches!(error, ApiError::Conflict(_) | ApiError::NotFound) {
        read(replica, subject).await?;
    }
    Err(error)
}

fn fold(replica: &Replica, reply: &str, source: Source) -> Result<Lease, ApiError> {
    let lease =
        Lease::read(replica, reply).ok_or_else(|| ApiError::unknown("a Lease lacks its joiner.sh annotation"))?;
    replica.0.ledger.book().fold(replica, lease.clone(), source);
    Ok(lease)
}
