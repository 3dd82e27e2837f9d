//! Why a node that nothing protects stays all the same.

use std::fmt;

use jiff::SignedDuration;
use joiner_api::CapacityType;
use joiner_api::tuning::EVICTION_PRICE;

use crate::model::{Key, Pause};
use crate::schedule::Refusal;

#[derive(Debug, Clone, PartialEq)]
pub enum Stay {
    /// Pending pods, or pods of another command, are counting on its room.
    Awaited,
    NoPlace {
        pod: Key,
        refusal: Refusal,
    },
    /// The room that a pod was to have has been taken.
    RoomTaken {
        pod: Key,
    },
    /// The pods would fit, but not in the way that kube-scheduler is likely to place them.
    TooTight {
        pod: Key,
        /// From the pods that it must run beside, so that no further node would help.
        is_parted: bool,
    },
    /// Pods that must share a host move while no other node of their pool is being replaced.
    AwaitsItsTurn,
    /// Its pool's replacements keep drifting too.
    BackingOff(Pause),
    /// Other nodes are using all that a PDB of its pods allows.
    PdbInUse {
        pdb: Key,
    },
    UnknownPrice,
    /// Its price or its replacement's is an estimate, and the real one is yet to come.
    PricesLate {
        of: CapacityType,
    },
    /// In dollars an hour.
    NothingCheaper {
        price: f64,
        replacement: f64,
    },
    /// No instance type, or too few for `minValues`, is cheaper in every zone that it may launch in.
    TooFewCheaperTypes,
    /// The saving, in dollars an hour, would not make up for the price of the evictions while it lasts.
    TooBrief {
        saving: f64,
        lasting: SignedDuration,
        evictions: f64,
        /// It would in a calm pool whose pods had not just been moved.
        may_pay: bool,
    },
    /// A commitment pays for it, so a cheaper node would save nothing.
    Committed {
        annotation: smol_str::SmolStr,
    },
    SpotToSpotOff,
    TooFewSpotTypes {
        found: usize,
    },
    /// Under the `Balanced` policy.
    NotWorthTheEvictions {
        score: f64,
    },
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Awaited => f.write_str("other pods are about to move onto it"),
            Self::NoPlace { pod, refusal } => write!(f, "pod {pod} would have no place: {refusal}"),
            Self::RoomTaken { pod } => write!(f, "there is no longer room elsewhere for pod {pod}"),
            Self::AwaitsItsTurn => f.write_str(
                "another node of its pool goes first, as a node with pods that must share a host is replaced alone",
            ),
            Self::TooTight { pod, is_parted: true } => {
                write!(f, "kube-scheduler would likely part pod {pod} from the pods that it must run beside")
            }
            Self::TooTight { pod, .. } => {
                write!(f, "its pods would only just fit elsewhere, and kube-scheduler would likely strand pod {pod}")
            }
            Self::BackingOff(pause) => pause.fmt(f),
            Self::PdbInUse { pdb } => write!(f, "other nodes that are leaving use all that PDB {pdb} allows"),
            Self::UnknownPrice => f.write_str("its price is unknown"),
            Self::PricesLate { of: CapacityType::Spot } => {
                f.write_str("spot prices have not loaded yet, and no node is replaced on an estimate")
            }
            Self::PricesLate { .. } => f.write_str(
                "on-demand prices have not loaded yet, and no node is replaced on an estimate \
                 (set ISOLATED_VPC if the Pricing API cannot be reached)",
            ),
            Self::NothingCheaper { price, replacement } if replacement >= price => {
                write!(f, "it costs ${price:.4}/h, and there is no cheaper place for its pods")
            }
            Self::NothingCheaper { price, replacement } => {
                write!(f, "replacing it would save too little: ${replacement:.4}/h instead of ${price:.4}/h")
            }
            Self::TooBrief { saving, lasting, evictions, .. } => write!(
                f,
                "a saving of ${saving:.4}/h is expected to last {:#}, too short to pay ${evictions:.2} for the \
                 evictions ({EVICTION_PRICE})",
                SignedDuration::from_mins(lasting.as_mins().max(1))
            ),
            Self::Committed { annotation } => {
                write!(f, "{annotation} already pays for it, and no other place for its pods lowers the bill")
            }
            Self::TooFewCheaperTypes => f.write_str("too few instance types are sure to be cheaper"),
            Self::SpotToSpotOff => {
                f.write_str("replacing spot with spot needs the SpotToSpotConsolidation feature gate")
            }
            Self::TooFewSpotTypes { found } => {
                let wanted = crate::schedule::SPOT_TYPES;
                write!(f, "replacing one spot node needs {wanted} cheaper instance types, and there are {found}")
            }
            Self::NotWorthTheEvictions { score } => {
                write!(
                    f,
                    "the saving is small for the pods evicted: the Balanced policy scores it {score:.2}, below 0.5"
                )
            }
        }
    }
}
