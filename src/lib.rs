//! Names the hung container that stalls kubelet's PLEG. docs/code.md is the map of these modules.

pub mod agent;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod detect;
pub mod diagnose;
pub mod document;
pub mod fleet;
pub mod host;
pub mod incidents;
pub mod repair;
pub mod report;
pub mod runtime;
pub mod sim;
pub mod store;
pub mod text;
pub mod versions;
pub mod why;
