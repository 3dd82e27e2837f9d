//! Keeps a reading current by watches, so that a view left open costs the API server next to nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use futures::{AsyncBufReadExt, StreamExt};
use joiner_cluster::{Resource, survey};
use joiner_planner::model::Key;
use kube::api::WatchParams;
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{Connection, Leases, ReadError, Reading};
use crate::output::Failure;

const RETRY_AFTER: Duration = Duration::from_secs(2);
const LEASES_EVERY: Duration = Duration::from_secs(3);
/// The API server ends a watch within five minutes, so a longer silence is a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(310);

pub struct Follower {
    connection: Connection,
    versions: Vec<(Resource, String)>,
    reading: RefCell<Reading>,
    outages: RefCell<BTreeMap<Option<Resource>, String>>,
}

#[derive(Deserialize)]
struct Change<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Head {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    resource_version: String,
}

pub(super) fn key_of(object: &str) -> Option<Key> {
    serde_json::from_str::<Head>(object).ok().map(|head| Key::new(head.metadata.namespace, head.metadata.name))
}

impl Follower {
    pub async fn start(connection: Connection) -> Result<Self, Failure> {
        let (reading, versions) = connection.read_with_versions().await?;
        Ok(Self { connection, versions, reading: reading.into(), outages: RefCell::default() })
    }

    pub fn reading(&self) -> Reading {
        self.reading.borrow().clone()
    }

    /// Why the reading has stopped changing, if it has.
    pub fn outage(&self) -> Option<String> {
        self.outages.borrow().values().next().cloned()
    }

    /// Never ends.
    pub async fn follow(&self) {
        let watches = self.versions.iter().map(|(resource, version)| self.follow_one(*resource, version.clone()));
        tokio::join!(join_all(watches), self.follow_leases());
    }

    async fn follow_one(&self, resource: Resource, version: String) {
        let mut version = Some(version);
        loop {
            let outcome = match version.take() {
                Some(since) => self.watch(resource, since).await,
                None => self.relist(resource).await.map(Some),
            };
            version = self.note(Some(resource), outcome).flatten();
            sleep(if version.is_some() { RETRY_AFTER / 10 } else { RETRY_AFTER }).await;
        }
    }

    /// Answers with the version to go on from, or `None` if that is too old.
    async fn watch(&self, resource: Resource, mut version: String) -> Result<Option<String>, ReadError> {
        let request = Request::new(resource.path("")).watch(&WatchParams::default(), &version);
        let request = request.map_err(|error| ReadError::Failed(error.to_string()))?;
        let stream = self.connection.ask(self.connection.client.request_stream(request)).await?;
        let mut lines = Box::pin(stream).lines();
        while let Ok(Some(Ok(line))) = timeout(LONGEST_SILENCE, lines.next()).await {
            let Ok(Change { r#type, object }) = serde_json::from_str(&line) else { return Ok(None) };
            let Ok(Head { metadata }) = serde_json::from_str(object.get()) else { return Ok(None) };
            let mut reading = self.reading.borrow_mut();
            match r#type {
                "ADDED" | "MODIFIED" => reading.put(resource, object.get()),
                "DELETED" => {
                    survey::remove(&mut reading.snapshot, resource, &Key::new(metadata.namespace, metadata.name))
                }
                "BOOKMARK" => {}
                _ => return Ok(None),
            }
            version = metadata.resource_version;
        }
        Ok(Some(version))
    }

    async fn relist(&self, resource: Resource) -> Result<String, ReadError> {
        let (objects, version) = self.connection.list_raw(resource).await?;
        let mut reading = self.reading.borrow_mut();
        for key in survey::keys(&reading.snapshot, resource) {
            survey::remove(&mut reading.snapshot, resource, &key);
        }
        objects.iter().for_each(|object| reading.put(resource, object.get()));
        Ok(version)
    }

    async fn follow_leases(&self) {
        let controller = self.reading.borrow().controller.clone();
        loop {
            sleep(LEASES_EVERY).await;
            let outcome = Leases::read(&self.connection, controller.as_ref()).await;
            if let Some(leases) = self.note(None, outcome) {
                self.reading.borrow_mut().leases = Some(leases);
            }
        }
    }

    /// Someone who may list but not watch is served by the lists, so a refusal is no outage.
    fn note<T>(&self, subject: Option<Resource>, outcome: Result<T, ReadError>) -> Option<T> {
        match &outcome {
            Err(ReadError::Failed(why)) => self.outages.borrow_mut().insert(subject, why.clone()),
            _ => self.outages.borrow_mut().remove(&subject),
        };
        outcome.ok()
    }
}
