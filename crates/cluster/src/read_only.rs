//! A client that cannot write, whatever its credentials allow.

use http::{Method, Request, Response, StatusCode, header};
use kube::Client;
use kube::client::Body;
use serde_json::json;
use tracing::error;

/// Sends only GETs that open no tunnel, as `exec` would. All else is answered with 403, and never leaves the process.
pub fn read_only(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = client.clone();
        async move {
            if request.method() == Method::GET && !request.headers().contains_key(header::UPGRADE) {
                return client.send(request).await;
            }
            error!(method = %request.method(), path = request.uri().path(), "refused a write in shadow mode");
            let status = json!({
                "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403, "reason": "Forbidden",
                "message": "shadow mode writes nothing",
            });
            let mut refusal = Response::new(Body::from(status.to_string().into_bytes()));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            Ok(refusal)
        }
    });
    Client::new(service, namespace)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_plain_gets_reach_the_server() {
        let (seen, all_seen) = mpsc::channel();
        let server = tower::service_fn(move |request: Request<Body>| {
            std::future::ready(seen.send(request.method().clone()).map(|()| Response::new(Body::empty())))
        });
        let client = read_only(Client::new(server, "default"));
        let status = async |request: http::request::Builder| {
            client.send(request.uri("/api/v1/pods").body(Body::empty()).unwrap()).await.unwrap().status()
        };
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::CONNECT] {
            assert_eq!(status(Request::builder().method(method)).await, 403);
        }
        assert_eq!(status(Request::builder().header(header::UPGRADE, "websocket")).await, 403);
        assert_eq!(status(Request::builder()).await, 200);
        assert_eq!(all_seen.try_iter().collect::<Vec<_>>(), [Method::GET]);
    }
}
