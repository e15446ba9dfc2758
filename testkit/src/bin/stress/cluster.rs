//! Two controllers and three task servers, each with its own way to the database.

use std::net::Ipv4Addr;
use std::path::Path;

use rowcall_testkit::{Process, Proxy};

use crate::Site;
use crate::network::Host;

pub const CONTROLLERS: usize = 2;
pub const MEMBERS: usize = CONTROLLERS + 3;

pub struct Member {
    pub process: Process,
    /// A task server's name, which is new at each start.
    pub name: String,
    /// SQLite has none.
    pub proxy: Option<Proxy>,
    pub broker_proxy: Option<Proxy>,
    pub host: Option<Host>,
}

pub struct Cluster<'a> {
    pub site: &'a Site,
    program: &'a Path,
    pub members: Vec<Member>,
    starts: usize,
}

impl<'a> Cluster<'a> {
    pub fn start(site: &'a Site, program: &'a Path, on_hosts: bool) -> Self {
        let mut cluster = Self { site, program, members: Vec::new(), starts: 0 };
        for index in 0..MEMBERS {
            let host = on_hosts.then(|| Host::new(&site.project, index as u8));
            let address = host.as_ref().map_or(Ipv4Addr::LOCALHOST.into(), Host::gateway);
            let proxy = site.server.as_ref().map(|_| Proxy::listening_on(address, &site.project));
            let broker_proxy = site.broker().map(|it| Proxy::before_url(address, &it.url));
            let (process, name) = cluster.launch(index, [&proxy, &broker_proxy], host.as_ref());
            cluster.members.push(Member { process, name, proxy, broker_proxy, host });
            cluster.starts += 1;
        }
        cluster
    }

    /// Starts a new process in the place of one that has ended.
    pub fn replace(&mut self, index: usize) {
        let Member { proxy, broker_proxy, host, .. } = &self.members[index];
        let (process, name) = self.launch(index, [proxy, broker_proxy], host.as_ref());
        (self.members[index].process, self.members[index].name) = (process, name);
        self.starts += 1;
    }

    /// The index of the controller that leads, or else of any.
    pub fn leader(&self) -> usize {
        let holder = "SELECT pid FROM bt_servers JOIN bt_lease ON holder = serverid";
        let pid = self.site.project.text(holder);
        let leads = |member: &Member| member.process.pid().to_string() == pid;
        self.members.iter().position(leads).unwrap_or(0)
    }

    fn launch(
        &self,
        index: usize,
        [proxy, broker_proxy]: [&Option<Proxy>; 2],
        host: Option<&Host>,
    ) -> (Process, String) {
        let Site { project: p, bank, .. } = self.site;
        let name = format!("server{}", self.starts);
        let role: &[&str] =
            if index < CONTROLLERS { &["controller"] } else { &["taskserver", "--name", &name] };
        let mut command = match host {
            Some(host) => {
                p.program("nsenter", &[&host.nsenter_option(), &self.program.to_string_lossy()])
            }
            None => p.command(&[]),
        };
        if let Some(proxy) = proxy {
            command.env("ROWCALL_DATABASE", &proxy.url);
            command.env("ROWCALL_SOURCES_BANK", proxy.url.replace(p.name(), bank.name()));
        }
        command.envs(broker_proxy.iter().map(|it| ("ROWCALL_BROKER_URL", &it.url)));
        if index == MEMBERS - 1 {
            command.env("ROWCALL_TASKSERVER_TRANSPORT", "database");
        }
        (p.spawn(command.args(role)), name)
    }
}
