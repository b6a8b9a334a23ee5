//! The simulated node's main process: it serves the sockets and carries out orders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;

use super::actors::{self, Part};
use super::world::{self, Container, World};
use super::{Flavour, Order, Truth, docker, grpc};

pub const CONTAINERD_SOCKET: &str = "containerd.sock";

pub fn main_socket(flavour: Flavour) -> &'static str {
    match flavour {
        Flavour::Docker => "docker.sock",
        Flavour::AlphaCri => "runtime.sock",
        Flavour::Containerd | Flavour::NewContainerd => CONTAINERD_SOCKET,
    }
}

pub fn run(flavour: Flavour, pods: usize, directory: &Path) -> anyhow::Result<()> {
    rustix::thread::set_name(match flavour {
        Flavour::Docker => c"dockerd",
        Flavour::AlphaCri => c"other",
        Flavour::Containerd | Flavour::NewContainerd => c"containerd",
    })?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let world = Arc::new(World::new(flavour, pods));
        let grpc_socket = if flavour == Flavour::Docker { CONTAINERD_SOCKET } else { main_socket(flavour) };
        serve(&directory.join(grpc_socket), Router::new().fallback(grpc::serve), &world)?;
        if flavour == Flavour::Docker {
            serve(&directory.join(main_socket(flavour)), docker::routes(), &world)?;
        }
        let mut daemon = Daemon { world, pods, directory: directory.to_owned(), shims: HashMap::new() };
        let mut orders = BufReader::new(tokio::io::stdin()).lines();
        while let Some(order) = orders.next_line().await? {
            println!("{}", serde_json::to_string(&daemon.obey(serde_json::from_str(&order)?)?)?);
        }
        Ok(())
    })
}

fn serve(path: &Path, routes: Router<Arc<World>>, world: &Arc<World>) -> anyhow::Result<()> {
    let _ = std::fs::remove_file(path);
    let (listener, world) = (UnixListener::bind(path)?, world.clone());
    let service = TowerToHyperService::new(routes.with_state(world.clone()));
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (service, garbage) = (service.clone(), world.state.borrow().garbage.clone());
            tokio::spawn(async move {
                match garbage {
                    Some(garbage) => {
                        drop((stream.read(&mut [0; 4096]).await, stream.write_all(garbage.as_bytes()).await))
                    }
                    None => drop(
                        auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await,
                    ),
                }
            });
        }
    });
    Ok(())
}

struct Daemon {
    world: Arc<World>,
    pods: usize,
    directory: PathBuf,
    shims: HashMap<usize, Child>,
}

impl Daemon {
    fn obey(&mut self, order: Order) -> anyhow::Result<Truth> {
        let is_docker = self.world.flavour == Flavour::Docker;
        let mut truth = match order {
            Order::StartHang(pod) => {
                self.world.state.send_modify(|state| drop(state.containers.remove(&world::id(pod, false))));
                self.fault(pod, true, Some("start"), |it| {
                    (it.starting, it.silent, it.locked) = (true, true, is_docker)
                })?
            }
            Order::ShimStop(pod) | Order::Lock(pod) => {
                let truth = self
                    .fault(pod, false, None, |it| (it.silent, it.locked) = (true, matches!(order, Order::Lock(_))))?;
                rustix::process::kill_process(Pid::from_child(&self.shims[&pod]), Signal::STOP)?;
                truth
            }
            Order::RuncHang(pod) => {
                self.fault(pod, false, Some("update"), |it| (it.silent, it.locked) = (true, true))?
            }
            Order::ShimDeadlock(pod) => self.fault(pod, false, None, |it| (it.silent, it.locked) = (true, true))?,
            Order::StatusError(pod) => self.fault(pod, false, None, |it| it.failing = true)?,
            // Above the kernel's highest pid.
            Order::LostExit(pod) => self.fault(pod, false, None, |it| it.pid = Some(1 << 23))?,
            Order::Orphan(pod) => {
                self.fault(pod, false, None, |it| (it.exited, it.pid) = (true, None))?;
                self.fault(pod, !is_docker, None, |it| (it.exited, it.pid) = (true, None))?
            }
            Order::Release(pod) => {
                self.fault(pod, true, None, |_| {})?;
                self.fault(pod, false, None, |_| {})?
            }
            Order::StartShims => {
                (0..self.pods).try_fold(Truth::default(), |_, pod| self.fault(pod, false, None, |_| {}))?
            }
            Order::Delay(millis) => self.set(|state| state.delay = Duration::from_millis(millis)),
            Order::Pad(bytes) => self.set(|state| state.padding = bytes),
            Order::Garble(garbage) => self.set(|state| state.garbage = garbage),
            Order::Count => Truth::default(),
        };
        [truth.parked, truth.silent_probes, truth.calls] =
            [&self.world.parked, &self.world.silent_probes, &self.world.calls]
                .map(|count| count.load(Ordering::Relaxed));
        Ok(truth)
    }

    fn set(&self, change: impl FnOnce(&mut world::State)) -> Truth {
        self.world.state.send_modify(change);
        Truth::default()
    }

    /// Gives the container a fresh shim, perhaps with a hanging runc, and a state of its own.
    fn fault(
        &mut self,
        pod: usize,
        sandbox: bool,
        verb: Option<&str>,
        change: impl FnOnce(&mut Container),
    ) -> anyhow::Result<Truth> {
        let mut container = Container::new(pod, sandbox);
        change(&mut container);
        let is_docker = self.world.flavour == Flavour::Docker;
        let (namespace, shim_id) = if is_docker { ("moby", &container.id) } else { ("k8s.io", &container.sandbox_id) };

        // A shim works in its bundle, which names the pod.
        let bundle = self.directory.join(shim_id);
        let annotations = serde_json::json!({
            "io.kubernetes.cri.container-type": "sandbox",
            "io.kubernetes.cri.sandbox-namespace": "shop",
            "io.kubernetes.cri.sandbox-name": container.pod,
        });
        std::fs::create_dir_all(&bundle)?;
        std::fs::write(
            bundle.join("config.json"),
            serde_json::json!({"annotations": annotations, "env": [super::SECRET]}).to_string(),
        )?;
        std::env::set_current_dir(bundle)?;

        if let Some(mut old) = self.shims.remove(&pod) {
            old.kill()?;
            old.wait()?;
        }
        let address = self.directory.join(CONTAINERD_SOCKET);
        let arguments = ["-namespace", namespace, "-id", shim_id, "-address", &address.to_string_lossy()];
        let part = Part::Shim(verb.map(|verb| (verb.to_owned(), container.id.clone())));
        let (shim, pid) = actors::spawn(&part, "containerd-shim-runc-v2", &arguments)?;
        self.shims.insert(pod, shim);
        let truth = Truth { pod: container.pod.clone(), container: container.id.clone(), pid, ..Truth::default() };
        self.set(|state| drop(state.containers.insert(container.id.clone(), container)));
        Ok(truth)
    }
}
