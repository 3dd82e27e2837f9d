//! A template's network interfaces.

use aws_sdk_ec2::types::builders::LaunchTemplateInstanceNetworkInterfaceSpecificationRequestBuilder as Builder;
use aws_sdk_ec2::types::{
    ConnectionTrackingSpecificationRequest, InstanceNetworkInterfaceSpecification,
    LaunchTemplateInstanceNetworkInterfaceSpecificationRequest as Interface,
};
use joiner_api::ec2_node_class::EC2NodeClassSpec;

/// The class's own list, or else one EFA for each of `efa_interfaces` cards, or else one plain interface.
pub fn of(spec: &EC2NodeClassSpec, groups: &[String], efa_interfaces: i64, ipv6: bool) -> Vec<Interface> {
    let plain = Interface::builder().set_groups(Some(groups.into()));
    let on_card = |card, device, kind: &str| {
        let interface = plain.clone().network_card_index(card).device_index(device).interface_type(kind);
        // An interface without ENA has no addresses.
        if kind == "efa-only" { interface.build() } else { addressed(interface, spec, ipv6) }
    };
    match (spec.network_interfaces.as_slice(), i32::try_from(efa_interfaces).unwrap_or(0)) {
        ([], ..=0) => vec![addressed(plain.clone().device_index(0), spec, ipv6)],
        ([], cards) => (0..cards).map(|card| on_card(card, card.min(1), "efa")).collect(),
        (own, _) => own.iter().map(|it| on_card(it.network_card_index, it.device_index, &it.interface_type)).collect(),
    }
}

/// The same interface as RunInstances takes it. A fleet adds the subnet itself.
pub fn in_subnet(interface: &Interface, subnet: &str) -> InstanceNetworkInterfaceSpecification {
    let own = interface.clone();
    InstanceNetworkInterfaceSpecification::builder()
        .subnet_id(subnet)
        .set_groups(own.groups)
        .set_network_card_index(own.network_card_index)
        .set_device_index(own.device_index)
        .set_interface_type(own.interface_type)
        .set_associate_public_ip_address(own.associate_public_ip_address)
        .set_connection_tracking_specification(own.connection_tracking_specification)
        .set_ipv4_prefix_count(own.ipv4_prefix_count)
        .set_ipv6_prefix_count(own.ipv6_prefix_count)
        .set_ipv6_address_count(own.ipv6_address_count)
        .set_primary_ipv6(own.primary_ipv6)
        .build()
}

fn addressed(interface: Builder, spec: &EC2NodeClassSpec, ipv6: bool) -> Interface {
    let tracking = spec.connection_tracking.as_ref().map(|timeouts| {
        ConnectionTrackingSpecificationRequest::builder()
            .set_tcp_established_timeout(timeouts.tcp_established_timeout)
            .set_udp_stream_timeout(timeouts.udp_stream_timeout)
            .set_udp_timeout(timeouts.udp_timeout)
            .build()
    });
    let interface = interface
        .set_associate_public_ip_address(spec.associate_public_ip_address)
        .set_connection_tracking_specification(tracking);
    if ipv6 {
        interface.set_ipv6_prefix_count(spec.ip_prefix_count).primary_ipv6(true).ipv6_address_count(1).build()
    } else {
        interface.set_ipv4_prefix_count(spec.ip_prefix_count).build()
    }
}
