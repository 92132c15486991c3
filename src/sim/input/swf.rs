//! Job logs in the Standard Workload Format of the Parallel Workloads Archive: one machine, and a
//! line of numbers for each job.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::checks::LONGEST_DURATION;
use super::source::{InputError, Source};
use crate::api::names::{DEFAULT_QUEUE, SCHEDULER, annotation, label};
use crate::sim::fields::RUN_TIME;

const FIELDS: usize = 18;
const COMMENT_MARKS: [char; 2] = [';', '#'];

#[derive(Default)]
pub struct Log {
    /// From the header.
    pub processors: Option<u64>,
    /// In order of submission, the first at time zero.
    pub jobs: Vec<Job>,
    /// How many had no submit time, no run time or no size.
    pub dropped: usize,
}

pub struct Job {
    number: f64,
    line: u64,
    pub submitted: Duration,
    run_time: Duration,
    processors: u64,
    seconds_asked: Option<u64>,
    /// None unless they are asked for.
    owner: Option<Owner>,
}

/// Each is None where the log does not know it.
#[derive(Clone, Copy)]
struct Owner {
    user: Option<u64>,
    group: Option<u64>,
}

/// By the content, since logs have many endings. No manifest begins with a number or a semicolon.
pub fn is_log(source: &Source) -> bool {
    let mut lines = source.text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with(|c: char| c == ';' || c.is_ascii_digit()))
        || source.name.to_lowercase().trim_end_matches(".gz").ends_with(".swf")
}

pub fn parse(source: &Source, with_owners: bool) -> Result<Log, InputError> {
    let mut log = Log::default();
    let (mut max_procs, mut max_nodes) = (None, None);
    for (line, text) in (1..).zip(source.text.lines()) {
        let blame = |cause| source.error(Some(line), cause);
        let (data, comment) = text.split_once(COMMENT_MARKS).unwrap_or((text, ""));
        if data.trim().is_empty() {
            max_procs = max_procs.or(header(comment, "MaxProcs").map_err(blame)?);
            max_nodes = max_nodes.or(header(comment, "MaxNodes").map_err(blame)?);
        } else if let Some(job) = job(data, line, with_owners).map_err(blame)? {
            log.jobs.push(job);
        } else {
            log.dropped += 1;
        }
    }
    log.processors = max_procs.or(max_nodes);
    log.jobs.sort_by_key(|job| job.submitted);
    let first = log.jobs.first().map(|job| job.submitted).unwrap_or_default();
    log.jobs.iter_mut().for_each(|job| job.submitted -= first);
    Ok(log)
}

/// The number in a comment such as `MaxProcs: 128 (in 2 partitions)`. -1 stands for unknown.
fn header(comment: &str, name: &str) -> Result<Option<u64>, String> {
    let entry = comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case(name));
    let Some(text) = entry.and_then(|(_, value)| value.split_whitespace().next()) else {
        return Ok(None);
    };
    let count: i64 = text.parse().map_err(|_| format!("{name}: {text:?} is not a whole number"))?;
    Ok((count > 0).then_some(count.unsigned_abs()))
}

/// None for a job that cannot be replayed.
fn job(data: &str, line: u64, with_owner: bool) -> Result<Option<Job>, String> {
    let fields = data.split_whitespace().collect_vec();
    if fields.len() < FIELDS {
        let found = fields.len();
        return Err(format!("a job has {FIELDS} fields between spaces, and this line has {found}"));
    }
    let number = |field: usize, name: &str| {
        let text = fields[field - 1];
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| format!("field {field} ({name}): {text:?} is not a number"))
    };
    let seconds = |field: usize, name: &str| match number(field, name)? {
        ..0.0 => Ok(None),
        seconds if seconds <= LONGEST_DURATION.as_secs_f64() => {
            Ok(Some(Duration::from_millis((seconds * 1000.0).round() as u64)))
        }
        _ => Err(format!("field {field} ({name}): {} s is over 100 years", fields[field - 1])),
    };
    let positive = |time: &Duration| !time.is_zero();
    let job_number = number(1, "job number")?;
    let submitted = seconds(2, "submit time")?;
    let run_time = seconds(4, "run time")?.filter(positive);
    let sizes = [number(8, "processors asked")?, number(5, "processors used")?];
    let size = sizes.into_iter().find(|&size| size > 0.0);
    let time_asked = seconds(9, "time asked")?.filter(positive);
    let id = |field, name| number(field, name).map(|own| (own >= 0.0).then_some(own as u64));
    let owner = match with_owner {
        true => Some(Owner { user: id(12, "user")?, group: id(13, "group")? }),
        false => None,
    };
    Ok(submitted.zip(run_time).zip(size).map(|((submitted, run_time), size)| Job {
        number: job_number,
        line,
        submitted,
        run_time,
        processors: size.ceil() as u64,
        seconds_asked: time_asked.map(|time| time.as_secs_f64().ceil() as u64),
        owner,
    }))
}

/// The whole machine as one node, since a job of a log may use any of its processors.
pub fn machine(processors: u64) -> Value {
    json!({
        "kind": "Node",
        "metadata": {"name": "machine"},
        "status": {"allocatable": {"cpu": processors, "pods": processors.max(110)}},
    })
}

impl Job {
    /// None unless the log's groups are taken as queues.
    pub fn queue(&self) -> Option<String> {
        Some(self.owner?.group.map_or(DEFAULT_QUEUE.into(), |group| format!("group-{group}")))
    }

    pub fn pod(&self) -> Value {
        let mut pod = json!({
            "kind": "Pod",
            "metadata": {
                // Numbers repeat in some logs.
                "name": format!("job-{}-line-{}", self.number, self.line),
                "namespace": "default",
                "annotations": {RUN_TIME: format!("{}ms", self.run_time.as_millis())},
            },
            "spec": {
                "schedulerName": SCHEDULER,
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.seconds_asked,
                "containers": [{"resources": {"requests": {"cpu": self.processors}}}],
            },
        });
        if let Some(Owner { user, .. }) = self.owner {
            let (labels, user) =
                (json!({label::QUEUE: self.queue()}), user.map(|own| format!("user-{own}")));
            json_patch::merge(
                &mut pod,
                &json!({"metadata": {"labels": labels, "annotations": {annotation::USER: user}}}),
            );
        }
        pod
    }
}
