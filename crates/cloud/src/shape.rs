//! Turns what EC2 says about a type into the [`InstanceType`] that one node class would launch.

mod capacity;
mod devices;
mod extras;
mod labels;
mod overhead;

use joiner_api::ec2_node_class::{
    AmiFamily, CapacityReservation, Computed, Formulas, Kubelet, KubeletFault, NetworkInterface, Variables,
};
use joiner_api::instance_type::Reservation;
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Offering, resources};
use smol_str::SmolStr;

pub use self::labels::windows_build;
use crate::facts::{Architecture, TypeFacts};

/// A reservation is paid for already. Its price only ranks it against other reservations.
const RESERVED_DISCOUNT: f64 = 1e7;

#[derive(Debug, Clone, PartialEq)]
pub struct TypeSettings {
    pub region: SmolStr,
    /// The share of memory that the hypervisor and the kernel keep: `VM_MEMORY_OVERHEAD_PERCENT`, a fraction.
    pub vm_memory_overhead: f64,
    /// Network interfaces that hold no pod addresses: `RESERVED_ENIS`.
    pub reserved_enis: u32,
    /// The gate `NodeClassCEL`.
    pub kubelet_formulas: bool,
    /// The gate `DRANVIDIAGPU`.
    pub nvidia_devices: bool,
    /// The gate `DRAEFA`.
    pub efa_devices: bool,
}

impl Default for TypeSettings {
    fn default() -> Self {
        Self {
            region: "us-east-1".into(),
            vm_memory_overhead: 0.075,
            reserved_enis: 0,
            kubelet_formulas: false,
            nvidia_devices: false,
            efa_devices: false,
        }
    }
}

/// A zone that offers a type, and what the type costs there in dollars an hour. `None` when that is unknown.
#[derive(Debug, Clone, PartialEq)]
pub struct ZonePrices {
    pub zone: SmolStr,
    pub on_demand: Option<f64>,
    pub spot: Option<f64>,
}

/// Shapes types for one class, whose formulas it compiles once.
pub struct Shaper<'a> {
    class: &'a EC2NodeClass,
    settings: &'a TypeSettings,
    /// The class's settings, unless they are too large to work with.
    kubelet: Kubelet,
    formulas: Result<Formulas, KubeletFault>,
}

impl<'a> Shaper<'a> {
    pub fn new(class: &'a EC2NodeClass, settings: &'a TypeSettings) -> Self {
        let size = class.spec.kubelet.check_size();
        let kubelet = if size.is_ok() { class.spec.kubelet.clone() } else { Kubelet::default() };
        let formulas = size.and_then(|()| Formulas::compile(&kubelet, settings.kubelet_formulas));
        Self { class, settings, kubelet, formulas }
    }

