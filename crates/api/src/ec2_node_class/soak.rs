//! A class's choice to use an image only once it has been out for a while.

use std::time::Duration;

use jiff::Timestamp;

use super::{Ami, EC2NodeClass};
use crate::duration::{BadDuration, parse_with_days};

/// On a class: how old an image must be, such as `168h` or `7d`.
pub const IMAGE_MIN_AGE: &str = "joiner.sh/image-min-age";

/// An image that a class's selectors find, or found before a newer one took its place.
#[derive(Debug, Clone, PartialEq)]
pub struct Release {
    pub ami: Ami,
    pub created: Timestamp,
}

impl EC2NodeClass {
    /// `None` when images are used as soon as they are found.
    pub fn image_min_age(&self) -> Result<Option<Duration>, BadDuration> {
        let Some(text) = self.metadata.annotations.as_ref().and_then(|all| all.get(IMAGE_MIN_AGE)) else {
            return Ok(None);
        };
        let age = parse_with_days(text.trim()).ok_or_else(|| BadDuration(text.clone()))?;
        Ok(Some(age).filter(|age| !age.is_zero()))
    }
}
