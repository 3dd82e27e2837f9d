//! The meaning of a launch template, apart from its user data. The image is left out: Joiner names it in the fleet.

use aws_sdk_ec2::types::{RequestLaunchTemplateData, ResponseLaunchTemplateData};
use itertools::Itertools;

use super::meaning::Meaning;

/// The SDK has one family of types for a template that is sent and another for one that is read, with the same getters.
macro_rules! meaning_of {
    ($data:expr) => {{
        let (data, mut all) = ($data, Meaning::default());
        macro_rules! set {
            ($field:literal, $item:expr, $value:expr) => {
                if let Some(value) = $value {
                    all.set($field, $item, value);
                }
            };
        }
        // These are off unless they are set.
        let on = |flag: Option<bool>| flag.filter(|is_on| *is_on);
        let count = |number: Option<i32>| number.filter(|number| *number != 0);

        set!("instanceProfile", None, data.iam_instance_profile().and_then(|it| it.name().or(it.arn())));
        set!("keyName", None, data.key_name());
        set!("ebsOptimized", None, on(data.ebs_optimized()));
        set!("disableApiTermination", None, on(data.disable_api_termination()));
        set!("creditSpecification", None, data.credit_specification().and_then(|it| it.cpu_credits()));
        set!("detailedMonitoring", None, on(data.monitoring().and_then(|it| it.enabled())));
        set!("enclaveOptions", None, on(data.enclave_options().and_then(|it| it.enabled())));
        set!("marketType", None, data.instance_market_options().and_then(|it| it.market_type()));
        if let Some(cpu) = data.cpu_options() {
            set!("cpuOptions.coreCount", None, cpu.core_count());
            set!("cpuOptions.threadsPerCore", None, cpu.threads_per_core());
            set!("cpuOptions.nestedVirtualization", None, cpu.nested_virtualization());
        }
        if let Some(options) = data.metadata_options() {
            set!("metadataOptions.httpEndpoint", None, options.http_endpoint());
            set!("metadataOptions.httpTokens", None, options.http_tokens());
            set!("metadataOptions.httpPutResponseHopLimit", None, options.http_put_response_hop_limit());
            set!("metadataOptions.httpProtocolIPv6", None, options.http_protocol_ipv6());
            set!("metadataOptions.instanceMetadataTags", None, options.instance_metadata_tags());
        }
        // The partition is chosen for each launch.
        if let Some(placement) = data.placement() {
            set!("placement.tenancy", None, placement.tenancy().filter(|it| it.as_str() != "default"));
            set!("placement.group", None, placement.group_id().or(placement.group_name()));
        }
        if let Some(held) = data.capacity_reservation_specification() {
            let preference = held.capacity_reservation_preference().filter(|it| it.as_str() != "open");
            set!("capacityReservation.preference", None, preference);
            let target = held.capacity_reservation_target();
            set!("capacityReservation.id", None, target.and_then(|it| it.capacity_reservation_id()));
        }
        for disk in data.block_device_mappings() {
            let (name, Some(ebs)) = (disk.device_name(), disk.ebs()) else { continue };
            set!("blockDevice.volumeSize", name, ebs.volume_size());
            set!("blockDevice.volumeType", name, ebs.volume_type());
            set!("blockDevice.iops", name, count(ebs.iops()));
            set!("blockDevice.throughput", name, count(ebs.throughput()));
            set!("blockDevice.encrypted", name, on(ebs.encrypted()));
            set!("blockDevice.kmsKeyID", name, ebs.kms_key_id());
            set!("blockDevice.snapshotID", name, ebs.snapshot_id());
            set!("blockDevice.volumeInitializationRate", name, count(ebs.volume_initialization_rate()));
            set!("blockDevice.deleteOnTermination", name, ebs.delete_on_termination());
        }
        all.set("securityGroups", None, data.security_group_ids().iter().sorted().join(", "));
        for it in data.network_interfaces() {
            let (card, device) = (it.network_card_index().unwrap_or(0), it.device_index().unwrap_or(0));
            let place = format!("card {card}, device {device}");
            let place = Some(place.as_str());
            all.set("networkInterface.type", place, it.interface_type().unwrap_or("interface"));
            all.set("networkInterface.securityGroups", place, it.groups().iter().sorted().join(", "));
            set!("networkInterface.subnet", place, it.subnet_id());
            set!("networkInterface.associatePublicIPAddress", place, it.associate_public_ip_address());
            set!("networkInterface.secondaryAddresses", place, count(it.secondary_private_ip_address_count()));
            set!("networkInterface.ipv4PrefixCount", place, count(it.ipv4_prefix_count()));
            set!("networkInterface.ipv6PrefixCount", place, count(it.ipv6_prefix_count()));
            set!("networkInterface.ipv6AddressCount", place, count(it.ipv6_address_count()));
            set!("networkInterface.primaryIPv6", place, on(it.primary_ipv6()));
            if let Some(tracking) = it.connection_tracking_specification() {
                set!("connectionTracking.tcpEstablishedTimeout", place, tracking.tcp_established_timeout());
                set!("connectionTracking.udpStreamTimeout", place, tracking.udp_stream_timeout());
                set!("connectionTracking.udpTimeout", place, tracking.udp_timeout());
            }
        }
        for specification in data.tag_specifications() {
            let field = format!("tags of {}", specification.resource_type().map_or("", |it| it.as_str()));
            for tag in specification.tags() {
                all.set(&field, tag.key(), tag.value().unwrap_or_default());
            }
        }
        all
    }};
}

pub fn of_request(data: &RequestLaunchTemplateData) -> Meaning {
    meaning_of!(data)
}

pub fn of_response(data: &ResponseLaunchTemplateData) -> Meaning {
    meaning_of!(data)
}
