//! The start and the end of what an attempt prints, kept in constant memory.

use rowcall_common::exchange::{TaskLog, WholeLog};
use rowcall_common::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};
use rowcall_common::task::Task;
use rowcall_common::text;

#[derive(Default)]
pub(crate) struct AttemptLog {
    head: String,
    /// It grows to twice the limit before it is trimmed, so that its bytes are seldom moved.
    tail: String,
    size: u64,
    pub whole: Option<Box<WholeLog>>,
    /// The size that the log had when a heartbeat last stored it.
    pub stored_size: u64,
    /// The number of that heartbeat.
    pub stored_by: u64,
}

fn last_bytes(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

impl AttemptLog {
    pub fn push(&mut self, text: &str) {
        let text = text::clean(text);
        let room = if self.tail.is_empty() { LOG_HEAD_BYTES - self.head.len() } else { 0 };
        let (head, rest) = text.split_at(text.floor_char_boundary(room));
        self.size += text.len() as u64;
        self.head.push_str(head);
        if rest.len() > LOG_TAIL_BYTES {
            self.tail.clear();
        }
        self.tail.push_str(last_bytes(rest, LOG_TAIL_BYTES));
        if self.tail.len() > 2 * LOG_TAIL_BYTES {
            self.tail.drain(..self.tail.len() - last_bytes(&self.tail, LOG_TAIL_BYTES).len());
        }
    }

    /// Whether all would still be kept. The head may end a character's length before its limit.
    pub fn has_room_for(&self, text: &str) -> bool {
        self.size as usize + text.len() + size_of::<char>() <= LOG_HEAD_BYTES + LOG_TAIL_BYTES
    }

    pub fn has_grown(&self) -> bool {
        self.size > self.stored_size
    }

    /// `None` if nothing was printed.
    pub fn snapshot(&self, task: &Task) -> Option<TaskLog> {
        (self.size > 0).then(|| TaskLog {
            id: task.id(),
            path: task.work.path.clone(),
            splitkey: task.spec.splitkey.clone(),
            size: self.size,
            head: self.head.clone(),
            tail: last_bytes(&self.tail, LOG_TAIL_BYTES).to_owned(),
            whole: self.whole.as_deref().cloned(),
        })
    }

    /// As much of the end as has been kept without a gap.
    pub fn end(&self) -> String {
        let is_whole = self.size == (self.head.len() + self.tail.len()) as u64;
        if is_whole { self.head.clone() + &self.tail } else { self.tail.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pieces_leave_the_true_start_and_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let (mut log, mut all) = (AttemptLog::default(), String::new());
            for _ in 0..random.usize(..12) {
                let length = 1 << random.usize(..17);
                let piece = ["中", "a", "é\n", "😀"][random.usize(..4)].repeat(length);
                log.push(&piece);
                all.push_str(&piece);
            }
            assert_eq!(log.size, all.len() as u64);
            assert_eq!(log.head, all[..all.floor_char_boundary(LOG_HEAD_BYTES)]);
            let rest = &all[log.head.len()..];
            assert_eq!(last_bytes(&log.tail, LOG_TAIL_BYTES), last_bytes(rest, LOG_TAIL_BYTES));
            assert!(log.tail.len() <= 2 * LOG_TAIL_BYTES);
        }
    }

    #[test]
    fn the_end_is_clean_and_may_span_head_and_tail() {
        let mut log = AttemptLog::default();
        assert_eq!(log.end(), "");
        log.push(&"\n".repeat(LOG_HEAD_BYTES - 2));
        log.push("no such\0file\r\n \n");
        assert_eq!(log.end().trim(), "no such\u{fffd}file");
    }
}
