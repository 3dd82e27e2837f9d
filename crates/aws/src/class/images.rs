//! Chooses a class's images. A lookup that fails, fails the whole: an image missing from status drifts its nodes.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::ec2_node_class::{Ami, AmiFamily, AmiSelectorTerm, EC2NodeClassSpec};
use joiner_cloud::{Architecture, CloudError, LookupError};

use super::aliases::{self, Variant};
use super::non_empty;
use super::query::{Query, stated};
use crate::api::{Api, codes, filter};
use crate::cluster::Cluster;
use crate::memo::{Memo, just_under};

const NO_PARAMETER: &str = "ParameterNotFound";

pub(crate) struct Images {
    api: Arc<Api>,
    cluster: Arc<Cluster>,
    /// By family and version of the alias, and version of the cluster.
    aliases: Memo<(AmiFamily, String, String), Vec<Ami>, LookupError>,
    /// Kept for a day, as Karpenter keeps them, so that `latest` rolls a fleet no more often than users are used to.
    alias_parameters: Memo<String, String>,
    own_parameters: Memo<String, String>,
    /// By query and owners.
    searches: Memo<(Query, Vec<String>), Vec<Image>>,
}

#[derive(Clone)]
struct Image {
    id: String,
    name: String,
    architecture: Architecture,
    created: Option<i64>,
    deprecated: bool,
}

impl Images {
    pub fn new(api: Arc<Api>, cluster: Arc<Cluster>, refresh_interval: Duration) -> Self {
        let parameters = |kept| {
            Memo::new(kept)
                .keeping_failures(|error: &CloudError| (error.code == NO_PARAMETER).then_some(Duration::from_secs(50)))
        };
        Self {
            api,
            cluster,
            aliases: Memo::new(just_under(refresh_interval)),
            alias_parameters: parameters(Duration::from_hours(24)),
            own_parameters: parameters(Duration::from_mins(5)),
            searches: Memo::new(just_under(refresh_interval)),
        }
    }

    pub async fn resolve(&self, spec: &EC2NodeClassSpec) -> Result<Vec<Ami>, LookupError> {
        let amis = match spec.alias() {
            Some((family, version)) => {
                let kubernetes = self.cluster.version().await?;
                let key = (family, version.to_owned(), kubernetes.clone());
                self.aliases.get(key, self.by_alias(family, version, &kubernetes)).await?
            }
            None => self.by_terms(&spec.ami_selector_terms).await?,
        };
        non_empty(amis, "AMINotFound", "amiSelectorTerms")
    }

    async fn by_alias(&self, family: AmiFamily, version: &str, kubernetes: &str) -> Result<Vec<Ami>, LookupError> {
        let parameters = aliases::parameters(family, version, kubernetes)?;
        let reads = parameters.iter().map(|it| self.image_id(&self.alias_parameters, &it.name)).collect_vec();
        let ids = try_join_all(reads).await?;
        let images = self.search(Query::any_of("image-id", ids.iter().flatten()), Vec::new()).await?;
        let mut candidates = Vec::new();
        for (parameter, id) in parameters.into_iter().zip(ids) {
            let image = images.iter().find(|image| Some(&image.id) == id.as_ref());
            // AWS recalls a bad release by deprecating it and pointing the parameter back.
            if id.is_some() && version == "latest" && image.is_none_or(|image| image.deprecated) {
                self.alias_parameters.forget(&parameter.name);
            }
            candidates.extend(image.into_iter().cartesian_product(parameter.serves.into_iter().map(Some)));
        }
        Ok(choose(candidates))
    }

    async fn by_terms(&self, terms: &[AmiSelectorTerm]) -> Result<Vec<Ami>, CloudError> {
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
        let images = try_join_all(searches).await?;
        Ok(choose(images.iter().flatten().map(|image| (image, None)).collect()))
    }

    /// `None` if the parameter does not exist, or holds something else.
    async fn image_id(&self, memo: &Memo<String, String>, name: &str) -> Result<Option<String>, CloudError> {
        let read = async {
            let answer = self.api.call("GetParameter", self.api.clients.ssm.get_parameter().name(name).send()).await?;
            Ok(answer.parameter.and_then(|parameter| parameter.value).unwrap_or_default())
        };
        Ok(codes::unless(NO_PARAMETER, memo.get(name.into(), read).await)?.filter(|value| value.starts_with("ami-")))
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
        architecture: Architecture::from_ec2(found.architecture()?.as_str())?,
        created: time(found.creation_date()).map(Timestamp::as_second),
        deprecated: time(found.deprecation_time()).is_some_and(|since| since <= Timestamp::now()),
    })
}

/// Keeps the best image for each architecture and variant, in status order.
fn choose(mut candidates: Vec<(&Image, Option<Variant>)>) -> Vec<Ami> {
    candidates.sort_by_key(|&(image, _)| (image.deprecated, Reverse((image.created, &image.name, &image.id))));
    let best = candidates.into_iter().unique_by(|&(image, variant)| (image.architecture.as_str(), variant));
    let amis = best.sorted_by_key(|&(image, _)| (Reverse(image.created), &image.id)).map(|(image, variant)| Ami {
        id: image.id.clone(),
        name: image.name.clone(),
        deprecated: image.deprecated,
        requirements: aliases::requirements(image.architecture.as_str(), variant),
    });
    amis.collect()
}
