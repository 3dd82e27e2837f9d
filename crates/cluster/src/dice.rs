//! All the chance that a replica takes, from one seed.

use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub struct Dice(Mutex<Xoshiro256PlusPlus>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)))
    }

    pub fn roll(&self) -> u64 {
        self.0.lock().next_u64()
    }

    /// Random characters of the alphabet that Kubernetes uses for generated names.
    pub fn name(&self, length: usize) -> String {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        (0..length).map(|_| char::from(ALPHABET[(self.roll() % ALPHABET.len() as u64) as usize])).collect()
    }

    /// Up to a fifth longer, so that pools that start together drift apart.
    pub fn jitter(&self, wait: Duration) -> Duration {
        wait + wait / 5000 * (self.roll() % 1000) as u32
    }
}
