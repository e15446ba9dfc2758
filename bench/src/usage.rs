//! What processes have used, by Linux's account.

use std::{fmt, fs};

const TICKS_PER_SECOND: f64 = 100.0;

/// What one run used.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub database_cpu_seconds: f64,
    /// That of this program, which is the relay.
    pub relay_cpu_seconds: f64,
    /// The peak of its largest process.
    pub megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "CPU {:.2} s, database {:.2} s, bench and relay {:.2} s; {:.0} MB",
            self.cpu_seconds, self.database_cpu_seconds, self.relay_cpu_seconds, self.megabytes
        )
    }
}

/// The fields of `/proc/PID/stat` from the state on.
fn stat(pid: &str) -> Vec<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit_once(") ").map_or("", |(_, fields)| fields);
    fields.split(' ').map(|field| field.parse().unwrap_or(0.0)).collect()
}

/// The CPU time of a process and of its children, living or not.
pub fn cpu_seconds(pid: u32) -> f64 {
    let children =
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let own = pid.to_string();
    let family = children.split_whitespace().chain([own.as_str()]);
    family.map(|pid| stat(pid).iter().skip(11).take(4).sum::<f64>()).sum::<f64>() / TICKS_PER_SECOND
}

/// The CPU time of this program, without its children.
pub fn own_cpu_seconds() -> f64 {
    stat("self").iter().skip(11).take(2).sum::<f64>() / TICKS_PER_SECOND
}

/// The most memory that the process has had.
pub fn peak_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a living process");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    line.trim_end_matches("kB").trim().parse::<f64>().expect("a number") * 1024.0 / 1e6
}
