//! Versions as vendors spell them, and the hangs that are known for them.

mod catalogue;
mod extract;
mod limits;
mod order;
mod rule;

pub use catalogue::Catalogue;
pub use extract::extract;
pub use order::Version;

/// The keys of a report's versions, from the bottom of the runtime's stack to its surroundings.
pub const COMPONENTS: [&str; 7] = ["runc", "crun", "containerd", "docker", "cri-o", "kubelet", "kernel"];
