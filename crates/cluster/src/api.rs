//! Requests to the API server. Each has a deadline and is sent once; what to do after a failure is the caller's choice,
//! but none is sent again before its `Retry-After` has passed.

mod holds;
mod lanes;
mod pace;
mod requests;
mod rush;

use std::time::Duration;

use futures::{AsyncBufRead, TryStreamExt};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use self::holds::Holds;
use self::lanes::SharedLanes;
pub(crate) use self::lanes::{Lane, PoolLanes};
pub(crate) use self::pace::Pace;
use self::rush::Rush;
use crate::Resource;

/// Longer than the 10 s that an admission webhook is given by default.
pub(crate) const DEADLINE: Duration = Duration::from_secs(15);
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

    pub fn unknown(error: impl ToString) -> Self {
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

    fn from_reply(code: u16, text: &str) -> Self {
        let status = serde_json::from_str::<Status>(text).ok();
        let is_about_an_object =
            status.as_ref().is_some_and(|it| it.reason == "NotFound" && it.message.ends_with("not found"));
        let message = status.map_or_else(|| text.trim().into(), |status| status.message);
        match code {
            // A proxy's page, or a CRD that is not served, does not show that an object is gone.
            404 if !is_about_an_object => Self::Refused { code, message },
            _ => Self::from_status(code, message),
        }
    }
}

/// How many requests may be sent for each kind of object.
#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: u32,
    pub burst: u32,
}

pub struct Api {
    client: Client,
    holds: Holds,
    pub(crate) writes: SharedLanes,
    lists: Semaphore,
    pub(crate) rush: Rush,
    paces: [Pace; Resource::ALL.len()],
}

impl Api {
    /// The client must not retry on its own.
    pub fn new(client: Client, rate: Rate) -> Self {
        let paces = Resource::ALL.map(|_| Pace::new(rate.per_second, rate.burst));
        let (writes, lists) = (SharedLanes::new(), Semaphore::new(LISTS_AT_ONCE));
        Self { client, holds: Holds::default(), writes, lists, rush: Rush::new(), paces }
    }

    pub(crate) fn pace(&self, resource: Resource) -> &Pace {
        &self.paces[resource as usize]
    }

    /// For lists that are asked for node by node. Hold the permit until the last page is in.
    pub(crate) async fn turn_to_list(&self, resource: Resource) -> Result<SemaphorePermit<'_>, ApiError> {
        let permit = self.lists.acquire().await.map_err(ApiError::unknown)?;
        self.pace(resource).turn().await;
        Ok(permit)
    }

    /// Whether the API server has asked, with `Retry-After`, that this request not be sent yet.
    pub fn is_held(&self, method: &Method, path: &str) -> bool {
        self.holds.end(method, path).is_some()
    }

    pub async fn wait_out_hold(&self, method: &Method, path: &str) {
        self.holds.wait(method, path).await;
    }

    pub async fn get(&self, path: &str) -> Result<String, ApiError> {
        self.send(Method::GET, path, None, DEADLINE).await
    }

    /// Unfenced and unpaced. The deadline counts from the end of any hold.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<String, ApiError> {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send_as(format, method, path, body, deadline).await
    }

    /// A server-side apply, which RBAC can hold to a name even when it creates the object.
    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<String, ApiError> {
        let path = format!("{path}?fieldManager=joiner&force=true");
        self.send_as("application/apply-patch+yaml", Method::PATCH, &path, Some(object), DEADLINE).await
    }

    async fn send_as(
        &self,
        format: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<String, ApiError> {
        let request = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, format);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request =
            request.body(body).map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        self.holds.wait(&method, path).await;
        let sent = Instant::now();
        let reply = within(deadline, async { text(self.exchange(request).await?).await }).await;
        let success = if method == Method::POST { 201 } else { 200 };
        let code = reply.as_ref().map_or_else(ApiError::code, |_| Some(success));
        let code = code.map_or_else(|| "<error>".into(), |code| code.to_string());
        requests::count(&method, path, code, sent.elapsed());
        reply
    }

    /// Opens a watch. The deadline is for its headers.
    pub(crate) async fn stream(&self, path: &str) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let request = Request::get(path).header(header::ACCEPT_ENCODING, "identity");
        let request = request.body(Vec::new()).map_err(ApiError::unknown)?;
        self.holds.wait(&Method::GET, path).await;
        let body = within(DEADLINE, self.exchange(request)).await?;
        Ok(TryStreamExt::map_err(body.into_data_stream(), std::io::Error::other).into_async_read())
    }

    /// The client's own methods drop a refusal's headers, and priority and fairness says only there how long to wait.
    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<Body, ApiError> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (head, body) = self.client.send(request.map(Body::from)).await.map_err(ApiError::unknown)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        self.holds.heed(&method, uri.path(), &head.headers);
        Err(ApiError::from_reply(head.status.as_u16(), &text(body).await?))
    }
}

async fn text(body: Body) -> Result<String, ApiError> {
    String::from_utf8(body.collect_bytes().await.map_err(ApiError::unknown)?.into()).map_err(ApiError::unknown)
}

async fn within<T>(deadline: Duration, reply: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = |_| ApiError::unknown(format_args!("the API server did not answer within {deadline:?}"));
    timeout(deadline, reply).await.map_err(late)?
}
