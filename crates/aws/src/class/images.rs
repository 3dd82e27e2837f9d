//! Chooses a class's images. A lookup that fails, fails the whole: an image missing from status drifts its nodes.

mod history;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::{Ami, AmiFamily, AmiSelectorTerm, Release};
use joiner_cloud::{Architecture, CloudError, LookupError};

use super::aliases::{self, Parameter, Variant};
use super::non_empty;
use super::query::{Query, stated};
use crate::api::{Api, filter};
use crate::cluster::Cluster;
use crate::memo::{Memo, just_under};

/// An image, and the instance types that an alias uses it for.
type Candidate = (Image, Option<Variant>);
/// The family and version of an alias, and the version of the cluster.
type Alias = (AmiFamily, String, String);
/// A parameter's value and version.
type Stored = (String, i64);

pub(crate) struct Images {
    api: Arc<Api>,
    cluster: Arc<Cluster>,
    aliases: Memo<Alias, Vec<Candidate>, LookupError>,
    /// Read past every cache. Kept for a moment, for the classes that meet a new release together.
    rereads: Memo<Alias, Vec<Candidate>, LookupError>,
    /// Kept for a day, as Karpenter keeps them, so that `latest` rolls a fleet no more often than users are used to.
    alias_parameters: Memo<String, Stored>,
    own_parameters: Memo<String, Stored>,
    /// By `name:version`.
    earlier_parameters: Memo<String, Stored>,
    /// By query and owners.
    searches: Memo<(Query, Vec<String>), Vec<Image>>,
}

#[derive(Clone)]
struct Image {
    id: String,
    name: String,
    owner: Option<String>,
    architecture: Architecture,
    created: Option<i64>,
    deprecated: bool,
}

impl Image {
    fn recency(&self) -> (Option<i64>, &str, &str) {
        (self.created, &self.name, &self.id)
    }
}

impl Images {
    pub fn new(api: Arc<Api>, cluster: Arc<Cluster>, refresh_interval: Duration) -> Self {
        let parameters = |kept| {
            Memo::new(kept).keeping_failures(|error: &CloudError| is_absent(error).then_some(Duration::from_secs(50)))
        };
        Self {
            api,
            cluster,
            aliases: Memo::new(just_under(refresh_interval)),
            rereads: Memo::new(just_under(Duration::from_secs(60))),
            earlier_parameters: parameters(Duration::from_hours(1)),
            // As under Karpenter, so `@latest` follows a release within a day.
            alias_parameters: parameters(Duration::from_hours(24)),
            own_parameters: parameters(Duration::from_mins(5)),
            searches: Memo::new(just_under(refresh_interval)),
        }
    }

    /// The images, and their history if the class sets a minimum age.
    pub async fn resolve(&self, class: &EC2NodeClass) -> Result<(Vec<Ami>, Vec<Release>), LookupError> {
        let min_age = class.image_min_age().ok().flatten();
        let (best, earlier) = match class.spec.alias() {
            Some((family, version)) => {
                let best = best_of(self.follow_alias(class, family, version).await?);
                let soaks = min_age.is_some() && version == "latest";
                let earlier = if soaks { self.releases_before(&best).await? } else { Vec::new() };
                (best, earlier)
            }
            None => {
                let terms = &class.spec.ami_selector_terms;
                let mut all = self.by_terms(terms).await?;
                let best = best_of(all.clone());
                if min_age.is_some() {
                    all.extend(self.earlier_values(terms).await?);
                }
                (best, all)
            }
        };
        let releases = if min_age.is_some() { history::of(&best, &earlier) } else { Vec::new() };
        Ok((non_empty(best.iter().map(ami).collect(), "AMINotFound", "amiSelectorTerms")?, releases))
    }

    /// Another replica may have written the status from a fresher read than this one has kept. So that the class
    /// cannot go back to an older release, only a fresh read may bring it an image.
    async fn follow_alias(
        &self,
        class: &EC2NodeClass,
        family: AmiFamily,
        version: &str,
    ) -> Result<Vec<Candidate>, LookupError> {
        let kubernetes = self.cluster.version().await?;
        let parameters = aliases::parameters(family, version, &kubernetes)?;
        let key = (family, version.to_owned(), kubernetes);
        let kept = self.aliases.get(key.clone(), self.by_alias(&parameters, version)).await?;
        let listed = class.status.as_ref().map_or(&[][..], |status| &status.amis);
        let is_listed = |(image, _): &Candidate| listed.iter().any(|ami| ami.id == image.id);
        if version != "latest" || listed.is_empty() || kept.iter().all(is_listed) {
            return Ok(kept);
        }
        let read_again = async {
            parameters.iter().for_each(|parameter| self.alias_parameters.forget(&parameter.name));
            self.aliases.forget(&key);
            self.aliases.get(key.clone(), self.by_alias(&parameters, version)).await
        };
        self.rereads.get(key.clone(), read_again).await
    }

