//! Opens a runtime's socket just far enough to learn who listens on it.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::kubelet::is_of_node;
use super::proc::Proc;
use super::table::Table;
use crate::runtime::{Failure, Socket};

pub struct Opener<'a> {
    pub proc: &'a Proc,
    pub table: &'a Table,
    /// Where an address is looked up, in order.
    pub roots: Vec<PathBuf>,
}

impl Opener<'_> {
    pub fn exists(&self, address: &str) -> bool {
        self.find(address).is_some()
    }

    /// A path that may not be entered counts as there: the remedy is permission, not another socket.
    fn find(&self, address: &str) -> Option<PathBuf> {
        let is_there = |path: &PathBuf| {
            self.proc.metadata(path).map_or_else(|error| error.kind() == io::ErrorKind::PermissionDenied, |_| true)
        };
        self.roots.iter().map(|root| self.proc.resolve(root, address)).find(is_there)
    }

    pub fn open(&self, endpoint: &str) -> Socket {
        let address = endpoint.trim_start_matches("unix://").to_owned();
        let path = self.find(&address).unwrap_or_else(|| self.proc.resolve(&self.proc.host_root(), &address));
        let mut socket = Socket { inode: inode(self.proc, &path), address, path, ..Socket::default() };
        let name = socket.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let program = match name.as_str() {
            "docker" => "dockerd",
            other => other,
        };
        let by_name = || self.table.named(|name| name == program).into_iter().find(|pid| is_of_node(self.proc, *pid));
        // Connecting to a socket that systemd holds would start a daemon that an operator has stopped.
        let activation = self.proc.host_root().join(format!("run/systemd/units/invocation:{name}.socket"));
        let is_standard = socket.path.parent().is_some_and(|directory| directory.ends_with("run"));
        if is_standard && activation.is_symlink() && by_name().is_none() {
            socket.failure = Some(Failure::Unreachable(format!("{program} is not running")));
            return socket;
        }
        match connect(&socket.path) {
            Ok(stream) => {
                let bound = stream.peer_addr().ok();
                socket.bound = bound.and_then(|bound| Some(bound.as_pathname()?.to_str()?.to_owned()));
                // The peer of a socket that systemd holds is systemd.
                socket.daemon = peer(stream).and_then(|pid| if pid == 1 { by_name() } else { Some(pid) });
            }
            // A full backlog: the daemon is there, and hung.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket.daemon = by_name(),
            Err(error) => socket.failure = Some(Failure::of_transport(&error)),
        }
        socket
    }

    /// Whether a socket of no known name or program answers as Docker does.
    pub fn speaks_http(&self, socket: &Socket) -> bool {
        let ask = || -> io::Result<bool> {
            let mut stream = connect(&socket.path)?;
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(Duration::from_millis(300)))?;
            stream.write_all(b"GET /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")?;
            let mut head = [0; 1024];
            let length = stream.read(&mut head)?;
            Ok(String::from_utf8_lossy(&head[..length]).to_lowercase().contains("\napi-version:"))
        };
        ask().unwrap_or(false)
    }
}

pub fn inode(proc: &Proc, path: &Path) -> u64 {
    proc.metadata(path).map_or(0, |metadata| metadata.ino())
}

/// A blocking connect would wait for a daemon that has stopped accepting.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}

/// Through tokio, because rustix cannot represent the pid 0 that the kernel gives for a peer out of sight.
fn peer(stream: UnixStream) -> Option<i32> {
    let reactor = tokio::runtime::Builder::new_current_thread().enable_io().build().ok()?;
    let _entered = reactor.enter();
    tokio::net::UnixStream::from_std(stream).ok()?.peer_cred().ok()?.pid().filter(|pid| *pid > 0)
}
