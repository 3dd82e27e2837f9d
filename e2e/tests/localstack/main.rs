//! Joiner on the real AWS SDK, against LocalStack.
//!
//! By default each test starts a control plane, LocalStack and the built binary. The scripts in `e2e/install` run the
//! same tests on a cluster where the chart is installed.

mod account;
mod kubelet;
mod nodes;
mod stage;
mod team;
