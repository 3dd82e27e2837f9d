//! What can be told of a class without asking AWS.

use std::sync::Arc;

use joiner_api::EC2NodeClass;

use crate::cluster::Address;
use crate::user_data::{self, Node};
use crate::validation::{check_tags, trial_request};

/// Fails with the reason why the class could not be ready in any account.
pub fn vet(class: &EC2NodeClass) -> Result<(), String> {
    check_tags(class).map_err(|error| error.to_string())?;
    let nowhere = Address { name: String::new(), endpoint: String::new(), certificate_authority: None, dns: None };
    let request = trial_request(Arc::new(class.clone()));
    let node = Node::new(&nowhere, None, &request, &Default::default(), None);
    user_data::render(&node).map(drop).map_err(|error| error.to_string())
}
