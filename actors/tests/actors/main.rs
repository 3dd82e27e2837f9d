mod disruption;
mod faults;
mod leases;
mod provisioning;
mod rig;
mod sim;
mod stage;
mod view;
