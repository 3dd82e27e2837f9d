//! The patterns and CEL rules of the class's CRD.

use schemars::Schema;

use super::AmiFamily;
use crate::labels;
use crate::schema::add_rule;

/// 1-59000 Gi, 1-64000 G, 1-58 Ti or 1-64 T.
pub const VOLUME_SIZE: &str = "^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi\
    |([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$";

pub fn subnet_terms(schema: &mut Schema) {
    each_term_has(schema, &["id", "tags"]);
    meant_to_stand_alone(schema, "id", &["tags"]);
}

pub fn security_group_terms(schema: &mut Schema) {
    each_term_has(schema, &["id", "name", "tags"]);
    meant_to_stand_alone(schema, "id", &["name", "tags"]);
    meant_to_stand_alone(schema, "name", &["id", "tags"]);
}

pub fn reservation_terms(schema: &mut Schema) {
    each_term_has(schema, &["id", "tags", "instanceMatchCriteria"]);
    meant_to_stand_alone(schema, "id", &["tags", "ownerID", "instanceMatchCriteria"]);
}

pub fn ami_terms(schema: &mut Schema) {
    each_term_has(schema, &["alias", "id", "name", "tags", "ssmParameter"]);
    for (field, others) in [("id", ["alias", "name", "owner", "tags"]), ("alias", ["id", "name", "owner", "tags"])] {
        let test = format!("self.all(t, !has(t.{field}) || !({}))", has_any(&others));
        add_rule(schema, &test, &format!("{field} cannot be combined with {}", others.join(", ")));
    }
    add_rule(schema, "size(self) == 1 || !self.exists(t, has(t.alias))", "an alias must be the only term");
}

pub fn alias(schema: &mut Schema) {
    let families = AmiFamily::ALIASED.map(|family| family.as_str().to_lowercase());
    let message = format!("alias must be family@version, with one of the families {}", families.join(", "));
    add_rule(schema, &format!("self.matches('^({})@.+$')", families.join("|")), &message);
    add_rule(schema, "!self.startsWith('windows') || self.endsWith('@latest')", "Windows aliases accept only @latest");
}

pub fn family_agrees_with_alias(schema: &mut Schema) {
    add_rule(
        schema,
        "has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",
        "amiFamily must be set when amiSelectorTerms has no alias",
    );
    add_rule(
        schema,
        "!has(self.amiFamily) || self.amiFamily == 'Custom' || \
         self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.startsWith(self.amiFamily.lowerAscii() + '@'))",
        "amiFamily must be Custom or the family of the alias",
    );
}

pub fn selector_tags(schema: &mut Schema) {
    schema.insert("maxProperties".into(), 20.into());
    add_rule(schema, "self.all(key, key != '' && self[key] != '')", "tag keys and values may not be empty");
}

pub fn instance_tags(schema: &mut Schema) {
    add_rule(schema, "!('' in self)", "tag keys may not be empty");
    for key in ["eks:eks-cluster-name", labels::NODE_POOL, "karpenter.sh/nodeclaim", labels::NODE_CLASS] {
        add_rule(schema, &format!("!('{key}' in self)"), &format!("tag {key} is restricted"));
    }
    add_rule(
        schema,
        "self.all(key, !key.startsWith('kubernetes.io/cluster'))",
        "tags that start with kubernetes.io/cluster are restricted",
    );
}

pub fn network_interfaces(schema: &mut Schema) {
    add_rule(
        schema,
        "size(self) == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0 && i.interfaceType == 'interface')",
        "card 0, device 0 must be listed, with interfaceType interface",
    );
    add_rule(
        schema,
        "self.all(i, self.exists_one(j, j.networkCardIndex == i.networkCardIndex && j.deviceIndex == i.deviceIndex))",
        "each pair of networkCardIndex and deviceIndex can be listed only once",
    );
    add_rule(
        schema,
        "self.all(i, i.interfaceType != 'efa-only' || \
         self.exists_one(j, j.networkCardIndex == i.networkCardIndex && j.interfaceType == 'efa-only'))",
        "a network card can have only one efa-only interface",
    );
}

fn each_term_has(schema: &mut Schema, fields: &[&str]) {
    let message = format!("each term needs one of {}", fields.join(", "));
    add_rule(schema, &format!("self.all(t, {})", has_any(fields)), &message);
}

/// Karpenter refuses a list only when every term breaks this rule, so clusters hold mixed terms that must stay valid.
fn meant_to_stand_alone(schema: &mut Schema, field: &str, others: &[&str]) {
    let test = format!("size(self) == 0 || !self.all(t, has(t.{field}) && ({}))", has_any(others));
    add_rule(schema, &test, &format!("{field} cannot be combined with {}", others.join(", ")));
}

fn has_any(fields: &[&str]) -> String {
    fields.iter().map(|field| format!("has(t.{field})")).collect::<Vec<_>>().join(" || ")
}
