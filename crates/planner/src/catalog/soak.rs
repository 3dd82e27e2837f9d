//! Holds a new image back until it has reached its class's minimum age.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::{Ami, IMAGE_MIN_AGE, Release};

use crate::Snapshot;

/// An image that would be used if it were older.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Soaking {
    pub image: String,
    pub until: Timestamp,
    /// The image that is used meanwhile. `None` when there is no earlier one, so that this one is used as it is.
    pub instead: Option<String>,
}

/// For each of `newest`, its latest release that is old enough or is in use already. So no node goes back to an older
/// image because the one that it runs is young. `releases` are newest first.
pub fn soak(
    cluster: &Snapshot,
    class: &EC2NodeClass,
    newest: Vec<Ami>,
    releases: &[Release],
    now: Timestamp,
) -> (Vec<Ami>, Vec<Soaking>) {
    let Ok(Some(min_age)) = class.image_min_age() else { return (newest, Vec::new()) };
    let (in_use, mut soaking) = (images_in_use(cluster, class), Vec::new());
    let mut choose = |image: Ami| {
        let series: Vec<_> = releases.iter().filter(|release| release.ami.requirements == image.requirements).collect();
        let Some(&head) = series.first() else { return image };
        let is_fit = |release: &&Release| {
            in_use.contains(release.ami.id.as_str())
                || (ripe_at(release, min_age) <= now && (head.ami.deprecated || !release.ami.deprecated))
        };
        let oldest = || series.iter().copied().rfind(|release| !release.ami.deprecated).unwrap_or(head);
        let chosen = series.iter().copied().find(is_fit).unwrap_or_else(oldest);
        let instead = Some(chosen.ami.id.clone()).filter(|id| *id != head.ami.id);
        let news = Soaking { image: head.ami.id.clone(), until: ripe_at(head, min_age), instead };
        if now < news.until && !soaking.contains(&news) {
            soaking.push(news);
        }
        chosen.ami.clone()
    };
    let chosen = newest.into_iter().map(&mut choose).collect();
    (chosen, soaking)
}

fn ripe_at(release: &Release, min_age: Duration) -> Timestamp {
    release.created.checked_add(min_age).unwrap_or(Timestamp::MAX)
}

/// Nodes count as well as the status, which is lost when a class is made again.
fn images_in_use<'a>(cluster: &'a Snapshot, class: &'a EC2NodeClass) -> BTreeSet<&'a str> {
    let claims = cluster.claims().values().filter(|claim| class.metadata.name.as_deref() == Some(claim.node_class()));
    let running = claims.filter_map(|claim| claim.object.status.as_ref()?.image_id.as_deref());
    class.status.iter().flat_map(|status| &status.amis).map(|image| image.id.as_str()).chain(running).collect()
}

impl fmt::Display for Soaking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { image, until, .. } = self;
        match &self.instead {
            Some(older) => write!(f, "{IMAGE_MIN_AGE} holds {image} back until {until:.0}, and {older} is used"),
            None => write!(
                f,
                "{image} is younger than {IMAGE_MIN_AGE} until {until:.0}, but is in use or has no forerunner"
            ),
        }
    }
}
