mod faults;
mod leases;
mod rig;
mod sim;
mod view;
