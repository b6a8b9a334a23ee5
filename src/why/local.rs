//! What only the node itself can tell.

use std::io::read_to_string;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use procfs::net::TcpState;
use procfs::process::Process;

use super::facts::{Listener, Local};
use crate::agent;
use crate::config::Config;

/// The agent answers from memory.
const ASK_TIMEOUT: Duration = Duration::from_millis(700);
/// Long enough to confirm decisive evidence, and with the above short enough for an answer within five seconds.
const PASS_TIMEOUT: Duration = Duration::from_secs(4);

/// The report on `node`, if this is that node.
pub async fn report(config: &Config, node: &str) -> Option<Local> {
    // An agent in a pod is told the node's name, which need not be the host's.
    match agent::ask(config, ASK_TIMEOUT).await {
        Ok(report) if report.node.name == node => Some(Local { report, from_agent: true }),
        _ if config.node_name() == node => {
            agent::check(config, PASS_TIMEOUT).await.ok().map(|report| Local { report, from_agent: false })
        }
        _ => None,
    }
}

/// Reads the network of process 1, which is the node's even from a pod, as long as the runtime is visible from here.
pub async fn listener(port: u16) -> Option<Listener> {
    // Listing sockets walks the kernel's whole table, which takes a while on a busy node.
    let read = tokio::task::spawn_blocking(move || {
        let init = Process::new(1).ok()?;
        let text = |path| read_to_string(init.open_relative(path).ok()?).ok();
        // A kernel without IPv6 lacks its files.
        let sockets = init.tcp().ok()?.into_iter().chain(init.tcp6().unwrap_or_default());
        let listening = sockets.filter(|it| it.state == TcpState::Listen && it.local_address.port() == port);
        Some(Listener {
            addresses: addresses(&text("net/fib_trie")?, &text("net/if_inet6").unwrap_or_default()),
            bound: listening.map(|socket| socket.local_address.ip().to_canonical()).collect(),
        })
    });
    read.await.ok()?
}

/// In `fib_trie` an address of this host is a leaf whose next line says `host LOCAL`.
fn addresses(fib_trie: &str, if_inet6: &str) -> Vec<IpAddr> {
    let pairs = fib_trie.lines().zip(fib_trie.lines().skip(1));
    let own = pairs.filter(|(_, route)| route.trim() == "/32 host LOCAL");
    let v4 = own.filter_map(|(leaf, _)| leaf.split_whitespace().last()?.parse().ok());
    let v6 = if_inet6.lines().filter_map(|line| u128::from_str_radix(line.split_whitespace().next()?, 16).ok());
    v4.chain(v6.map(|bits| Ipv6Addr::from(bits).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_own_addresses_count() {
        let trie = "Main:\n  +-- 10.0.0.0/24 2 0 2\n     |-- 10.0.0.0\n        /24 link UNICAST\n     |-- 10.0.0.7\n        \
                    /32 host LOCAL\n     |-- 10.0.0.255\n        /32 link BROADCAST\n";
        let found = addresses(trie, "fd000000000000000000000000000007 02 40 00 80 eth0\n");
        assert_eq!(found, ["10.0.0.7".parse::<IpAddr>().unwrap(), "fd00::7".parse().unwrap()]);
    }
}
