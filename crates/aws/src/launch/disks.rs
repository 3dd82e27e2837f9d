//! A template's block devices: the class's own, or else its family's.

use aws_sdk_ec2::types::{LaunchTemplateBlockDeviceMappingRequest, LaunchTemplateEbsBlockDeviceRequest, VolumeType};
use joiner_api::ec2_node_class::{EC2NodeClassSpec, Ebs};
use joiner_api::quantity;

/// `None` leaves them to the image.
pub fn of(spec: &EC2NodeClassSpec) -> Option<Vec<LaunchTemplateBlockDeviceMappingRequest>> {
    let mapping =
        |name, ebs| LaunchTemplateBlockDeviceMappingRequest::builder().set_device_name(name).set_ebs(ebs).build();
    if !spec.block_device_mappings.is_empty() {
        let own = spec.block_device_mappings.iter();
        return Some(own.map(|own| mapping(own.device_name.clone(), own.ebs.as_ref().map(volume))).collect());
    }
    let defaults = Some(spec.effective_family().default_disks()).filter(|disks| !disks.is_empty())?;
    let gp3 = LaunchTemplateEbsBlockDeviceRequest::builder().volume_type(VolumeType::Gp3).encrypted(true);
    Some(
        defaults
            .iter()
            .map(|&(name, gib)| mapping(Some(name.into()), Some(gp3.clone().volume_size(gib).build())))
            .collect(),
    )
}

fn volume(ebs: &Ebs) -> LaunchTemplateEbsBlockDeviceRequest {
    let stated = |number: Option<i64>| number.filter(|&number| number != 0).map(|it| it.try_into().unwrap_or(i32::MAX));
    let bytes = ebs.volume_size.as_deref().and_then(|size| quantity::parse_whole(size).ok());
    LaunchTemplateEbsBlockDeviceRequest::builder()
        .set_volume_size(bytes.and_then(|bytes| bytes.unsigned_abs().div_ceil(1 << 30).try_into().ok()))
        .set_volume_type(ebs.volume_type.as_deref().map(VolumeType::from))
        .set_iops(stated(ebs.iops))
        .set_throughput(stated(ebs.throughput))
        .set_encrypted(ebs.encrypted)
        .set_kms_key_id(ebs.kms_key_id.clone())
        .set_snapshot_id(ebs.snapshot_id.clone())
        .set_volume_initialization_rate(ebs.volume_initialization_rate)
        .set_delete_on_termination(ebs.delete_on_termination)
        .build()
}
