//! The names that programs may rely on.

/// The `schedulerName` by which a pod opts in.
pub const SCHEDULER: &str = "berth";
/// The queue of work that names none.
pub const DEFAULT_QUEUE: &str = "default";
/// The partition of nodes that name none.
pub const DEFAULT_PARTITION: &str = "default";

/// Label keys.
pub mod label {
    /// On a pod or a namespace: the queue to use.
    pub const QUEUE: &str = "berth.dev/queue";
    /// On a node: its partition, unless `--partition-label` names another key.
    pub const PARTITION: &str = "berth.dev/partition";
    /// On a pod: the PlacementGroup that it joins.
    pub const GROUP: &str = "berth.dev/group";
    /// On a member: the only kind of bundle that it may use.
    pub const BUNDLE: &str = "berth.dev/bundle";
    /// On a member: the only bundle index that it may use.
    pub const BUNDLE_INDEX: &str = "berth.dev/bundle-index";
    /// On a PlacementGroup that Berth made from pods, and deletes when they end.
    pub const MADE_FROM_PODS: &str = "berth.dev/made-from-pods";
    /// On a task's pod, and all else that a job owns: its DagJob.
    pub const JOB: &str = "berth.dev/job";
    /// On the same: its stage.
    pub const STAGE: &str = "berth.dev/stage";
    /// On a task's pod: its index in the stage. On a gang's group: that of its first task.
    pub const TASK: &str = "berth.dev/task";
    /// On a worker's pod, in place of that: its number in the job.
    pub const WORKER: &str = "berth.dev/worker";
    /// `"true"` on a namespace: a policy refuses pods that would bypass Berth.
    pub const ENFORCE: &str = "berth.dev/enforce";
    /// On a ConfigMap in Berth's namespace: the day whose usage it records, such as `2027-01-31`.
    pub const USAGE: &str = "berth.dev/usage";
    /// On a pod that the guard has made to hold or show a group's room: the group's UID.
    pub const PLACEHOLDER: &str = "berth.dev/placeholder";
}

/// Keys of annotations, on pods unless they say otherwise.
pub mod annotation {
    /// On a placeholder claim: its group's name, and its bundle's kind and index by number, as `train/0/3`.
    pub const HOLDS_BUNDLE: &str = "berth.dev/holds-bundle";
    /// On a pod, a PlacementGroup, a Job or a DagJob: whose work it is, for a queue's `perUser`.
    pub const USER: &str = "berth.dev/user";
    /// `"true"` on the same: it does not start, and keeps its place in line.
    pub const HOLD: &str = "berth.dev/hold";
    /// On the same: the PriorityClass that counts for Berth, in place of the one in its spec.
    pub const PRIORITY_CLASS: &str = "berth.dev/priority-class";
    /// `Pack` or `Spread`.
    pub const PLACEMENT: &str = "berth.dev/placement";
    /// How many pods make up a group that nobody wrote.
    pub const GROUP_SIZE: &str = "berth.dev/group-size";
    /// The strategy of a gang that is made from pods, as on a PlacementGroup.
    pub const STRATEGY: &str = "berth.dev/strategy";
    /// The key of a node label. The pod's gang lies in one domain of it.
    pub const TOPOLOGY_REQUIRED: &str = "berth.dev/topology-required";
    /// Keys of node labels between commas, the widest first. The pod's gang spans as few domains as it can.
    pub const TOPOLOGY_PREFERRED: &str = "berth.dev/topology-preferred";
    /// How many pods with consecutive indexes make up a segment of the pod's gang.
    pub const SEGMENT_SIZE: &str = "berth.dev/segment-size";
    /// The key of a node label. Each segment of the pod's gang lies in one domain of it.
    pub const SEGMENT_REQUIRED: &str = "berth.dev/segment-required";
    /// On a node: `START/END` in RFC 3339, of which END may be left out. Only work that ends before START may
    /// start there until END.
    pub const MAINTENANCE: &str = "berth.dev/maintenance";
    /// Written by Berth on a node: the evidence against it, as JSON. Remove it to clear the node.
    pub const SUSPICION: &str = "berth.dev/suspicion";
    /// `"true"` on a Job that is created suspended: Berth resumes it once its room is reserved.
    pub const ADMIT: &str = "berth.dev/admit";
    /// Written by Berth on a Job: "true" when it resumes the Job, and "false" when it suspends it.
    pub const ADMITTED: &str = "berth.dev/admitted";
    /// Written by Berth on the group of an admitted Job: the pod that a dry run gave, as JSON.
    pub const STAND_IN: &str = "berth.dev/stand-in";
    /// Written by Berth on a Job's pod that it is about to evict: when it removed the Job's finalizer.
    pub const UNTRACKED: &str = "berth.dev/untracked";
    /// Written by Berth with the binding: the queue, group and bundle that the pod uses, as JSON.
    pub const BINDING: &str = "berth.dev/binding";
    /// Written by Berth on a task's pod: how many earlier attempts failed.
    pub const FAILURES: &str = "berth.dev/failures";
    /// The bytes that it would read from each node, such as `n1=10Gi,n2=1Gi`.
    pub const INPUTS: &str = "berth.dev/inputs";
    /// How long it waits for the node with most of them, and then for its rack: a duration or `Forever`.
    pub const LOCALITY_WAIT: &str = "berth.dev/locality-wait";
    /// How often it saves its progress. Preemption counts no more than this as lost.
    pub const CHECKPOINT_INTERVAL: &str = "berth.dev/checkpoint-interval";
    /// On a DagJob: nodes that it treats as lost, between commas. Its pods and groups get a copy.
    pub const LOST_NODES: &str = "berth.dev/lost-nodes";
    /// On a DagJob that has failed: a new value runs its failed and skipped tasks again. One that ends in
    /// `,from=STAGE` also starts that stage and its descendants over, even if the job has succeeded.
    pub const RETRY: &str = "berth.dev/retry";
    /// Written by Berth on a CronDagJob's run: the time for which it was scheduled, in RFC 3339.
    pub const SCHEDULED_TIME: &str = "berth.dev/scheduled-time";
}

