//! A worker's own lines in its pod's log. Each begins with the pod's name in brackets, and what lies between
//! the start of one task and that of the next is the first task's output.

use std::io::Write;

use crate::translate::workers::protocol::TaskAttempt;

const STARTS: &str = "starts task ";

/// Tells the lines of one worker's log apart.
pub struct Reader {
    prefix: String,
    task: Option<(String, usize, u32)>,
}

/// Writes a line of the worker's own.
pub fn say(worker: &str, text: &str) {
    write_line(&format!("[{worker}] {text}"));
}

/// Writes a line that counts as the present task's.
pub fn write_line(text: &str) {
    // Without a log there is nobody to tell.
    _ = std::io::stdout().write_all(format!("{text}\n").as_bytes());
}

pub fn announce(worker: &str, task: &TaskAttempt) {
    say(worker, &format!("{STARTS}{}", task.name()));
}

impl Reader {
    pub fn new(worker: &str) -> Self {
        Self { prefix: format!("[{worker}] "), task: None }
    }

    /// The stage, index and attempt of the task that has started last.
    pub fn task(&self) -> Option<&(String, usize, u32)> {
        self.task.as_ref()
    }

    /// The stage, index and attempt of the task that wrote the next line, with what it wrote. A task's last
    /// line may lack its end, and so run into one of the worker's.
    pub fn read(&mut self, line: &str) -> Option<((String, usize, u32), String)> {
        let Some((before, own)) = line.split_once(&self.prefix) else {
            return Some((self.task.clone()?, line.into()));
        };
        let output = self.task.clone().zip((!before.is_empty()).then(|| before.into()));
        if let Some((stage, index, attempt)) =
            own.strip_prefix(STARTS).and_then(TaskAttempt::parse_name)
        {
            self.task = Some((stage.into(), index, attempt));
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_belongs_to_the_task_that_started_last() {
        let log = "cut off by rotation\n[w-1] starts task a/0#0\none\n\n[w-2] starts task a/7#0\n\
            no end[w-1] starts task b/3#1\n[w-1] cannot reach Berth\ntwo";
        let mut reader = Reader::new("w-1");
        let lines = log.lines().filter_map(|line| reader.read(line));
        let lines: Vec<_> =
            lines.map(|((stage, index, _), text)| format!("{stage}{index}: {text}")).collect();
        assert_eq!(
            lines,
            ["a0: one", "a0: ", "a0: [w-2] starts task a/7#0", "a0: no end", "b3: two"]
        );
    }
}
