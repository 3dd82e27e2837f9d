//! The way out to AWS. Every call waits its turn under the request limits, is counted, and fails as a `CloudError`.

mod clients;
pub(crate) mod codes;
mod limits;
mod trust;

use std::time::Instant;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::Filter;
use aws_smithy_async::future::pagination_stream::PaginationStream;
use jiff::Timestamp;
use joiner_cloud::CloudError;

pub use clients::Clients;
use limits::Limits;
pub use trust::CaBundleError;

pub(crate) trait ServiceError: ProvideErrorMetadata + std::error::Error + 'static {}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> ServiceError for E {}

pub(crate) struct Api {
    pub clients: Clients,
    pub limits: Limits,
}

impl Api {
    pub fn new(clients: Clients) -> Self {
        Self { clients, limits: Limits::default() }
    }

    pub fn ec2(&self) -> &aws_sdk_ec2::Client {
        &self.clients.ec2
    }

    /// The SDK's futures are tens of kilobytes each, so they are boxed before anything holds them.
    pub fn call<T, E: ServiceError>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T, CloudError>> {
        let request = Box::pin(request);
        async move {
            self.limits.wait(action).await;
            let started = Instant::now();
            record(action, started, request.await)
        }
    }

    /// The items of every page. One failed page fails the whole, because a short list would pass for a true one.
    pub async fn pages<P, E: ServiceError, T>(
        &self,
        action: &'static str,
        mut pages: PaginationStream<Result<P, SdkError<E>>>,
        items_of: impl Fn(P) -> Option<Vec<T>>,
    ) -> Result<Vec<T>, CloudError> {
        self.limits.wait(action).await;
        let (mut items, mut paid) = (Vec::new(), true);
        let mut started = Instant::now();
        while let Some(page) = pages.next().await {
            let page = record(action, started, page)?;
            items.extend(items_of(page).into_iter().flatten());
            // The stream does not tell whether a page follows, so later pages are paid for once they are read.
            if !std::mem::take(&mut paid) {
                self.limits.wait(action).await;
            }
            started = Instant::now();
        }
        Ok(items)
    }
}

pub(crate) fn record<T, E: ServiceError>(
    action: &'static str,
    started: Instant,
    outcome: Result<T, SdkError<E>>,
) -> Result<T, CloudError> {
    let labels = labels(action, outcome.as_ref().err());
    metrics::counter!("aws_sdk_go_request_total", &labels).increment(1);
    metrics::histogram!("aws_sdk_go_request_duration_seconds", &labels).record(started.elapsed());
    outcome.map_err(|error| cloud_error(action, &error))
}

/// As in Karpenter, `code` is the HTTP status, by which queries find throttling. It is 0 where no answer came.
fn labels<E: ServiceError>(action: &'static str, error: Option<&SdkError<E>>) -> Vec<(&'static str, String)> {
    let status = error.map_or(200, |error| error.raw_response().map_or(0, |response| response.status().as_u16()));
    let all = [("service", service_of(action).into()), ("action", action.into()), ("code", status.to_string())];
    all.into_iter().chain(error.map(|error| ("error", cloud_error(action, error).code))).collect()
}

fn service_of(action: &str) -> &'static str {
    match action {
        "DescribeCluster" => "EKS",
        "GetManagedResource" => "ARC Zonal Shift",
        "GetProducts" => "Pricing",
        "GetParameter" => "SSM",
        "GetQueueUrl" | "ReceiveMessage" | "DeleteMessageBatch" => "SQS",
        _ if action.contains("InstanceProfile") => "IAM",
        _ => "EC2",
    }
}

fn cloud_error<E: ServiceError>(action: &'static str, error: &SdkError<E>) -> CloudError {
    if let Some(code) = error.code() {
        return CloudError { action, code: code.into(), message: error.message().unwrap_or_default().into() };
    }
    let (code, message) = match (error, error.raw_response()) {
        (_, Some(response)) => (codes::UNREADABLE, format!("the answer has HTTP status {}", response.status())),
        (SdkError::TimeoutError(_), None) => (codes::TIMEOUT, "no answer in time".into()),
        (_, None) => (codes::UNREACHABLE, causes(error)),
    };
    CloudError { action, code: code.into(), message }
}

/// The SDK's own display of an error ends in a dump of all its fields.
fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    let telling: Vec<_> =
        chain.filter(|cause| !["io error", "other", "client error (Connect)"].contains(&cause.as_str())).collect();
    if telling.is_empty() { error.to_string() } else { telling.join(": ") }
}

/// An answer that succeeded, yet lacks what was asked for.
pub(crate) fn incomplete(action: &'static str, message: impl Into<String>) -> CloudError {
    CloudError { action, code: codes::INCOMPLETE.into(), message: message.into() }
}

pub(crate) fn filter<V: Into<String>>(name: impl Into<String>, values: impl IntoIterator<Item = V>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

pub(crate) fn timestamp(time: &DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::config::http::HttpResponse;
    use aws_sdk_ec2::error::ErrorMetadata;

    use super::*;

    #[test]
    fn a_call_is_counted_by_its_http_status_and_its_error() {
        let answer = HttpResponse::new(503.try_into().unwrap(), "".into());
        let throttled = SdkError::service_error(ErrorMetadata::builder().code("RequestLimitExceeded").build(), answer);
        let late = SdkError::timeout_error("late");
        let values = |error| labels("CreateFleet", error).into_iter().map(|(_, value)| value).collect::<Vec<_>>();
        assert_eq!(values(None), ["EC2", "CreateFleet", "200"]);
        assert_eq!(values(Some(&throttled)), ["EC2", "CreateFleet", "503", "RequestLimitExceeded"]);
        assert_eq!(values(Some(&late)), ["EC2", "CreateFleet", "0", codes::TIMEOUT]);
    }
}
