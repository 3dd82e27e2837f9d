use joiner_api::ec2_node_class::AmiFamily;
use joiner_api::{EC2NodeClass, Labels};

use crate::{class, yaml};

#[test]
fn stated_family_beats_the_alias() {
    assert_eq!(class("").alias(), Some((AmiFamily::AL2023, "latest")));
    assert_eq!(class("").effective_family(), AmiFamily::AL2023);
    assert_eq!(class("amiFamily: Custom").effective_family(), AmiFamily::Custom);
}

#[test]
fn type_gets_the_first_image_whose_requirements_it_meets() {
    let mut class = EC2NodeClass::new("default", class(""));
    class.status = Some(yaml(
        "amis:
        - {id: plain, requirements: [{key: arch, operator: In, values: [amd64]}, {key: gpus, operator: DoesNotExist}]}
        - {id: any, requirements: [{key: arch, operator: In, values: [amd64]}]}",
    ));
    let image = |labels| class.image_for(&yaml::<Labels>(labels)).map(|ami| ami.id.as_str());
    assert_eq!(
        ["{arch: amd64}", "{arch: amd64, gpus: '1'}", "{arch: arm64}"].map(image),
        [Some("plain"), Some("any"), None]
    );
}
