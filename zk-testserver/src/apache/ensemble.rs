//! Three Apache ZooKeeper servers, any of which can be cut off from the others.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use futures::future::{join_all, try_join_all};

use super::port::Port;
use super::relay::{Direction, RelayPort, Relays, Route};
use super::{ApacheBuilder, ApacheServer, poll_until};

const SIZE: usize = 3;

/// Three Apache ZooKeeper servers on loopback. Members are numbered from 0; their server ids count from 1.
///
/// Kill, restart or pause one through [`members`](Self::members).
#[derive(Debug)]
pub struct ApacheEnsemble {
    members: Vec<ApacheServer>,
    relays: Option<Relays>,
    _peer_ports: Vec<PeerPorts>,
}

#[derive(Debug)]
struct PeerPorts {
    quorum: Port,
    election: Port,
}

/// The quorum and election addresses at which each member (first index) reaches each member (second).
type Views = [[(SocketAddr, SocketAddr); SIZE]; SIZE];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Leader,
    Follower,
    /// Running and connected, but without a quorum or an answer.
    Undecided,
    /// Stopped or isolated.
    Absent,
}

impl ApacheEnsemble {
    /// Starts an ensemble with the default settings; [`ApacheBuilder::start_ensemble`] takes others.
    ///
    /// # Errors
    /// If Java or the jars are missing, the JVM ends, or it does not serve within two minutes. The error
    /// says which, and quotes the end of the server's log.
    ///
    /// # Cancel safety
    /// Dropping the future kills the JVMs and removes their folders.
    pub async fn start() -> io::Result<Self> {
        ApacheServer::builder().start_ensemble().await
    }

    pub(super) async fn launch(settings: &ApacheBuilder) -> io::Result<Self> {
        let reserve = |_| Ok(PeerPorts { quorum: Port::reserve()?, election: Port::reserve()? });
        let peer_ports = (0..SIZE).map(reserve).collect::<io::Result<Vec<_>>>()?;
        let client_ports = (0..SIZE).map(|_| Port::reserve()).collect::<io::Result<Vec<_>>>()?;
        let client_addresses: Vec<_> = client_ports.iter().map(|port| port.address).collect();

        let direct =
            std::array::from_fn(|to| (peer_ports[to].quorum.address, peer_ports[to].election.address));
        let mut views = [direct; SIZE];
        let relays =
            if settings.allows_reconfig() { None } else { Some(interpose_relays(&mut views).await?) };

        let mut members = Vec::new();
        for ((port, view), id) in client_ports.into_iter().zip(views).zip(1..) {
            let mut settings = settings.clone();
            for (((quorum, election), client), peer) in view.iter().zip(&client_addresses).zip(1..) {
                let line = format!("{quorum}:{}:participant;{client}", election.port());
                settings = settings.config(format!("server.{peer}"), line);
            }
            members.push(ApacheServer::spawn(settings, port, Some(id)).await?);
        }
        try_join_all(members.iter().map(ApacheServer::wait_until_up)).await?;
        let ensemble = Self { members, relays, _peer_ports: peer_ports };
        ensemble.wait_until_serving().await?;
        Ok(ensemble)
    }

    /// One follower, which owns the rest of the ensemble.
    pub(super) async fn into_follower(mut self) -> io::Result<ApacheServer> {
        let index = self.follower().await?;
        let mut follower = self.members.remove(index);
        follower.peers = Some(Box::new(self));
        Ok(follower)
    }

    /// The three servers.
    pub fn members(&self) -> &[ApacheServer] {
        &self.members
    }

    /// All client addresses, separated by commas.
    pub fn connect_string(&self) -> String {
        self.members.iter().map(ApacheServer::connect_string).collect::<Vec<_>>().join(",")
    }

