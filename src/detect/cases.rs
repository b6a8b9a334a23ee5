//! Sorts stuck calls and kernel signs into cases, one for each fault, and says which have lasted long enough.

use std::collections::BTreeMap;

use super::{Detector, Ghost, Sign, Stuck, Time, Trouble};
use crate::report::{Obstacle, Role};
use crate::runtime::{Api, CallKind, Failure, Id, KUBELET_REPLY_LIMIT, Product, Runtime};
use crate::text;

/// Fewer containers than this may well hang each for its own reason.
const HERD: usize = 5;
/// So many do not, however large the node. A sweep meets them well before the first is called hung.
const LARGE_HERD: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Down,
    /// A daemon that runs but does not answer.
    Daemon,
    ListTooLarge,
    Overload,
    /// The containers of one shim, by the id on its command line.
    Unit(Id),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub subject: Subject,
    pub calls: Vec<Stuck>,
    pub signs: Vec<Sign>,
    pub ghost: Option<(Id, Ghost)>,
    pub since: Time,
    /// It has lasted, or its evidence is decisive.
    pub ripe: bool,
}

impl Case {
    fn is_of_sick_daemon(&self) -> bool {
        self.ripe && matches!(self.subject, Subject::Daemon | Subject::Down)
    }
}

struct Docket(BTreeMap<Subject, Case>);

impl Docket {
    fn file(&mut self, subject: Subject, since: Time, ripe: bool) -> &mut Case {
        let new = || Case { subject: subject.clone(), calls: Vec::new(), signs: Vec::new(), ghost: None, since, ripe };
        let case = self.0.entry(subject.clone()).or_insert_with(new);
        (case.since, case.ripe) = (case.since.min(since), case.ripe || ripe);
        case
    }
}

impl Detector {
    /// The id of the shim that serves a container: its pod's on containerd, its own elsewhere.
    pub(super) fn unit(&self, id: &Id) -> Id {
        let seen = self.scan.as_ref().and_then(|scan| scan.scenes.get(id)?.shim_id.clone());
        let of_pod =
            || self.inventory.get(id)?.sandbox_id.clone().filter(|_| self.product() == Some(Product::Containerd));
        seen.or_else(of_pod).unwrap_or_else(|| id.clone())
    }

    pub(super) fn sharing_shim(&self, unit: &Id) -> Vec<Id> {
        let members = self.inventory.members(unit).filter(|_| self.product() == Some(Product::Containerd));
        members.map(|member| member.id.clone()).chain([unit.clone()]).collect()
    }

    /// False for a failure that says nothing about the container that was asked for.
    pub(super) fn concerns_container(&self, stuck: &Stuck) -> bool {
        stuck.call.id.is_some()
            && match &stuck.trouble {
                Trouble::Failing(Failure::Refused(_)) => stuck.call.kind.is_status(),
                Trouble::Failing(_) => false,
                Trouble::Hanging | Trouble::Silent => true,
            }
    }