    async fn by_alias(&self, parameters: &[Parameter], version: &str) -> Result<Vec<Candidate>, LookupError> {
        let reads = parameters.iter().map(|it| self.image_id(&self.alias_parameters, &it.name)).collect_vec();
        let ids = try_join_all(reads).await?;
        let images = self.search(Query::any_of("image-id", ids.iter().flatten()), Vec::new()).await?;
        let mut candidates = Vec::new();
        for (parameter, id) in parameters.iter().zip(ids) {
            let image = images.iter().find(|image| Some(&image.id) == id.as_ref());
            // AWS recalls a bad release by deprecating it and pointing the parameter back.
            if id.is_some() && version == "latest" && image.is_none_or(|image| image.deprecated) {
                self.alias_parameters.forget(&parameter.name);
            }
            candidates.extend(image.cloned().into_iter().cartesian_product(parameter.serves.iter().copied().map(Some)));
        }
        Ok(candidates)
    }

    async fn by_terms(&self, terms: &[AmiSelectorTerm]) -> Result<Vec<Candidate>, CloudError> {
        let (mut ids, mut queries) = (Vec::new(), Vec::new());
        for term in terms {
            match (stated(&term.id), stated(&term.ssm_parameter)) {
                (Some(id), _) => ids.push(id.clone()),
                (None, Some(name)) => ids.extend(self.image_id(&self.own_parameters, name).await?),
                (None, None) => queries.push((Query::tags(&term.tags).and("name", stated(&term.name)), owners(term))),
            }
        }
        queries.push((Query::any_of("image-id", &ids), Vec::new()));
        let searches = queries.into_iter().map(|(query, owners)| self.search(query, owners)).collect_vec();
        Ok(try_join_all(searches).await?.into_iter().flatten().map(|image| (image, None)).collect())
    }

    /// `None` if the parameter does not exist, or holds something else.
    async fn image_id(&self, memo: &Memo<String, Stored>, name: &str) -> Result<Option<String>, CloudError> {
        Ok(self.parameter(memo, name).await?.map(|(value, _)| value).filter(|value| value.starts_with("ami-")))
    }

    async fn parameter(&self, memo: &Memo<String, Stored>, name: &str) -> Result<Option<Stored>, CloudError> {
        let read = async {
            let answer = self.api.call("GetParameter", self.api.clients.ssm.get_parameter().name(name).send()).await?;
            Ok(answer.parameter.map(|found| (found.value.unwrap_or_default(), found.version)).unwrap_or_default())
        };
        match memo.get(name.into(), read).await {
            Err(error) if is_absent(&error) => Ok(None),
            stored => stored.map(Some),
        }
    }

    async fn search(&self, query: Query, owners: Vec<String>) -> Result<Vec<Image>, CloudError> {
        if query.is_empty() {
            return Ok(Vec::new());
        }
        let describe = async {
            let request = (self.api.ec2().describe_images().set_filters(query.filters()))
                .filters(filter("state", ["available"]))
                .set_owners(Some(owners.clone()).filter(|owners| !owners.is_empty()))
                .include_deprecated(true)
                .max_results(1000);
            let pages = request.into_paginator().send();
            self.api.pages("DescribeImages", pages, |page| Some(page.images().iter().filter_map(image).collect())).await
        };
        self.searches.get((query.clone(), owners.clone()), describe).await
    }
}

/// Anyone can publish an image under any name, so a name alone trusts only this account and Amazon.
fn owners(term: &AmiSelectorTerm) -> Vec<String> {
    match (stated(&term.owner), stated(&term.name)) {
        (Some(owner), _) => vec![owner.clone()],
        (None, Some(_)) => vec!["self".into(), "amazon".into()],
        (None, None) => Vec::new(),
    }
}

fn image(found: &ec2::Image) -> Option<Image> {
    let time = |text: Option<&str>| text?.parse::<Timestamp>().ok();
    Some(Image {
        id: found.image_id()?.into(),
        name: found.name().unwrap_or_default().into(),
        owner: found.owner_id().map(Into::into),
        architecture: Architecture::from_ec2(found.architecture()?.as_str())?,
        created: time(found.creation_date()).map(Timestamp::as_second),
        deprecated: time(found.deprecation_time()).is_some_and(|since| since <= Timestamp::now()),
    })
}

fn is_absent(error: &CloudError) -> bool {
    matches!(error.code.as_str(), "ParameterNotFound" | "ParameterVersionNotFound")
}

/// Keeps the best image for each architecture and variant, in status order.
fn best_of(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by(|(a, _), (b, _)| a.deprecated.cmp(&b.deprecated).then(b.recency().cmp(&a.recency())));
    let best = candidates.into_iter().unique_by(|(image, variant)| (image.architecture.as_str(), *variant));
    best.sorted_by_key(|(image, _)| (Reverse(image.created), image.id.clone())).collect()
}

fn ami((image, variant): &Candidate) -> Ami {
    Ami {
        id: image.id.clone(),
        name: image.name.clone(),
        deprecated: image.deprecated,
        requirements: aliases::requirements(image.architecture.as_str(), *variant),
    }
}
