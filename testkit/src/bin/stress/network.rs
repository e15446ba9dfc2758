//! Hosts that are network namespaces, each wired to the database's.

use std::net::{IpAddr, Ipv4Addr};

use nix::sched::{CloneFlags, unshare};
use rowcall_testkit::{Process, Project};

/// Moves this process into an empty network, so that nothing here touches the machine's own.
pub fn isolate() {
    unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace, which takes root");
    let status = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(status.expect("ip").success());
}

pub struct Host {
    number: u8,
    /// The namespace lives as long as this does.
    owner: Process,
}

impl Host {
    pub fn new(p: &Project, number: u8) -> Self {
        let idle = ["--net", "sh", "-c", "echo ready >&2; exec sleep infinity"];
        let host = Self { number, owner: p.spawn(&mut p.program("unshare", &idle)) };
        host.owner.wait_for_log("ready");
        let (pid, enter, gateway) = (host.owner.pid(), host.nsenter_option(), host.gateway());
        shell(
            p,
            &format!(
                "ip link add wire{number} type veth peer name eth0 netns {pid}
                 ip address add {gateway}/24 dev wire{number}
                 nsenter {enter} ip address add 10.0.{number}.2/24 dev eth0
                 nsenter {enter} ip link set eth0 up"
            ),
        );
        host.set_wire(p, "up");
        host
    }

    /// The address by which this host reaches the database's.
    pub fn gateway(&self) -> IpAddr {
        Ipv4Addr::new(10, 0, self.number, 1).into()
    }

    pub fn nsenter_option(&self) -> String {
        format!("--net=/proc/{}/ns/net", self.owner.pid())
    }

    /// While the wire is `down`, packets vanish and no connection is told.
    pub fn set_wire(&self, p: &Project, state: &str) {
        shell(p, &format!("ip link set wire{} {state}", self.number));
    }
}

fn shell(p: &Project, script: &str) {
    p.spawn(&mut p.program("sh", &["-ec", script])).wait().ok();
}
