//! Gentle expiry: a node that is old enough drifts, so it leaves within the budgets and after its replacement has come.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::model::{Claim, Pool};

/// Jitter only brings it forward, by a share that the claim's identity fixes, so every replica finds the same time.
pub fn expires_gently(claim: &Claim, pool: &Pool) -> Option<Timestamp> {
    let lifetime = pool.tuning.expire_after?;
    let digest = Sha256::digest(format!("{}/{}", claim.name, claim.uid()));
    let share = f64::from(u16::from_be_bytes([digest[0], digest[1]])) / f64::from(u16::MAX);
    let early = pool.tuning.expire_jitter.within(lifetime).mul_f64(share);
    claim.created().checked_add(std::time::Duration::from_secs((lifetime - early).as_secs())).ok()
}
