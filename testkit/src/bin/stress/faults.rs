//! What the chaos run does to a cluster.

use std::time::Duration;

use rowcall_testkit::{Proxy, Signal};

use crate::cluster::{CONTROLLERS, Cluster, MEMBERS};

/// In the order in which they are healed: a process is not started while its database is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CrashDatabase,
    CrashBroker,
    CutConnections,
    DelayConnections,
    LoseCommitReplies,
    PartitionLeader,
    PartitionServer,
    FreezeLeader,
    FreezeServer,
    KillLeader,
    KillServer,
}

use Fault::*;

impl Fault {
    /// The faults that this cluster can suffer.
    pub fn possible(cluster: &Cluster) -> Vec<Self> {
        let mut faults = vec![FreezeLeader, FreezeServer, KillLeader, KillServer];
        if cluster.site.server.is_some() {
            faults.extend([CrashDatabase, CutConnections, DelayConnections, LoseCommitReplies]);
        }
        faults.extend(cluster.site.broker().map(|_| CrashBroker));
        if cluster.members[0].host.is_some() {
            faults.extend([PartitionLeader, PartitionServer]);
        }
        faults
    }

    /// The member that the fault is to hit, unless it hits them all.
    pub fn victim(self, cluster: &Cluster, random: &mut fastrand::Rng) -> Option<usize> {
        match self {
            PartitionLeader | FreezeLeader | KillLeader => Some(cluster.leader()),
            PartitionServer | FreezeServer | KillServer => Some(random.usize(CONTROLLERS..MEMBERS)),
            CrashDatabase | CrashBroker | CutConnections | DelayConnections | LoseCommitReplies => {
                None
            }
        }
    }

    pub fn duration(self, lease: Duration) -> Duration {
        match self {
            PartitionLeader | PartitionServer | FreezeLeader | FreezeServer | CrashBroker => {
                lease * 2
            }
            DelayConnections | LoseCommitReplies | KillLeader | KillServer => lease / 2,
            CrashDatabase | CutConnections => Duration::ZERO,
        }
    }

    pub fn inflict(self, cluster: &Cluster, victim: Option<usize>) {
        let Cluster { site, members, .. } = cluster;
        let victim = victim.map(|index| &members[index]);
        match self {
            CrashDatabase => site.server.iter().for_each(|server| server.crash()),
            CrashBroker => site.activemq.iter().for_each(|(server, _)| server.crash()),
            CutConnections => proxies(cluster).for_each(Proxy::cut),
            DelayConnections => proxies(cluster).for_each(|it| it.delay(Duration::from_millis(50))),
            LoseCommitReplies => proxies(cluster).for_each(|it| it.lose_commit_replies(7)),
            PartitionLeader | PartitionServer => {
                victim
                    .iter()
                    .flat_map(|it| &it.host)
                    .for_each(|it| it.set_wire(&site.project, "down"));
            }
            FreezeLeader | FreezeServer => {
                victim.iter().for_each(|it| it.process.signal(Signal::SIGSTOP));
            }
            KillLeader | KillServer => victim.iter().for_each(|it| it.process.kill()),
        }
    }

    pub fn heal(self, cluster: &mut Cluster, victim: Option<usize>) {
        let site = cluster.site;
        match (self, victim) {
            (CrashDatabase, _) => site.server.iter().for_each(|server| server.restart()),
            (CrashBroker, _) => site.activemq.iter().for_each(|(server, _)| server.restart()),
            (PartitionLeader | PartitionServer, Some(index)) => {
                cluster.members[index].host.iter().for_each(|it| it.set_wire(&site.project, "up"));
            }
            (FreezeLeader | FreezeServer, Some(index)) => {
                cluster.members[index].process.signal(Signal::SIGCONT);
            }
            (KillLeader | KillServer, Some(index)) => cluster.replace(index),
            _ => proxies(cluster).for_each(Proxy::heal),
        }
    }
}

fn proxies<'c>(cluster: &'c Cluster) -> impl Iterator<Item = &'c Proxy> {
    cluster.members.iter().flat_map(|member| member.proxy.iter().chain(&member.broker_proxy))
}
