//! Steers spot launches away from the types and zones that EC2 has lately taken instances back from.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use joiner_api::tuning::SPOT_AVOID_RECLAIMED;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Market, Offer};

/// With fewer types to choose from, spot is reclaimed more often than the steering would save.
const FEWEST_TYPES: usize = 15;

/// One of the marks that a reclaimed instance leaves. They expire in turn, so the offering's heat decays.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reclaim {
    pub instance_type: SmolStr,
    pub zone: SmolStr,
    pub minutes: u16,
}

impl Reclaim {
    pub fn marks(instance_type: &str, zone: &str) -> [Self; 3] {
        [15, 30, 60].map(|minutes| Self { instance_type: instance_type.into(), zone: zone.into(), minutes })
    }

    pub fn lasts(&self) -> Duration {
        Duration::from_mins(self.minutes.into())
    }
}

/// How many marks are in force, by type and zone.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reclaims(BTreeMap<(SmolStr, SmolStr), u32>);

/// The offerings that a launch left out, as type and zone, the most lately reclaimed first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Avoided(pub Vec<(SmolStr, SmolStr)>);

impl Reclaims {
    /// Drops the reclaimed among spot `offers`, hottest first. A type's last zone goes only while 15 other types stay,
    /// so something always does.
    pub fn steer(&self, market: &Market, offers: &mut Vec<&Offer>) -> Avoided {
        let place = |offer: &Offer| (market.instance_type(offer).name.clone(), market.offering(offer).zone.clone());
        let mut zones: BTreeMap<u32, Vec<(SmolStr, SmolStr)>> = BTreeMap::new();
        let mut hot = Vec::new();
        // Dearest first, so that among equals the cheapest is the one that stays.
        for offer in offers.iter().rev() {
            let (place, of_type) = (place(offer), zones.entry(offer.kind).or_default());
            if !of_type.contains(&place) {
                hot.extend(self.0.get(&place).map(|&heat| (heat, offer.kind, place.clone())));
                of_type.push(place);
            }
        }
        hot.sort_by_key(|&(heat, ..)| Reverse(heat));
        let (mut types, mut avoided) = (zones.len(), Vec::new());
        for (_, kind, place) in hot {
            let of_type = zones.entry(kind).or_default();
            if of_type.len() > 1 || types > FEWEST_TYPES {
                of_type.retain(|kept| *kept != place);
                types -= usize::from(of_type.is_empty());
                avoided.push(place);
            }
        }
        offers.retain(|offer| !avoided.contains(&place(offer)));
        Avoided(avoided)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Reclaim> for Reclaims {
    fn from_iter<I: IntoIterator<Item = Reclaim>>(marks: I) -> Self {
        let mut heat = BTreeMap::new();
        marks.into_iter().for_each(|mark| *heat.entry((mark.instance_type, mark.zone)).or_default() += 1);
        Self(heat)
    }
}

impl fmt::Display for Avoided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 3;
        let named: Vec<_> = self.0.iter().take(MOST_NAMED).map(|(kind, zone)| format!("{kind} in {zone}")).collect();
        write!(f, "{SPOT_AVOID_RECLAIMED} left out {}", named.join(", "))?;
        if self.0.len() > MOST_NAMED {
            write!(f, " and {} more", self.0.len() - MOST_NAMED)?;
        }
        f.write_str(", where spot was reclaimed in the last hour")
    }
}