    /// The open cases, and what keeps plegwatch from looking, if anything does.
    pub(super) fn cases(&self, runtime: &Runtime, now: Time) -> (Vec<Case>, Option<Obstacle>) {
        let mut docket = Docket(BTreeMap::new());
        let (node_calls, container_calls): (Vec<Stuck>, Vec<Stuck>) =
            self.calls.stuck(now).partition(|stuck| stuck.call.id.is_none());
        for sign in self.signs.iter() {
            let subject = match (&sign.container, sign.role) {
                (Some(id), _) => Subject::Unit(self.unit(id)),
                (None, Role::Daemon) => Subject::Daemon,
                (None, _) => continue,
            };
            docket.file(subject, sign.since, sign.is_ripe(&self.settings)).signs.push(sign.clone());
        }
        let is_kubelet_halted = self.signs.iter().any(|sign| sign.halts(Role::Kubelet));
        let is_excused = |stuck: &Stuck| runtime.dockershim && is_kubelet_halted && stuck.call.kind.api() == Api::Cri;

        let mut obstacle = None;
        let mut hanging = Vec::new();
        for stuck in node_calls.into_iter().filter(|stuck| !is_excused(stuck)) {
            match stuck.trouble.clone() {
                Trouble::Failing(failure) => {
                    obstacle = self.failing(&mut docket, runtime, stuck, &failure).or(obstacle)
                }
                _ => hanging.push(stuck),
            }
        }
        let is_ping = |stuck: &Stuck| stuck.call == stuck.call.kind.api().ping();
        let is_daemon_sick = hanging.iter().any(is_ping)
            || [Subject::Daemon, Subject::Down].iter().any(|node| docket.0.contains_key(node));
        for stuck in container_calls.into_iter().filter(|stuck| self.concerns_container(stuck) && !is_excused(stuck)) {
            match &stuck.call.id {
                Some(id) if !is_daemon_sick => {
                    let case = docket.file(Subject::Unit(self.unit(id)), stuck.since, false);
                    case.ripe |= self.is_hung(&stuck, &case.signs);
                    case.calls.push(stuck);
                }
                // It only queues behind the daemon's own fault.
                _ if docket.0.contains_key(&Subject::Down) => {}
                _ => docket.file(Subject::Daemon, stuck.since, false).calls.push(stuck),
            }
        }
        self.merge_herd(&mut docket);
        for stuck in hanging {
            self.blame(&mut docket, stuck, is_daemon_sick);
        }
        self.file_ghosts(&mut docket, !is_daemon_sick && obstacle.is_none());
        if self.inventory.largest_reply().is_some_and(|bytes| bytes > KUBELET_REPLY_LIMIT) {
            docket.file(Subject::ListTooLarge, now, true);
        }
        if let Some(spell) = self.strain.spell.filter(|_| !docket.0.values().any(Case::is_of_sick_daemon)) {
            docket.file(Subject::Overload, spell.since, self.is_overloaded());
        }
        docket.0.values_mut().for_each(|case| case.calls.sort_by_key(|stuck| stuck.call.kind));
        (docket.0.into_values().collect(), obstacle)
    }

    /// While the daemon cannot be asked, what was proved stands and a mere doubt rests.
    fn file_ghosts(&self, docket: &mut Docket, daemon_answers: bool) {
        for (id, doubt) in &self.ghosts.doubts {
            let subject = Subject::Unit(self.unit(id));
            // A start or a stop that is under way has a shim without a task for a while.
            let is_at_work = |case: &Case| case.calls.iter().any(|stuck| stuck.call.kind.is_status());
            // The listed state must be as fresh as the shim's, or a list that lags would pass for a lost exit.
            let fresh_from = doubt.since + self.settings.hung_after.get() / 2;
            let is_fresh = |call| self.calls.answered(&call).is_some_and(|asked| asked >= fresh_from);
            let statuses = self.statuses(id, false);
            let is_confirmed = statuses.is_empty() || statuses.into_iter().any(is_fresh);
            let was_proved = self.memory.get(&subject).is_some_and(|memory| memory.is_confirmed_after(fresh_from));
            let ripe = is_confirmed && (was_proved || doubt.seen >= doubt.since + self.patience());
            if ripe || (daemon_answers && !docket.0.get(&subject).is_some_and(is_at_work)) {
                docket.file(subject, doubt.since, ripe).ghost = Some((id.clone(), doubt.ghost));
            }
        }
    }