    /// Waits until a member that is not isolated leads, and returns its index.
    ///
    /// # Errors
    /// If that has not happened within two minutes, or a member's JVM has ended by itself.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn leader(&self) -> io::Result<usize> {
        self.find(Role::Leader).await
    }

    /// Waits until a member that is not isolated follows, and returns its index.
    ///
    /// # Errors
    /// If that has not happened within two minutes, or a member's JVM has ended by itself.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn follower(&self) -> io::Result<usize> {
        self.find(Role::Follower).await
    }

    /// Waits until one member leads and every other follows, the stopped and isolated ones aside.
    ///
    /// # Errors
    /// If that has not happened within two minutes, or a member's JVM has ended by itself.
    ///
    /// # Cancel safety
    /// It only asks; dropping it changes nothing.
    pub async fn wait_until_serving(&self) -> io::Result<()> {
        poll_until("every member of the ensemble to serve", || async {
            let roles = self.roles().await?;
            let leaders = roles.iter().filter(|role| **role == Role::Leader).count();
            Ok((leaders == 1 && !roles.contains(&Role::Undecided)).then_some(()))
        })
        .await
    }

    /// Stalls all traffic between a member and its peers, until [`heal`](Self::heal). Clients still reach it,
    /// and it answers their pings and reads until it misses its peers, after `syncLimit` ticks.
    ///
    /// # Errors
    /// If there is no such member, or the ensemble allows `reconfig`.
    pub fn isolate(&self, member: usize) -> io::Result<()> {
        self.relays_of(&[member])?.held.send_modify(|held| held.extend(directions_of(member)));
        Ok(())
    }

    /// Stalls what one member sends to another, until [`release`](Self::release) or [`heal`](Self::heal).
    ///
    /// # Errors
    /// If there is no such member, or the ensemble allows `reconfig`.
    pub fn hold(&self, from: usize, to: usize) -> io::Result<()> {
        self.relays_of(&[from, to])?.held.send_if_modified(|held| held.insert([from, to]));
        Ok(())
    }

    /// Lets what one member sends reach another again, beginning with what was held.
    ///
    /// # Errors
    /// If there is no such member, or the ensemble allows `reconfig`.
    pub fn release(&self, from: usize, to: usize) -> io::Result<()> {
        self.relays_of(&[from, to])?.held.send_if_modified(|held| held.remove(&[from, to]));
        Ok(())
    }

    /// Lets all members reach each other again.
    pub fn heal(&self) {
        if let Some(relays) = &self.relays {
            relays.held.send_modify(BTreeSet::clear);
        }
    }

    fn relays_of(&self, members: &[usize]) -> io::Result<&Relays> {
        let refusal = match (members.iter().find(|member| **member >= SIZE), &self.relays) {
            (Some(member), _) => format!("there is no member {member}: they are numbered 0 to {}", SIZE - 1),
            (None, None) => {
                "members of an ensemble that allows reconfig talk directly, and cannot be isolated".into()
            }
            (None, Some(relays)) => return Ok(relays),
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, refusal))
    }

    async fn find(&self, wanted: Role) -> io::Result<usize> {
        poll_until("the ensemble to elect a leader", || async {
            Ok(self.roles().await?.iter().position(|role| *role == wanted))
        })
        .await
    }

    async fn roles(&self) -> io::Result<Vec<Role>> {
        let roles = self.members.iter().enumerate().map(|(index, member)| async move {
            let is_isolated = self.relays.as_ref().is_some_and(|relays| {
                directions_of(index).all(|direction| relays.held.borrow().contains(&direction))
            });
            if is_isolated || member.pid().is_none() {
                return Ok(Role::Absent);
            }
            let status = member.probe("srvr").await?;
            Ok(match status.lines().find_map(|line| line.strip_prefix("Mode: ")) {
                Some("leader") => Role::Leader,
                Some("follower") => Role::Follower,
                _ => Role::Undecided,
            })
        });
        join_all(roles).await.into_iter().collect()
    }
}

/// To each of the member's peers, and back.
fn directions_of(member: usize) -> impl Iterator<Item = Direction> {
    (0..SIZE).filter(move |peer| *peer != member).flat_map(move |peer| [[member, peer], [peer, member]])
}

/// Gives each ordered pair of members relays of its own, and points the views at them.
async fn interpose_relays(views: &mut Views) -> io::Result<Relays> {
    let relays = Relays::start().await?;
    let mut elections = Vec::new();
    for (from, view) in views.iter_mut().enumerate() {
        for (to, addresses) in view.iter_mut().enumerate().filter(|(to, _)| *to != from) {
            let quorum = RelayPort::open()?;
            let election = RelayPort::open()?;
            let real = std::mem::replace(addresses, (quorum.address, election.address));
            relays.serve(quorum, Route { ends: [from, to], target: real.0, callback_address: None })?;
            elections.push((election, from, to, real.1));
        }
    }
    for (port, from, to, target) in elections {
        relays.serve(port, Route { ends: [from, to], target, callback_address: Some(views[to][from].1) })?;
    }
    Ok(relays)
}
