//! What a thread waits for, from its state and the name of the kernel function in which it sleeps.

use super::Freeze;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Stopped,
    Frozen(Freeze),
    /// A write to a full pipe that nobody but the blocked writer could read.
    PipeDeadlock(String),
    /// With the mount, its type and its server, as far as they are known.
    Storage(Store, Option<String>),
    PipeWrite(Option<String>),
    PipeRead(Option<String>),
    FileLock,
    /// Any other uninterruptible wait, by its kernel function.
    Kernel(String),
    /// A wait that is no fault in itself.
    Idle(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    Fuse,
    Network,
    Disk,
}

impl Store {
    pub fn of_filesystem(kind: &str) -> Self {
        const NETWORK: [&str; 6] = ["nfs", "cifs", "smb", "ceph", "9p", "lustre"];
        match kind {
            "fusectl" | "nfsd" => Self::Disk,
            _ if kind.starts_with("fuse") => Self::Fuse,
            _ if NETWORK.iter().any(|name| kind.starts_with(name)) => Self::Network,
            _ => Self::Disk,
        }
    }
}

impl Default for Wait {
    fn default() -> Self {
        Self::Idle("unknown")
    }
}

impl Wait {
    /// Names differ between kernels (`pipe_write`, `anon_pipe_write`), so parts of names are matched.
    pub fn of(state: char, function: &str) -> Self {
        const DISK: [&str; 17] = [
            "io_schedule",
            "folio_wait",
            "wait_on_page",
            "lock_page",
            "wait_on_buffer",
            "jbd2",
            "ext4",
            "xfs",
            "xlog",
            "btrfs",
            "wb_wait",
            "balance_dirty",
            "blk_",
            "submit_bio",
            "rq_qos",
            "sync_inodes",
            "sb_start_write",
        ];
        let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        match state {
            'T' | 't' => Self::Stopped,
            'R' => Self::Idle("running"),
            'Z' | 'X' => Self::Idle("exited"),
            // A FUSE server that waits for work.
            _ if has(&["fuse_dev"]) => Self::Idle("poll"),
            _ if has(&["request_wait_answer", "fuse_"]) => Self::Storage(Store::Fuse, None),
            _ if has(&["nfs", "rpc_", "ceph", "cifs", "smb2", "wait_for_response", "p9_"]) => {
                Self::Storage(Store::Network, None)
            }
            'D' if has(&DISK) => Self::Storage(Store::Disk, None),
            _ if has(&["pipe_write", "pipe_wait_writable"]) => Self::PipeWrite(None),
            // Before 5.6 both directions sleep in `pipe_wait`; the descriptor tells them apart.
            _ if has(&["pipe_read", "pipe_wait"]) => Self::PipeRead(None),
            _ if has(&["locks_", "flock_", "setlk"]) => Self::FileLock,
            'D' => Self::Kernel(crate::text::printable(function)),
            _ if has(&["mem_cgroup_oom"]) => Self::Kernel(crate::text::printable(function)),
            _ if has(&["wait_for_partner", "fifo_open"]) => Self::Idle("fifo open"),
            _ if has(&["futex"]) => Self::Idle("futex"),
            _ if has(&["do_wait", "zap_pid_ns"]) => Self::Idle("child"),
            _ if has(&["unix_", "sk_wait", "tcp_", "wait_woken"]) => Self::Idle("socket"),
            _ if has(&["nanosleep"]) => Self::Idle("sleep"),
            _ if has(&["poll", "select"]) => Self::Idle("poll"),
            _ => Self::default(),
        }
    }

    /// How much the wait says about a hang.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Stopped => 9,
            Self::Frozen(_) => 8,
            Self::PipeDeadlock(_) => 7,
            Self::Storage(..) => 6,
            Self::PipeWrite(_) => 5,
            Self::Kernel(_) => 4,
            Self::FileLock => 3,
            Self::Idle("exited") => 0,
            Self::PipeRead(_) | Self::Idle(_) => 1,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Frozen(_) => "frozen",
            Self::PipeDeadlock(_) | Self::PipeWrite(_) => "pipe write",
            Self::PipeRead(_) => "pipe read",
            Self::Storage(Store::Fuse, _) => "FUSE request",
            Self::Storage(Store::Network, _) => "network filesystem",
            Self::Storage(Store::Disk, _) => "disk",
            Self::FileLock => "file lock",
            Self::Kernel(_) => "kernel",
            Self::Idle(name) => name,
        }
    }

    pub fn object(&self) -> Option<String> {
        match self {
            Self::Frozen(freeze) => Some(format!("cgroup {}", freeze.cgroup)),
            Self::PipeDeadlock(pipe) => Some(format!("{pipe}, which only it could read")),
            Self::Storage(_, object) | Self::PipeWrite(object) | Self::PipeRead(object) => object.clone(),
            Self::Kernel(function) => Some(function.clone()).filter(|function| function.len() > 1),
            Self::Stopped | Self::FileLock | Self::Idle(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_kernels_give_the_same_waits() {
        for (state, function, name) in [
            ('S', "pipe_write", "pipe write"),
            ('S', "anon_pipe_write", "pipe write"),
            ('D', "request_wait_answer", "FUSE request"),
            ('S', "fuse_dev_do_read", "poll"),
            ('D', "rpc_wait_bit_killable", "network filesystem"),
            ('D', "wait_on_page_bit", "disk"),
            ('D', "folio_wait_bit_common", "disk"),
            ('D', "wb_wait_for_completion", "disk"),
            ('D', "synchronize_rcu", "kernel"),
            ('S', "futex_wait_queue_me", "futex"),
            ('S', "futex_do_wait", "futex"),
            ('S', "wait_for_partner", "fifo open"),
            ('S', "0", "unknown"),
        ] {
            assert_eq!(Wait::of(state, function).name(), name, "{function}");
        }
    }
}
