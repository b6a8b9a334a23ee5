//! The real binary against files and the simulated node.

mod advisories;
mod agent;
mod check;
mod config;
mod fleet;
mod incidents;
mod incidents_agent;
mod incidents_recorder;
mod repair;
mod rig;
mod ship;
mod why;
