//! The [`Cloud`] that Joiner launches into, EC2's instance types, and a simulated cloud.

mod catalog_file;
mod class;
mod cloud;
mod facts;
mod inspector;
pub mod notice;
mod prices;
mod rates;
mod shape;
pub mod simulated;
mod stand_in;
mod survey;

pub use catalog_file::{CatalogFault, CatalogFile, CatalogFileError, ListedType};
pub use class::{ClassFindings, LookupError};
pub use cloud::*;
pub use facts::{Architecture, TypeFacts};
pub use inspector::{Difference, DryRun, Inspector, Tagging};
pub use notice::Notice;
pub use prices::{PriceList, PriceSource};
pub use rates::{currency, estimate_price, estimate_price_in};
pub use shape::{Shaper, TypeSettings, ZonePrices, instance_type, windows_build};
pub use stand_in::bundled_types;
pub use survey::{PlacementGroup, Survey};
