//! Requests to the API server. Each has a deadline and is sent once; what to do after a failure is the caller's choice.

mod pace;
mod rush;
mod target;
mod write;

use std::time::Duration;

use http::{Method, Request, header};
use kube::Client;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

pub(crate) use self::pace::Pace;
use self::rush::Rush;
pub use self::target::{Object, Resource, Target};
use crate::Settings;

const DEADLINE: Duration = Duration::from_secs(15);
const WRITES_AT_ONCE: usize = 96;
/// A list costs the API server far more than a write, so the rate limit's burst alone would be too many.
const LISTS_AT_ONCE: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// Nothing was sent.
    #[error("this replica may not act for the pool now")]
    Deposed,
    /// The object has changed, or was made anew, or (on create) the name is taken.
    #[error("{0}")]
    Conflict(String),
    #[error("the object does not exist")]
    NotFound,
    /// Nothing was written. A budget refuses an eviction with 429, and RBAC anything with 403.
    #[error("{message} ({code})")]
    Refused { code: u16, message: String },
    /// A timeout, a broken connection, or a server error with its code. The write may yet take effect.
    #[error("{message}")]
    Unknown { code: Option<u16>, message: String },
}

impl ApiError {
    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Deposed => None,
            Self::Conflict(_) => Some(409),
            Self::NotFound => Some(404),
            Self::Refused { code, .. } => Some(*code),
            Self::Unknown { code, .. } => *code,
        }
    }

    pub(crate) fn unknown(error: impl ToString) -> Self {
        Self::Unknown { code: None, message: error.to_string() }
    }

    pub(crate) fn from_status(code: u16, message: String) -> Self {
        match code {
            404 => Self::NotFound,
            409 => Self::Conflict(message),
            // How a patch fails when its uid is that of an earlier object of the same name.
            422 if message.contains("metadata.uid") => Self::Conflict(message),
            400..500 if code != 408 => Self::Refused { code, message },
            _ => Self::Unknown { code: Some(code), message },
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            // A proxy's page, or a CRD that is not served, does not show that an object is gone.
            kube::Error::Api(status) if status.code == 404 && !is_about_an_object(&status) => {
                Self::Refused { code: 404, message: status.message }
            }
            kube::Error::Api(status) => Self::from_status(status.code, status.message),
            other => Self::unknown(other),
        }
    }
}

fn is_about_an_object(status: &kube::core::Status) -> bool {
    status.reason == "NotFound" && status.message.ends_with("not found")
}

pub(crate) struct Api {
    pub client: Client,
    /// First come, first served.
    writes: Semaphore,
    lists: Semaphore,
    rush: Rush,
    paces: [Pace; Resource::ALL.len()],
}

impl Api {
    pub fn new(client: Client, settings: &Settings) -> Self {
        let paces = Resource::ALL.map(|_| Pace::new(settings.kube_qps, settings.kube_burst));
        let (writes, lists) = (Semaphore::new(WRITES_AT_ONCE), Semaphore::new(LISTS_AT_ONCE));
        Self { client, writes, lists, rush: Rush::new(), paces }
    }

    /// For lists that are asked for node by node. Hold the permit until the last page is in.
    pub async fn turn_to_list(&self, resource: Resource) -> Result<SemaphorePermit<'_>, ApiError> {
        let permit = self.lists.acquire().await.map_err(ApiError::unknown)?;
        self.paces[resource as usize].turn().await;
        Ok(permit)
    }

    pub async fn get(&self, path: &str) -> Result<String, ApiError> {
        self.send(Method::GET, path, None, DEADLINE).await
    }

    /// Unfenced and unpaced.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<String, ApiError> {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, format);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request =
            request.body(body).map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        let sent = Instant::now();
        let reply = match timeout(deadline, self.client.request_text(request)).await {
            Ok(reply) => reply.map_err(ApiError::from),
            Err(_) => Err(ApiError::unknown(format_args!("the API server did not answer within {deadline:?}"))),
        };
        let success = if method == Method::POST { 201 } else { 200 };
        let code = reply.as_ref().map_or_else(ApiError::code, |_| Some(success));
        let code = code.map_or_else(|| "<error>".into(), |code| code.to_string());
        crate::metrics::request(&method, path, code, sent.elapsed());
        reply
    }
}
