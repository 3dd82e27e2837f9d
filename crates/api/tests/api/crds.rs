use std::fs;
use std::path::Path;

use joiner_api::crd;

#[test]
fn generated_files_are_current() {
    for (folder, definitions) in [("crd", crd::all().to_vec()), ("crd-optional", vec![crd::provisioning_request()])] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config").join(folder);
        for definition in &definitions {
            let path = folder.join(format!("{}_{}.yaml", definition.spec.group, definition.spec.names.plural));
            let yaml = serde_saphyr::to_string(definition).unwrap();
            let wanted = format!(
                "# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api\n{yaml}"
            );
            if std::env::var_os("UPDATE_CRDS").is_some() {
                fs::write(&path, &wanted).unwrap();
            }
            let found = fs::read_to_string(&path).unwrap_or_default();
            assert!(found == wanted, "{} is stale: run this test with UPDATE_CRDS=1", path.display());
            assert_eq!(definition, &crate::yaml(&found), "the YAML reads back as something else");
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), definitions.len(), "{folder:?} holds a stray file");
    }
}
