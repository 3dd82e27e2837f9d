//! Names that every replica derives alike, so that none creates what another already has.

use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn of(inputs: &Value) -> u64 {
    Sha256::digest(inputs.to_string()).iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}
