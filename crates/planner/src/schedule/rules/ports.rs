//! Host ports. Between pods a port is a count, capped at one. It also rules out the types whose daemons take it.

use std::sync::Arc;

use joiner_api::labels;

use super::counters::{Definition, Members, TopologyIndex};
use crate::model::{HostPort, PodClass};

impl TopologyIndex {
    /// Every listener counts toward the port as a whole, but needs only its own address to itself.
    pub(crate) fn claim_ports(&mut self, class: &PodClass) {
        for port in &class.host_ports {
            let mut define = |port| {
                self.define(Definition { key: labels::HOSTNAME.into(), members: Members::Listening(port), scope: None })
            };
            let (whole, own) = (define(HostPort { address: None, ..port.clone() }), define(port.clone()));
            let host = &mut self.membership.entry(class.id).or_default().host;
            host.mark(whole);
            host.mark(own);
            host.cap(own, 1);
        }
    }
}

pub(crate) fn is_port_taken(port: &HostPort, daemons: &[Arc<PodClass>]) -> bool {
    daemons.iter().flat_map(|daemon| &daemon.host_ports).any(|own| own.clashes_with(port))
}
