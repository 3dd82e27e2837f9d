//! The images that came before the newest, for a class that lets each one age first. A parameter names only the
//! newest, and where releases come faster than they age, that one would never be old enough.

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::ec2_node_class::{AmiSelectorTerm, Release};
use joiner_cloud::CloudError;

use super::{Candidate, Images, ami};
use crate::class::query::{Query, stated};

/// How many earlier versions of a parameter are read. Each is a call, once an hour.
const VERSIONS_BACK: i64 = 30;

impl Images {
    /// The images of the same publisher whose names differ only in the release.
    pub(super) async fn releases_before(&self, best: &[Candidate]) -> Result<Vec<Candidate>, CloudError> {
        let mut earlier = Vec::new();
        for (newest, variant) in best {
            if let Some((pattern, owner)) = series(&newest.name).zip(newest.owner.clone()) {
                let images = self.search(Query::any_of("name", [&pattern]), vec![owner]).await?;
                earlier.extend(images.into_iter().map(|image| (image, *variant)));
            }
        }
        Ok(earlier)
    }

    /// What the terms' parameters held before, less the images that a parameter was moved back from.
    pub(super) async fn earlier_values(&self, terms: &[AmiSelectorTerm]) -> Result<Vec<Candidate>, CloudError> {
        let mut earlier = Vec::new();
        let names =
            terms.iter().filter(|term| stated(&term.id).is_none()).filter_map(|term| stated(&term.ssm_parameter));
        // A name that ends in `:version` or `:label` has no history.
        for name in names.filter(|name| !name.rsplit('/').next().unwrap_or_default().contains(':')).collect_vec() {
            let Some((newest, version)) = self.parameter(&self.own_parameters, name).await? else { continue };
            let mut ids = vec![newest];
            for version in ((version - VERSIONS_BACK).max(1)..version).rev() {
                ids.extend(self.image_id(&self.earlier_parameters, &format!("{name}:{version}")).await?);
            }
            let images = self.search(Query::any_of("image-id", &ids), Vec::new()).await?;
            let mut ceiling = Some(i64::MAX);
            for image in ids.iter().filter_map(|id| images.iter().find(|image| image.id == *id)) {
                if image.created <= ceiling {
                    ceiling = image.created;
                    earlier.push((image.clone(), None));
                }
            }
        }
        Ok(earlier)
    }
}

/// Each of the best, and then the images of its kind that are no newer, newest first.
pub(super) fn of(best: &[Candidate], others: &[Candidate]) -> Vec<Release> {
    let mut releases = Vec::new();
    for head @ (newest, variant) in best {
        let came_before = |(image, serves): &&Candidate| {
            serves == variant && image.architecture == newest.architecture && image.recency() < newest.recency()
        };
        let earlier = others.iter().filter(came_before).sorted_by(|(a, _), (b, _)| b.recency().cmp(&a.recency()));
        releases.extend([head].into_iter().chain(earlier).map(|candidate| Release {
            ami: ami(candidate),
            created: candidate.0.created.and_then(|at| Timestamp::from_second(at).ok()).unwrap_or_default(),
        }));
    }
    releases
}

/// A pattern for the other releases of an image. Linux names end in `-v20240807` or `-v1.46.0-388e1050`, and Windows
/// names in `-2024.08.13`.
fn series(name: &str) -> Option<String> {
    let is_release = |&(at, _): &(usize, &str)| name[at + 2..].starts_with(|c: char| c.is_ascii_digit());
    match name.rmatch_indices("-v").find(is_release) {
        Some((at, _)) => Some(format!("{}-v*", &name[..at])),
        None => name.rsplit_once('-').map(|(series, _)| format!("{series}-*")),
    }
}
