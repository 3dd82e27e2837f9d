//! An API server in memory, behind a real `kube::Client`.
//!
//! A request is served on a task of its own, so it takes effect even when its sender has given up or died.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use itertools::Itertools;
use joiner_api::labels;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};
use tower::BoxError;

use super::object::Object;
use super::store::{Address, Failure, Outcome, Store, fail};
use super::watch::watch;
use super::wire::{Detour, Wire};

/// Far below what clients ask for, so that small clusters are listed in pages too.
const PAGE: usize = 16;

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// A client's request.
pub struct Call {
    pub sender: Arc<Wire>,
    pub method: Method,
    pub address: Address,
    pub subresource: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
    text: String,
}

/// Sees every write that a client sends, with the store locked.
pub trait Witness: Send {
    fn before(&mut self, store: &mut Store, call: &Call);
    fn after(&mut self, store: &mut Store, call: &Call);
}

#[derive(Clone)]
pub struct ApiServer(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    witness: Mutex<Option<Box<dyn Witness>>>,
    /// By continue token: the version of a list, and the objects that are yet to be sent.
    lists: Mutex<Vec<(u64, Vec<Arc<Object>>)>>,
    latency: Mutex<RangeInclusive<Duration>>,
    refused_pools: Mutex<Vec<Option<&'static str>>>,
}

