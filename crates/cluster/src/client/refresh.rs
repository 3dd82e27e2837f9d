//! Reads that go to the API server, for decisions that must not rest on a watch that may be behind.

use std::collections::BTreeSet;

use itertools::Itertools;
use joiner_planner::model::{GangKind, Pauses};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::Kube;
use crate::store::Entry;
use crate::{ApiError, Object, Resource, Target, feed, watch};

impl Kube {
    /// Reads an object into the snapshot, and answers with its current version.
    pub async fn refresh(&self, target: Target) -> Result<Target, ApiError> {
        self.api().pace(target.resource).turn().await;
        let reply = self.heed_absence(&target, self.api().get(&target.path()).await)?;
        self.fold(target.resource, &reply)
    }

    /// Reads the pause into the snapshot. A watch can stall without failing, so only this shows that there is none.
    pub async fn refresh_pause(&self) -> Result<(), ApiError> {
        self.api().pace(Resource::Pause).turn().await;
        match self.api().get(&format!("{}/{}", Resource::Pause.path(self.home()), Pauses::LEASE)).await {
            Ok(reply) => self.fold(Resource::Pause, &reply).map(drop),
            Err(ApiError::NotFound | ApiError::Refused { code: 403, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Reads an object whole, and leaves the snapshot alone. It takes a turn as the lists of pods do.
    pub async fn fetch<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        let _turn = self.api().turn_to_list(Resource::Pods).await?;
        match self.api().get(path).await {
            Ok(text) => serde_json::from_str(&text).map_err(ApiError::unknown),
            Err(ApiError::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads a Node into the snapshot, if it exists. Fails rather than let one that does not parse seem absent.
    pub async fn refresh_node(&self, name: &str) -> Result<(), ApiError> {
        match self.refresh(Target::named(Resource::Nodes, name)).await {
            Ok(node)
                if self.unreadable(Resource::Nodes).contains(&node.key)
                    && !self.snapshot().nodes().contains_key(name) =>
            {
                Err(ApiError::Conflict(format!("node {name} exists, but cannot be read")))
            }
            Ok(_) | Err(ApiError::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Reads the pods that are bound to a Node into the snapshot. A watch can stall without failing, so only this
    /// shows that the Node has no other pod. Only their PodGroups tell which of them are in a gang, so those are read too.
    pub async fn refresh_pods(&self, node: &str) -> Result<(), ApiError> {
        let _turn = self.api().turn_to_list(Resource::Pods).await?;
        self.fold_list(Resource::Pods, &format!("?fieldSelector=spec.nodeName%3D{node}")).await?;
        let cluster = self.snapshot();
        let groups = cluster.pods_on(node).iter().filter(|pod| pod.is_active()).filter_map(|pod| pod.gang.as_deref());
        let unknown = groups.filter(|key| key.kind == GangKind::PodGroup && !cluster.gangs().contains_key(*key));
        for target in unknown.unique().map(Target::of_gang).collect_vec() {
            match self.refresh(target).await {
                Ok(_) | Err(ApiError::NotFound | ApiError::Refused { code: 403, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The Nodes come second, so that none is older than its claim: an initialized claim without one has no room for pods.
    pub async fn refresh_pool(&self, pool: &str) -> Result<(), ApiError> {
        self.refresh_claims(Some(pool)).await?;
        if self.snapshot().claims_in(pool).any(|claim| claim.is_launched()) {
            self.fold_labelled(Resource::Nodes, Some(pool)).await?;
        }
        Ok(())
    }

    /// Reads a pool's claims, or all claims, into the snapshot.
    pub async fn refresh_claims(&self, pool: Option<&str>) -> Result<(), ApiError> {
        let before = self.snapshot();
        let listed = self.fold_labelled(Resource::Claims, pool).await?;
        let known = match pool {
            Some(pool) => before.claims_in(pool).collect_vec(),
            None => before.claims().values().collect(),
        };
        // Each may be gone, or may only have had its label changed.
        for claim in known.into_iter().filter(|claim| !listed.contains(&claim.name)) {
            match self.refresh(claim.target()).await {
                Ok(_) | Err(ApiError::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The objects that carry a pool's label, or all of them.
    async fn fold_labelled(&self, resource: Resource, pool: Option<&str>) -> Result<BTreeSet<SmolStr>, ApiError> {
        const POOL_LABEL: &str = "karpenter.sh%2Fnodepool";
        const LONGEST_LABEL: usize = 63;
        let selector = match pool {
            None => String::new(),
            Some("") => format!("?labelSelector=%21{POOL_LABEL}"),
            Some(pool) if pool.len() > LONGEST_LABEL => return Ok(BTreeSet::new()),
            Some(pool) => format!("?labelSelector={POOL_LABEL}%3D{pool}"),
        };
        self.fold_list(resource, &selector).await
    }

    /// Answers with the names.
    async fn fold_list(&self, resource: Resource, selector: &str) -> Result<BTreeSet<SmolStr>, ApiError> {
        let path = resource.path("") + selector;
        let (entries, _) = watch::list(self.api(), &path, |object| feed::read(resource, object)).await?;
        let listed = entries.iter().map(|entry| entry.target.key.name.clone()).collect();
        entries.into_iter().for_each(|entry| self.store().fold(entry));
        Ok(listed)
    }

    pub(crate) fn fold(&self, resource: Resource, reply: &str) -> Result<Target, ApiError> {
        let entry =
            Entry::read_unless(resource, reply, |it| self.store().has_watched(it)).map_err(ApiError::unknown)?;
        let target = entry.target.clone();
        if entry.is_finalized {
            self.store().forget(&target)
        } else {
            self.store().fold(entry)
        }
        Ok(target)
    }

    pub(crate) fn heed_absence(&self, target: &Target, reply: Result<String, ApiError>) -> Result<String, ApiError> {
        if reply == Err(ApiError::NotFound) {
            self.store().forget(target);
        }
        reply
    }
}