/// Environment variables of a task.
pub mod variable {
    /// The DagJob's name.
    pub const JOB: &str = "BERTH_JOB";
    /// The stage's name.
    pub const STAGE: &str = "BERTH_STAGE";
    /// The task's index in its stage, from 0.
    pub const TASK_INDEX: &str = "BERTH_TASK_INDEX";
    /// The number of tasks in the stage.
    pub const TASK_COUNT: &str = "BERTH_TASK_COUNT";
    /// From 0; rises with every restart of the task.
    pub const ATTEMPT: &str = "BERTH_ATTEMPT";
    /// A file for the task's result: less than 4 KiB, or with workers up to the stage's limit.
    pub const RESULT: &str = "BERTH_RESULT";
    /// A folder with the results of the tasks that it needs, as `<stage>/<index>`.
    pub const INPUTS: &str = "BERTH_INPUTS";
    /// A folder that is the same in every attempt of the stage.
    pub const CHECKPOINT_DIR: &str = "BERTH_CHECKPOINT_DIR";
    /// The task's element of `items` or `tasksFrom`.
    pub const ITEM: &str = "BERTH_ITEM";
    /// With `gang.size`: the index of the task's gang, from 0.
    pub const GANG_INDEX: &str = "BERTH_GANG_INDEX";
    /// With a workspace: an empty folder for this attempt's files.
    pub const OUTPUT: &str = "BERTH_OUTPUT";
    /// With a workspace: a folder with the files of the tasks that it needs, as `<stage>/<index>`.
    pub const FILES: &str = "BERTH_FILES";
    /// In a stage with `finally`: `Succeeded` or `Failed`, for all the other stages together.
    pub const OUTCOME: &str = "BERTH_OUTCOME";
    /// In a CronDagJob's run: the time for which it was scheduled, in RFC 3339.
    pub const SCHEDULED_TIME: &str = "BERTH_SCHEDULED_TIME";
}

/// Condition types, for `kubectl wait`.
pub mod condition {
    /// A Queue's spec is valid, or a CronDagJob's runs start when they are due.
    pub const READY: &str = "Ready";
    /// Every partition that a Queue lists has nodes.
    pub const PARTITIONS_HAVE_NODES: &str = "PartitionsHaveNodes";
    /// False on a Queue with a guarantee in a partition whose guarantees add up to more than its nodes have.
    pub const GUARANTEES_FIT: &str = "GuaranteesFit";
    /// False on a Queue that has children, and so will not start the work that waits in the queue itself.
    pub const ADMITS_ITS_WORK: &str = "AdmitsItsWork";
    /// A PlacementGroup holds all its bundles.
    pub const RESERVED: &str = "Reserved";
    /// A pod is among the first ten in its queue's line. The message is its place, from 1, and the
    /// reason is `Earmarked` if it holds an earmark, or else `Waiting`.
    pub const IN_LINE: &str = "berth.dev/InLine";
    /// Berth has tried changes that would start a pod. The message is an [`Advice`](crate::api::Advice), as JSON.
    pub const ADVICE: &str = "berth.dev/Advice";
    /// A pod cannot be evicted, and Berth may delete it once `--max-preemption-grace` has passed since
    /// the condition's `lastTransitionTime`.
    pub const PREEMPTION_WARNING: &str = "berth.dev/PreemptionWarning";
    /// A DagJob has succeeded.
    pub const COMPLETE: &str = "Complete";
    /// A DagJob ended without success.
    pub const FAILED: &str = "Failed";
}
