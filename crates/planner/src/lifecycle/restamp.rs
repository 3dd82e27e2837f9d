//! Hash annotations. A hash means something only under its version, so the claims of another controller are given
//! our hash rather than compared with it. That adopts a fleet without replacing a node.

use std::collections::{BTreeMap, BTreeSet};

use joiner_api::duration::Span;
use joiner_api::labels::{self, annotations};
use joiner_api::{Taint, conditions, hash};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::disruption::drift;
use crate::model::{Claim, Pool};

/// The two annotations that a pool or a class shares with its claims.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    hash: &'static str,
    version: &'static str,
    /// The reason of the drift that a different hash means.
    reason: &'static str,
}

pub const POOL_STAMP: Stamp =
    Stamp { hash: annotations::POOL_HASH, version: annotations::POOL_HASH_VERSION, reason: drift::TEMPLATE };
pub const CLASS_STAMP: Stamp =
    Stamp { hash: annotations::CLASS_HASH, version: annotations::CLASS_HASH_VERSION, reason: drift::NODE_CLASS };

type Annotations = BTreeMap<&'static str, String>;

impl Stamp {
    pub fn of(self, hash: &str) -> Annotations {
        BTreeMap::from([(self.hash, hash.into()), (self.version, hash::VERSION.into())])
    }

    pub fn is_foreign(self, claim: &Claim) -> bool {
        claim.has_foreign_hash(self.version)
    }

    /// What to write on a claim, if anything. One that had drifted from this owner keeps its old hash, so that it still does.
    pub fn restamp(self, claim: &Claim, owner: &ObjectMeta, hash: &str) -> Annotations {
        self.unless(claim, owner, hash, || false)
    }

    /// The same for a pool, whose template can also be compared with what the claim took from it.
    pub fn restamp_for_pool(claim: &Claim, pool: &Pool) -> Annotations {
        POOL_STAMP.unless(claim, &pool.object.metadata, &pool.hash, || has_unknown_drift(claim) || differs(claim, pool))
    }

    fn unless(self, claim: &Claim, owner: &ObjectMeta, hash: &str, is_outdated: impl Fn() -> bool) -> Annotations {
        if !self.is_foreign(claim) {
            return Annotations::new();
        }
        let ((own_hash, own_version), (old_hash, old_version)) = (self.read(&claim.object.metadata), self.read(owner));
        let was_stale =
            own_version.is_some() && own_version == old_version && old_hash.is_some() && own_hash != old_hash;
        let has_drifted = was_stale || drift::is_marked(claim, self.reason) || is_outdated();
        self.of(own_hash.filter(|_| has_drifted).unwrap_or(hash))
    }

    /// What to write on the owner, if anything. Its old stamp stays while a claim still has to be compared with it.
    pub fn for_owner<'a>(
        self,
        owner: &ObjectMeta,
        hash: &str,
        claims: impl IntoIterator<Item = &'a Claim>,
    ) -> Option<Annotations> {
        let (old_hash, old_version) = self.read(owner);
        let is_ours = old_version == Some(hash::VERSION);
        let (mut stamp, mut claims) = (self.of(hash), claims.into_iter().peekable());
        if is_ours {
            return (old_hash != Some(hash)).then_some(stamp);
        }
        if self.hash == POOL_STAMP.hash {
            // An earlier time is void. Only a pool without nodes is sure to inherit no DaemonSet pod that waits.
            let since = owner.creation_timestamp.as_ref().filter(|_| claims.peek().is_none());
            stamp.insert(annotations::DAEMONS_SINCE, since.map(|time| time.0.to_string()).unwrap_or_default());
        }
        (!claims.any(|claim| claim.deletion().is_none() && self.is_foreign(claim))).then_some(stamp)
    }

    fn read(self, metadata: &ObjectMeta) -> (Option<&str>, Option<&str>) {
        let get = |key| metadata.annotations.as_ref()?.get(key).map(String::as_str);
        (get(self.hash), get(self.version))
    }
}

/// Nothing but an old hash would keep a claim drifted for a reason that Joiner cannot check.
fn has_unknown_drift(claim: &Claim) -> bool {
    let mut known = drift::UNHASHED.into_iter().chain([drift::NODE_CLASS]);
    claim.is(conditions::DRIFTED) && !known.any(|reason| drift::is_marked(claim, reason))
}

/// Whether the template was edited after the claim was made from it, which no hash shows if no controller was running.
fn differs(claim: &Claim, pool: &Pool) -> bool {
    let (template, spec) = (&pool.object.spec.template, &claim.object.spec);
    let set = |taints: &[Taint]| taints.iter().map(Taint::to_string).collect::<BTreeSet<_>>();
    let is_plain = set(&spec.taints) != set(&template.spec.taints)
        || set(&spec.startup_taints) != set(&template.spec.startup_taints)
        || claim.node_class() != pool.node_class()
        || template.metadata.labels.iter().any(|(key, value)| claim.label(key) != Some(value.as_str()));

    // These can differ for other causes, so they count only beside an edit that no controller has seen.
    let is_dropped = |key: &str| {
        let is_systems = ["kubernetes.io/", "k8s.io/", "karpenter.sh/", "k8s.aws/"].iter().any(|it| key.contains(it));
        !is_systems && !labels::is_well_known(key) && pool.requirements.get(key).is_none()
    };
    let grace = |span: &Option<Span>| span.as_ref().and_then(Span::duration);
    let is_likely = claim.labels.iter().any(|(key, _)| is_dropped(key))
        || template.metadata.annotations.iter().any(|(key, value)| claim.annotation(key) != Some(value.as_str()))
        || spec.expire_after.duration() != template.spec.expire_after.duration()
        || grace(&spec.termination_grace_period) != grace(&template.spec.termination_grace_period);
    is_plain || (is_likely && has_unseen_edit(pool))
}

fn has_unseen_edit(pool: &Pool) -> bool {
    let seen = pool.object.status.iter().flat_map(|status| &status.conditions).filter_map(|it| it.observed_generation);
    seen.max().is_some_and(|seen| Some(seen) < pool.object.metadata.generation)
}
