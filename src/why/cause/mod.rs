//! Each file explains one kind of trouble, if the facts show it.

mod conditions;
pub mod everyday;
pub mod kubelet;
pub mod readiness;
pub mod runtime;
pub mod sandbox;
pub mod volume;

const RESTART_WILL_NOT_HELP: &str = "Restarting the container runtime will not help.";
