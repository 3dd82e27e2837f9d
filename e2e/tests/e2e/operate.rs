//! What an operator installs beside the binary: the charts, the alerts and the dashboard.

mod alerts;
mod chart;
mod helm;
mod monitoring;
mod prometheus;
mod rights;
mod swap;
