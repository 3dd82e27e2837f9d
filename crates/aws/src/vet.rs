//! What can be told of a class without asking AWS.

use joiner_api::EC2NodeClass;

use crate::validation::check_tags;

/// Fails with the reason why the class could not be ready in any account.
pub fn vet(class: &EC2NodeClass) -> Result<(), String> {
    check_tags(class).map_err(|error| error.to_string())
}
