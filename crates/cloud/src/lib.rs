//! The [`Cloud`] that Joiner launches into, EC2's instance types, and a simulated cloud.

mod class;
mod cloud;
mod facts;
pub mod notice;
mod rates;
mod shape;
pub mod simulated;

pub use class::{ClassFindings, LookupError};
pub use cloud::*;
pub use facts::{Architecture, TypeFacts};
pub use notice::Notice;
pub use rates::estimate_price;
pub use shape::{TypeSettings, ZonePrices, instance_type, windows_build};
