//! `WORK`: a command that a test can hold, fail and watch.
//!
//! Each of its tasks has a label, `EVENTID/PATH`, followed by `:VALUE` if it has the parameter `item`.
//! To hold or fail a label without its value is to hold or fail every value.

use std::fs::{self, File};

use crate::{Project, wait_until};

pub(crate) const DEFINITIONS: &str = r#"
[tasks.NOOP]
kind = "noop"

[tasks.WORK]
kind = "command"
shell = '''
node="$ROWCALL_EVENT_ID/$ROWCALL_NODE"
label="$node${ROWCALL_PARAM_item:+:$ROWCALL_PARAM_item}"
echo "start $label" >> trace
for gate in "gates/$node.hold" "gates/$label.hold"; do
  if [ -e "$gate" ]; then flock --shared "$gate" true; fi
done
if [ -e "gates/$node.fail" ] || [ -e "gates/$label.fail" ]; then
  echo "fail $label" >> trace
  echo "$label was told to fail" >&2
  exit 1
fi
echo "end $label" >> trace
'''
"#;

/// Keeps tasks from ending until it is released or dropped.
#[must_use]
pub struct Hold(File);

impl Hold {
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.unlock().expect("an unlocked gate");
    }
}

impl Project {
    /// Makes tasks of this label wait once they have started. A script of the test's own can wait
    /// likewise, with `flock --shared gates/LABEL.hold true`.
    pub fn hold(&self, label: &str) -> Hold {
        let gate = format!("gates/{label}.hold");
        self.write(&gate, "");
        let file = File::open(self.path(&gate)).expect("a gate");
        file.lock().expect("a locked gate");
        Hold(file)
    }

    /// Makes tasks of this label fail, until [`Project::mend`].
    pub fn fail(&self, label: &str) {
        self.write(&format!("gates/{label}.fail"), "");
    }

    pub fn mend(&self, label: &str) {
        fs::remove_file(self.path(&format!("gates/{label}.fail"))).expect("a failing label");
    }

    /// `start LABEL`, `end LABEL` and `fail LABEL`, in the order in which they happened.
    pub fn trace(&self) -> Vec<String> {
        self.read("trace").lines().map(str::to_owned).collect()
    }

    /// The label of each start, in order.
    pub fn starts(&self) -> Vec<String> {
        self.trace().iter().filter_map(|it| it.strip_prefix("start ")).map(str::to_owned).collect()
    }

    /// The label of each start, sorted.
    pub fn started(&self) -> Vec<String> {
        let mut labels = self.starts();
        labels.sort();
        labels
    }

    /// A file's lines, sorted.
    pub fn sorted_lines(&self, file: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.read(file).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    /// Asserts that the first label ended before the second started.
    #[track_caller]
    pub fn assert_order(&self, earlier: &str, later: &str) {
        let trace = self.trace();
        let end = trace.iter().position(|line| *line == format!("end {earlier}"));
        let start = trace.iter().position(|line| *line == format!("start {later}"));
        assert!(end.is_some() && end < start, "{earlier} is not before {later} in {trace:?}");
    }

    /// The most tasks that ran at once.
    pub fn peak(&self) -> usize {
        let (mut running, mut peak) = (0, 0);
        for line in self.trace() {
            running = if line.starts_with("start ") { running + 1 } else { running - 1 };
            peak = peak.max(running);
        }
        peak
    }

    #[track_caller]
    pub fn wait_for_start(&self, label: &str) {
        wait_until(&format!("{label} to start"), || self.starts().iter().any(|it| it == label));
    }

    /// Waits until there have been this many starts in all.
    #[track_caller]
    pub fn wait_for_starts(&self, count: usize) {
        wait_until(&format!("{count} starts"), || self.starts().len() >= count);
    }

    /// Runs an event of two `NOOP`s to its end. Whatever was free to start before has been claimed
    /// by then, so a test can go on to assert that something was not.
    #[track_caller]
    pub fn let_others_pass(&self) {
        let id = format!("passer{:x}", fastrand::u32(..));
        let map = self.map(&id);
        map.step("1", "NOOP");
        map.step("2", "NOOP").after("1");
        assert_eq!(self.run(&id, &id, ""), "COMPLETED");
    }
}