impl ApiServer {
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            store: Mutex::new(Store::new()),
            witness: Mutex::default(),
            lists: Mutex::default(),
            latency: Mutex::new(Duration::ZERO..=Duration::ZERO),
            refused_pools: Mutex::default(),
        }))
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.0.store.lock().unwrap()
    }

    pub fn set_witness(&self, witness: impl Witness + 'static) {
        *self.0.witness.lock().unwrap() = Some(Box::new(witness));
    }

    /// Each request from now on takes a time in this range, and has its effect at some point of it.
    pub fn set_latency(&self, latency: RangeInclusive<Duration>) {
        *self.0.latency.lock().unwrap() = latency;
    }

    /// Claims of these pools fail validation from now on. `None` is every pool.
    pub fn refuse_claims(&self, pools: Vec<Option<&'static str>>) {
        *self.0.refused_pools.lock().unwrap() = pools;
    }

    pub fn client(&self, wire: &Arc<Wire>) -> kube::Client {
        let (server, wire) = (self.clone(), wire.clone());
        let service = tower::service_fn(move |request| {
            let served = tokio::spawn(server.clone().serve(wire.clone(), request));
            async move { served.await? }
        });
        kube::Client::new(service, "default")
    }

    async fn serve(self, wire: Arc<Wire>, request: Request<kube::client::Body>) -> Result<Response<Body>, BoxError> {
        let call = Call::read(wire.clone(), request).await?;
        let label = format!("{} {}/{}", call.method, call.address.plural, call.subresource);
        let detour = wire.faults().proxy.as_mut().map(|proxy| proxy(&call));
        let detour = detour.or_else(|| self.delay(&wire));
        wire.carry(&label, &call.text, false).await;
        if let Some(detour) = &detour {
            sleep(detour.there).await;
            if let Some((code, seconds)) = detour.refusal {
                let mut refusal = respond(code, stream::iter(["not now".into()]).boxed());
                refusal.headers_mut().insert(http::header::RETRY_AFTER, seconds.into());
                return Ok(refusal);
            }
        }
        let cut_off = wire.faults().cut_off.end();
        if let Some(end) = cut_off {
            sleep_until(end).await;
            return Err("connection reset".into());
        }
        if call.query.contains_key("watch") {
            return Ok(respond(200, watch(self, &call)));
        }
        let outcome = if call.method == Method::GET { self.read(&call) } else { self.write(&call) };
        wire.carry(&label, &call.text, true).await;
        if let Some(detour) = &detour {
            sleep(detour.back).await;
        }
        let is_unanswered = wire.faults().unanswered.is_some_and(|text| call.text.contains(text));
        if is_unanswered || wire.flakes(6) {
            wire.trace.note("fault", format_args!("{} loses the reply to {label} {}", wire.name, call.address.name));
            return Err("connection reset".into());
        }
        let (code, text) = match outcome {
            Ok(text) => (if call.method == Method::POST { 201 } else { 200 }, text),
            Err(failure) => (failure.code, status(&failure).to_string()),
        };
        Ok(respond(code, stream::iter([text]).boxed()))
    }

    fn delay(&self, wire: &Wire) -> Option<Detour> {
        let latency = Some(self.0.latency.lock().unwrap().clone()).filter(|latency| !latency.end().is_zero())?;
        let whole = wire.within(latency);
        let there = wire.within(Duration::ZERO..=whole);
        Some(Detour { there, back: whole - there, refusal: None })
    }

    fn validate(&self, call: &Call) -> Outcome<()> {
        let covers =
            |pool: &Option<&str>| pool.is_none_or(|pool| call.body["metadata"]["labels"][labels::NODE_POOL] == pool);
        let is_new_claim = call.method == Method::POST && call.address.plural == "nodeclaims";
        if is_new_claim && self.0.refused_pools.lock().unwrap().iter().any(covers) {
            return fail(422, "Invalid", "spec.requirements[0].operator: Unsupported value");
        }
        Ok(())
    }

    fn read(&self, call: &Call) -> Outcome<String> {
        if call.sender.faults().forbidden == Some(call.address.plural.as_str()) {
            return fail(403, "Forbidden", format!("{} is forbidden", call.address.plural));
        }
        let store = self.store();
        if !call.address.name.is_empty() {
            return store.get(&call.address).map(|object| object.text().into());
        }
        let mut lists = self.0.lists.lock().unwrap();
        let (version, mut objects) = match call.number("continue") {
            Some(token) => lists[token as usize].clone(),
            None => (store.version, store.all(&call.address.plural).filter(call.filter()).cloned().collect()),
        };
        if version < store.compacted {
            return fail(410, "Expired", "the continue token is too old");
        }
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if let Some(limit) = call.number("limit").map(|limit| PAGE.min(limit as usize)).filter(|&n| n < objects.len()) {
            metadata["continue"] = lists.len().to_string().into();
            lists.push((version, objects.split_off(limit)));
        }
        let items = objects.iter().map(|object| object.text()).join(",");
        Ok(format!(r#"{{"apiVersion":"v1","kind":"List","metadata":{metadata},"items":[{items}]}}"#))
    }

    fn write(&self, call: &Call) -> Outcome<String> {
        if call.method == Method::DELETE && call.sender.faults().undeletable == Some(call.address.plural.as_str()) {
            return fail(403, "Forbidden", "a policy denies the request");
        }
        if call.sender.flakes(8) {
            return fail(503, "ServiceUnavailable", "injected");
        }
        if call.method != Method::POST && call.sender.flakes(8) {
            return fail(409, "Conflict", "injected");
        }
        let (mut store, mut witness) = (self.store(), self.0.witness.lock().unwrap());
        witness.iter_mut().for_each(|witness| witness.before(&mut store, call));
        let outcome = self.validate(call).and_then(|()| call.apply(&mut store));
        witness.iter_mut().for_each(|witness| witness.after(&mut store, call));
        if let Err(Failure { code, message, .. }) = &outcome {
            let Call { method, address: Address { plural, name, .. }, sender, .. } = call;
            sender.trace.note(&sender.name, format_args!("{method} {plural}/{name} fails with {code}: {message}"));
        }
        outcome
    }
}

impl Call {
    async fn read(sender: Arc<Wire>, request: Request<kube::client::Body>) -> Result<Self, BoxError> {
        let (head, body) = request.into_parts();
        let text = String::from_utf8(body.collect_bytes().await?.into())?;
        let body = if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? };
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (namespace, rest) = match &segments[if segments[0] == "api" { 2 } else { 3 }..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index| rest.get(index).copied().unwrap_or_default();
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let address = Address::new(part(0), namespace, part(1));
        Ok(Self { sender, method: head.method, address, subresource: part(2).into(), query, body, text })
    }

    pub fn number(&self, parameter: &str) -> Option<u64> {
        self.query.get(parameter)?.parse().ok()
    }

    /// Which objects a list or a watch is about.
    pub fn filter(&self) -> impl Fn(&&Arc<Object>) -> bool + Send + use<> {
        let namespace = self.address.namespace.clone();
        let labels = self.query.get("labelSelector").cloned().unwrap_or_default();
        let field = self.query.get("fieldSelector").map(|selector| {
            let (path, value) = selector.split_once('=').expect("a selector of one field");
            (format!("/{}", path.replace('.', "/")), value.to_owned())
        });
        move |object| {
            (namespace.is_empty() || namespace == object.namespace())
                && object.matches(&labels)
                && field.as_ref().is_none_or(|(path, value)| object.pointer(path).is_some_and(|found| found == value))
        }
    }

    fn apply(&self, store: &mut Store) -> Outcome<String> {
        let (address, is_status) = (&self.address, self.subresource == "status");
        let object = match self.method {
            Method::POST if self.subresource == "eviction" => {
                store.evict(address, &self.body["deleteOptions"])?;
                return Ok(json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 201}).to_string());
            }
            Method::POST => {
                let mut value = self.body.clone();
                value["status"] = if address.plural == "pods" { json!({"phase": "Pending"}) } else { Value::Null };
                value["metadata"]["namespace"] =
                    (!address.namespace.is_empty()).then(|| address.namespace.as_str()).into();
                store.create(&address.plural, value)
            }
            Method::PATCH if self.query.contains_key("fieldManager") && store.get(address).is_err() => {
                store.create(&address.plural, self.body.clone())
            }
            Method::PUT => store.replace(address, self.body.clone(), is_status),
            Method::PATCH => store.patch(address, &self.body, is_status),
            Method::DELETE => store.delete(address, &self.body),
            _ => fail(405, "MethodNotAllowed", self.method.as_str()),
        };
        object.map(|object| object.text().into())
    }
}

pub fn status(Failure { code, reason, message }: &Failure) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn respond(code: u16, chunks: BoxStream<'static, String>) -> Response<Body> {
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk.into()))).boxed();
    Response::builder().status(code).body(StreamBody::new(frames)).expect("a valid status")
}
