//! Reads and compare-and-swaps of Leases. They wait behind no other write, and their outcomes go into the ledger.
//!
//! Kubernetes' FlowSchema for leader election covers get, create and update, so those are used wherever they will do.

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::lease::{self, Identity, Lease, Subject};
use super::ledger::Source;
use super::renewal::PERMIT_LASTS;
use crate::{ApiError, Epoch, Replica};

fn path(replica: &Replica, subject: &Subject) -> String {
    format!("{}/{}", lease::collection(replica), subject.lease_name(replica))
}

/// Answers with when the request was sent, too. A renewal that took longer than the permit lasts would give none.
async fn send(
    replica: &Replica,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Result<(String, Instant), ApiError> {
    let api = &replica.0.lease_api;
    api.holds.wait(&method, path).await;
    let sent = Instant::now();
    Ok((api.send(method, path, body, PERMIT_LASTS).await?, sent))
}

fn known_version(replica: &Replica, subject: &Subject) -> Option<u64> {
    replica.0.ledger.book().leases.get(subject).map(|seen| seen.lease.version)
}

pub(super) async fn read(replica: &Replica, subject: &Subject) -> Result<Option<Lease>, ApiError> {
    let known = known_version(replica, subject).unwrap_or(0);
    match send(replica, Method::GET, &path(replica, subject), None).await {
        Ok((reply, sent)) => fold(replica, &reply, Source::Read { sent }).map(Some),
        Err(ApiError::NotFound) => {
            replica.0.ledger.book().strike(replica, subject, known);
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Succeeds only if the Lease is still `old`. Answers with when the write was sent.
pub(super) async fn grant(
    replica: Replica,
    subject: Subject,
    old: Option<Lease>,
    to: Identity,
) -> Result<Instant, ApiError> {
    let (method, path) = match old {
        Some(_) => (Method::PUT, path(&replica, &subject)),
        None => (Method::POST, lease::collection(&replica)),
    };
    match send(&replica, method, &path, Some(&lease::grant(&replica, &subject, old.as_ref(), &to))).await {
        Ok((reply, sent)) => fold(&replica, &reply, Source::OwnWrite { sent }).map(|_| sent),
        Err(error) => Err(catch_up(&replica, &subject, old.map(|old| old.version), error).await),
    }
}

/// Renews a member Lease without naming a version, so that several such writes can be under way. Succeeds only if the
/// Lease still names `me`, and answers with when the write was sent.
pub(super) async fn touch(replica: Replica, subject: Subject, me: Identity) -> Result<Instant, ApiError> {
    let path = path(&replica, &subject);
    if replica.0.lease_api.holds.end(&Method::PATCH, &path).is_some() {
        return Err(ApiError::Refused { code: 429, message: "the API server has asked to wait".into() });
    }
    let (reply, sent) = send(&replica, Method::PATCH, &path, Some(&lease::touch(&replica))).await?;
    let holder = fold(&replica, &reply, Source::OwnWrite { sent })?.holder;
    if holder == me { Ok(sent) } else { Err(ApiError::Conflict(format!("{holder} holds it"))) }
}

/// Succeeds only if the Lease is still `old`.
pub(super) async fn delete(replica: Replica, old: Lease) -> Result<(), ApiError> {
    let options = json!({ "preconditions": { "resourceVersion": old.version.to_string() } });
    match send(&replica, Method::DELETE, &path(&replica, &old.subject), Some(&options)).await {
        Ok(_) | Err(ApiError::NotFound) => {
            replica.0.ledger.book().strike(&replica, &old.subject, old.version);
            Ok(())
        }
        Err(error) => Err(catch_up(&replica, &old.subject, Some(old.version), error).await),
    }
}

pub(crate) async fn fresh_epoch(replica: &Replica, pool: &str) -> Result<Option<Epoch>, ApiError> {
    if !replica.settings().leader_election {
        return Ok(None);
    }
    Ok(read(replica, &Subject::Pool(pool.into())).await?.map(|lease| lease.epoch))
}

/// A write that lost a race shows that the ledger was behind, and the watch may be slow to mend it.
async fn catch_up(replica: &Replica, subject: &Subject, tried: Option<u64>, error: ApiError) -> ApiError {
    if matches!(error, ApiError::Conflict(_) | ApiError::NotFound) && known_version(replica, subject) == tried {
        return read(replica, subject).await.err().unwrap_or(error);
    }
    error
}

fn fold(replica: &Replica, reply: &str, source: Source) -> Result<Lease, ApiError> {
    let lease =
        Lease::read(replica, reply).ok_or_else(|| ApiError::unknown("a Lease lacks its joiner.sh annotation"))?;
    replica.0.ledger.book().fold(replica, lease.clone(), source);
    Ok(lease)
}
