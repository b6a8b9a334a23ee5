//! The real binary on a real node. `tests/node/run` boots the node and runs these, one at a time.

mod faults;
mod fleet;
mod fleet_dashboard;
mod fleet_dumps;
mod healthy;
mod install;
mod lab;
mod repair;
mod repair_disruptive;
mod repair_restraint;
mod repair_rig;
mod reports;
mod ship;
mod ship_chart;
mod survival;
mod verdict;
mod why;