    /// Files a node's call that fails. Returns an obstacle where the failure may be plegwatch's own, or a restart.
    fn failing(&self, docket: &mut Docket, runtime: &Runtime, stuck: Stuck, failure: &Failure) -> Option<Obstacle> {
        let api = stuck.call.kind.api();
        let socket = runtime.socket(api)?;
        let address = text::printable(&socket.address);
        let obstacle = |remedy: &str| Obstacle {
            cause: format!("{} on {address}: {failure}", stuck.call.kind.name()),
            remedy: remedy.to_owned(),
        };
        let is_main = api == runtime.main_api() && stuck.call.kind.is_list();
        let is_needed = match api {
            Api::Native => {
                stuck.call.kind == CallKind::ContainerdPing
                    && (socket.needed || self.calls.answered(&stuck.call).is_some())
            }
            _ => stuck.call.kind.is_list() && (is_main || !runtime.dockershim),
        };
        match failure {
            Failure::TooLarge if api == Api::Cri && stuck.call.kind.is_list() => {
                docket.file(Subject::ListTooLarge, stuck.since, true).calls.push(stuck);
                None
            }
            Failure::Unreachable(_) | Failure::Refused(_) if is_needed && runtime.known => {
                let ripe = stuck.held() >= self.settings.down_after.get();
                let restarting = obstacle("it may be restarting; if it stays away, that becomes a finding");
                docket.file(Subject::Down, stuck.since, ripe).calls.push(stuck);
                (is_main && !ripe).then_some(restarting)
            }
            _ if !is_main => None,
            Failure::Denied => Some(obstacle("run plegwatch as root")),
            Failure::Unsupported => Some(obstacle(
                "name a CRI socket or Docker's own with --endpoint; Docker's containerd has CRI switched off",
            )),
            Failure::Garbled => Some(obstacle("check that this is the runtime's socket")),
            Failure::TooLarge => Some(obstacle("remove dead containers until the list is under 24 MiB")),
            Failure::Unreachable(_) | Failure::Refused(_) => {
                Some(obstacle("start the runtime, or name its socket with --endpoint"))
            }
        }
    }

    /// When a third of the containers hang and the kernel shows nothing about them, it is the daemon that is stuck.
    fn merge_herd(&self, docket: &mut Docket) {
        let is_bare = |case: &Case| {
            matches!(case.subject, Subject::Unit(_))
                && !case.calls.is_empty()
                && !case.signs.iter().any(|sign| sign.is_notable(&self.settings))
        };
        let herd = docket.0.values().filter(|case| is_bare(case)).count();
        if herd >= (self.inventory.live / 3).clamp(HERD, LARGE_HERD) {
            let cases: Vec<Case> = docket.0.extract_if(.., |_, case| is_bare(case)).map(|(_, case)| case).collect();
            let subject = if self.strain.spell.is_some() { Subject::Overload } else { Subject::Daemon };
            for case in cases {
                docket.file(subject.clone(), case.since, case.ripe).calls.extend(case.calls);
            }
        }
    }

    /// Gives a hanging call of the node to the containers whose locks it queues behind, or else to the daemon.
    fn blame(&self, docket: &mut Docket, stuck: Stuck, is_daemon_sick: bool) {
        let holds_it_up = |case: &Case| match stuck.call.kind {
            CallKind::RuntimeStatus => case.signs.iter().any(|sign| sign.role == Role::Cni),
            CallKind::DockerVersion => case.signs.iter().any(|sign| sign.role == Role::Helper),
            kind => {
                kind.is_list()
                    && case.calls.iter().any(|own| own.call.kind.is_status() && own.trouble == Trouble::Hanging)
            }
        };
        let ripe = self.is_hung(&stuck, &[]);
        let mut is_explained = false;
        for case in
            docket.0.values_mut().filter(|case| !is_daemon_sick && case.subject != Subject::Daemon && holds_it_up(case))
        {
            case.calls.push(stuck.clone());
            is_explained = true;
        }
        if !is_explained {
            let is_only_slow = self.strain.spell.is_some() && !ripe && !is_daemon_sick;
            docket
                .file(if is_only_slow { Subject::Overload } else { Subject::Daemon }, stuck.since, ripe)
                .calls
                .push(stuck);
        }
    }
}
