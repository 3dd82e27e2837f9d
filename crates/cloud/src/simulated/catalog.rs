//! What the simulated region has for sale, and what every node class finds in it.

use jiff::Timestamp;
use joiner_api::ec2_node_class::{Release, Subnet};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType};
use smol_str::SmolStr;

use crate::stand_in::{images, security_group};
use crate::{CatalogFile, ClassFindings, Shaper, TypeFacts, TypeSettings};

pub struct Catalog {
    file: CatalogFile,
    subnets: Vec<Subnet>,
    settings: TypeSettings,
}

impl Catalog {
    pub fn new(types: Vec<TypeFacts>, settings: TypeSettings) -> Self {
        let file = CatalogFile::estimate(types, &settings.region);
        Self { subnets: file.stand_in_subnets(), file, settings }
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        let shaper = Shaper::new(class, &self.settings);
        self.file.types.iter().map(|it| shaper.instance_type(&it.facts, &it.prices())).collect()
    }

    pub fn price(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> Option<f64> {
        let index = self.file.types.binary_search_by(|it| it.facts.name.as_str().cmp(instance_type)).ok()?;
        let listed = &self.file.types[index];
        let spot = *listed.zones.get(zone)?;
        if capacity_type == CapacityType::Spot { spot } else { listed.on_demand }
    }

    pub fn zone_id(&self, zone: &str) -> Option<SmolStr> {
        self.subnets.iter().find(|subnet| subnet.zone == zone).map(|subnet| subnet.zone_id.as_str().into())
    }

    /// Any selector finds the one subnet of each zone and the one security group. `releases` follow the first.
    pub fn findings(&self, class: &EC2NodeClass, releases: &[(SmolStr, Timestamp)]) -> ClassFindings {
        let named_profile = class.spec.instance_profile.clone();
        let role = class.spec.role.as_deref().unwrap_or_default();
        let later = releases.iter().rev().map(|(name, created)| (Some(name.as_str()), *created));
        let history =
            later.chain([(None, Timestamp::UNIX_EPOCH)]).filter(|_| matches!(class.image_min_age(), Ok(Some(_))));
        let dated = |(name, created)| images(class, name).into_iter().map(move |ami| Release { ami, created });
        ClassFindings {
            subnets: Ok(self.subnets.clone()),
            security_groups: Ok(vec![security_group()]),
            amis: Ok(images(class, releases.last().map(|(name, _)| name.as_str()))),
            releases: history.flat_map(dated).collect(),
            reservations: Ok(Vec::new()),
            placement_group: Ok(()),
            instance_profile: Ok(named_profile.unwrap_or_else(|| format!("simulated-{role}"))),
            validation: self.file.check_kubelet(class, &self.settings).map_err(Into::into),
            refused_pools: Vec::new(),
        }
    }
}