    /// Whether the class's kubelet settings are sound, and its formulas give a value for each of these types.
    pub fn check_kubelet<'f>(&self, types: impl IntoIterator<Item = &'f TypeFacts>) -> Result<(), KubeletFault> {
        self.class.check_kubelet()?;
        self.formulas.as_ref().map_err(Clone::clone)?;
        types.into_iter().try_for_each(|facts| self.compute(facts).map(drop))
    }

    pub fn has_formulas(&self) -> bool {
        !self.formulas.as_ref().is_ok_and(Formulas::is_empty)
    }

    /// What the class's formulas come to on this type. Plans and user data both take it from here.
    pub fn compute(&self, facts: &TypeFacts) -> Result<Computed, KubeletFault> {
        let spec = &self.class.spec;
        self.formulas.as_ref().map_err(Clone::clone)?.evaluate(|computed| Variables {
            instance_type: &facts.name,
            vcpus: facts.vcpus.into(),
            memory_mib: facts.memory_mib.into(),
            default_enis: facts.interfaces.into(),
            ips_per_eni: facts.ipv4_per_interface.into(),
            max_pods: capacity::pods(facts, spec, computed.or(spec.kubelet.most_pods()), self.settings.reserved_enis),
        })
    }

    /// Offerings are available where the class has a subnet, provided that it has an image for the type and asks
    /// nothing that the type cannot do. Reservations have no free place until a [`Survey`](crate::Survey) counts them.
    pub fn instance_type(&self, facts: &TypeFacts, zones: &[ZonePrices]) -> InstanceType {
        let Self { class, settings, .. } = *self;
        let computed = self.compute(facts).ok();
        let kubelet = self.kubelet.with(computed.as_ref().unwrap_or(&Computed::default()));
        let labels = labels::of(facts, class.ami_family(), &settings.region);
        let capacity = capacity::of(facts, &class.spec, kubelet.most_pods(), settings);
        let allocatable = overhead::allocatable(facts, class.ami_family(), &kubelet, &capacity);
        let slices = devices::of(facts, class, capacity.get(resources::EFA) as u32, settings);
        let reserved_cpu = capacity.get(resources::CPU) - allocatable.get(resources::CPU);
        let extras = extras::of(facts, &class.spec, reserved_cpu, &settings.region);
        let public = class.spec.associate_public_ip_address == Some(true);
        let subnets = class.status.as_ref().map_or(&[][..], |status| &status.subnets);
        let launchable = computed.is_some() && fits(facts, class) && class.image_for(&labels).is_some();
        let reservations = class.status.iter().flat_map(|status| &status.capacity_reservations);
        let reservations = reservations.filter(|held| held.instance_type == facts.name);
        let mut offerings = Vec::with_capacity(2 * zones.len());
        for prices in zones {
            let subnet = subnets.iter().find(|subnet| subnet.zone == prices.zone);
            let sales = [
                (CapacityType::Spot, facts.spot, prices.spot),
                (CapacityType::OnDemand, facts.on_demand, prices.on_demand),
            ];
            for (capacity_type, _, price) in sales.into_iter().filter(|&(_, sold, _)| sold) {
                let price = price.filter(|price| price.is_finite() && *price > 0.0);
                let reachable = launchable && subnet.is_some();
                offerings.push(Offering {
                    zone: prices.zone.clone(),
                    zone_id: subnet.map(|subnet| subnet.zone_id.as_str().into()).unwrap_or_default(),
                    capacity_type,
                    price: price.unwrap_or(0.0),
                    available: reachable && price.is_some(),
                    lacks_only_price: reachable && price.is_none(),
                    public,
                    reservation: None,
                    partition: None,
                });
            }
            for held in reservations.clone().filter(|held| held.availability_zone == prices.zone) {
                offerings.push(Offering {
                    zone: prices.zone.clone(),
                    zone_id: subnet.map(|subnet| subnet.zone_id.as_str().into()).unwrap_or_default(),
                    capacity_type: CapacityType::Reserved,
                    price: prices.on_demand.unwrap_or(0.0) / RESERVED_DISCOUNT,
                    available: launchable && subnet.is_some() && !held.is_expiring(),
                    lacks_only_price: false,
                    public,
                    reservation: Some(Box::new(reservation(held))),
                    partition: None,
                });
            }
        }
        InstanceType { name: facts.name.clone(), labels, capacity, allocatable, offerings, extras, slices }
    }
}

/// For one type. A [`Shaper`] is faster for many.
pub fn instance_type(
    facts: &TypeFacts,
    zones: &[ZonePrices],
    class: &EC2NodeClass,
    settings: &TypeSettings,
) -> InstanceType {
    Shaper::new(class, settings).instance_type(facts, zones)
}

fn reservation(held: &CapacityReservation) -> Reservation {
    let kind = if held.reservation_type.is_empty() { CapacityReservation::DEFAULT } else { &held.reservation_type };
    Reservation {
        id: held.id.as_str().into(),
        kind: kind.into(),
        interruptible: held.interruptible,
        free: 0,
        lacks_only_room: false,
    }
}

fn fits(facts: &TypeFacts, class: &EC2NodeClass) -> bool {
    let spec = &class.spec;
    let boots = match spec.effective_family() {
        // Its processor predates the instructions that AL2023 is built for.
        AmiFamily::AL2023 => facts.family() != "a1",
        family => !family.is_windows() || facts.architecture == Architecture::Amd64,
    };
    let nested = spec.cpu_options.as_ref().is_some_and(|cpu| cpu.nested_virtualization.as_deref() == Some("enabled"));
    let interfaces = &spec.network_interfaces;
    let efa_only = interfaces.iter().filter(|interface| is_efa_only(interface)).count();
    let attachable = interfaces.iter().all(|interface| {
        facts.ena
            && i64::from(interface.network_card_index) < i64::from(facts.network_cards)
            && i64::from(interface.device_index) < i64::from(facts.interfaces)
    });
    boots
        && (spec.connection_tracking.is_none() || facts.hypervisor.as_deref() == Some("nitro"))
        && (!nested || facts.nested_virtualization)
        && (facts.enclaves || spec.enclave_options.is_none_or(|options| !options.enabled))
        // A kubelet does not start if it is to reserve a CPU that is not there.
        && spec.kubelet.reserved_cpus().is_none_or(|cpus| cpus.iter().all(|&cpu| u32::from(cpu) < facts.vcpus))
        && attachable
        && efa_only <= facts.efa_interfaces as usize
}

fn is_efa_only(interface: &NetworkInterface) -> bool {
    interface.interface_type == "efa-only"
}
