//! Hash annotations. A hash means something only under its version, so the claims of another controller are given
//! our hash rather than compared with it. That adopts a fleet without replacing a node.

use std::collections::BTreeMap;

use joiner_api::labels::annotations;
use joiner_api::{conditions, hash};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::Claim;

/// The two annotations that a pool or a class shares with its claims.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    hash: &'static str,
    version: &'static str,
}

pub const POOL_STAMP: Stamp = Stamp { hash: annotations::POOL_HASH, version: annotations::POOL_HASH_VERSION };
pub const CLASS_STAMP: Stamp = Stamp { hash: annotations::CLASS_HASH, version: annotations::CLASS_HASH_VERSION };

type Annotations = BTreeMap<&'static str, String>;

impl Stamp {
    pub fn of(self, hash: &str) -> Annotations {
        BTreeMap::from([(self.hash, hash.into()), (self.version, hash::VERSION.into())])
    }

    pub fn is_foreign(self, claim: &Claim) -> bool {
        claim.is_launched() && claim.annotation(self.version) != Some(hash::VERSION)
    }

    /// What to write on a claim, if anything. One that had drifted keeps its old hash, so that it still does.
    pub fn restamp(self, claim: &Claim, owner: &ObjectMeta, hash: &str) -> Annotations {
        if !self.is_foreign(claim) {
            return Annotations::new();
        }
        let ((own_hash, own_version), (old_hash, old_version)) = (self.read(&claim.object.metadata), self.read(owner));
        let was_stale =
            own_version.is_some() && own_version == old_version && old_hash.is_some() && own_hash != old_hash;
        let has_drifted = was_stale || claim.is(conditions::DRIFTED);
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
        let is_due = match is_ours {
            true => old_hash != Some(hash),
            false => !claims.into_iter().any(|claim| claim.deletion().is_none() && self.is_foreign(claim)),
        };
        is_due.then(|| self.of(hash))
    }

    fn read(self, metadata: &ObjectMeta) -> (Option<&str>, Option<&str>) {
        let get = |key| metadata.annotations.as_ref()?.get(key).map(String::as_str);
        (get(self.hash), get(self.version))
    }
}
