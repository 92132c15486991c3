//! The kinds of object that Berth reads or writes.

use crate::api::names::label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Namespace,
    PriorityClass,
    PodDisruptionBudget,
    Node,
    Storage(StorageKind),
    /// Of Dynamic Resource Allocation, which the cluster need not serve.
    Device(DeviceKind),
    Queue,
    PlacementGroup,
    DagJob,
    CronDagJob,
    /// Kubernetes' own, of batch/v1.
    Job,
    ResourceQuota,
    /// A PodGroup in one of several formats, which the cluster need not serve.
    PodGroup(PodGroupKind),
    Pod,
    /// One with a DagJob's records.
    ConfigMap,
    /// A ConfigMap with a day's usage.
    Usage,
    Event,
    /// Berth creates Services, but does not watch them.
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StorageKind {
    Class,
    Driver,
    Capacity,
    Node,
    Volume,
    Attachment,
    Claim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceKind {
    Class,
    Slice,
    /// With its API version, which differs from one release of Kubernetes to the next.
    TaintRule(TaintRuleVersion),
    Template,
    Claim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaintRuleVersion {
    Alpha,
    Beta,
    Stable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodGroupKind {
    Plugins,
    Volcano,
    /// Kubernetes' own.
    Native,
}

impl DeviceKind {
    fn name(self) -> &'static str {
        match self {
            Self::Class => "DeviceClass",
            Self::Slice => "ResourceSlice",
            Self::TaintRule(_) => "DeviceTaintRule",
            Self::Template => "ResourceClaimTemplate",
            Self::Claim => "ResourceClaim",
        }
    }
}

impl PodGroupKind {
    pub const ALL: [Self; 3] = [Self::Plugins, Self::Volcano, Self::Native];

    pub fn usual_scheduler(self) -> &'static str {
        match self {
            Self::Plugins => "scheduler-plugins-scheduler",
            Self::Volcano => "volcano",
            Self::Native => "default-scheduler",
        }
    }
}

impl Kind {
    pub const CLAIM: Self = Self::Storage(StorageKind::Claim);
    pub const DEVICE_CLAIM: Self = Self::Device(DeviceKind::Claim);
    pub const VOLUME: Self = Self::Storage(StorageKind::Volume);
    pub const STORAGE_CLASS: Self = Self::Storage(StorageKind::Class);

    pub const WATCHED: [Self; 31] = [
        Self::Namespace,
        Self::PriorityClass,
        Self::PodDisruptionBudget,
        Self::Node,
        Self::STORAGE_CLASS,
        Self::Storage(StorageKind::Driver),
        Self::Storage(StorageKind::Capacity),
        Self::Storage(StorageKind::Node),
        Self::VOLUME,
        Self::Storage(StorageKind::Attachment),
        Self::CLAIM,
        Self::Device(DeviceKind::Class),
        Self::Device(DeviceKind::Slice),
        Self::Device(DeviceKind::TaintRule(TaintRuleVersion::Alpha)),
        Self::Device(DeviceKind::TaintRule(TaintRuleVersion::Beta)),
        Self::Device(DeviceKind::TaintRule(TaintRuleVersion::Stable)),
        Self::Device(DeviceKind::Template),
        Self::DEVICE_CLAIM,
        Self::Queue,
        Self::PlacementGroup,
        Self::DagJob,
        Self::CronDagJob,
        Self::ResourceQuota,
        Self::Job,
        Self::PodGroup(PodGroupKind::Plugins),
        Self::PodGroup(PodGroupKind::Volcano),
        Self::PodGroup(PodGroupKind::Native),
        Self::ConfigMap,
        Self::Usage,
        Self::Pod,
        Self::Event,
    ];

    /// The watched kinds that bear on what is scheduled.
    pub fn for_decisions() -> impl Iterator<Item = Self> {
        Self::WATCHED.into_iter().filter(|&kind| kind != Self::Usage)
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Namespace | Self::Node | Self::Pod | Self::CLAIM | Self::VOLUME => "v1",
            Self::ConfigMap | Self::Usage | Self::Event | Self::Service | Self::ResourceQuota => {
                "v1"
            }
            Self::Job => "batch/v1",
            Self::PriorityClass => "scheduling.k8s.io/v1",
            Self::PodDisruptionBudget => "policy/v1",
            Self::Device(DeviceKind::TaintRule(TaintRuleVersion::Alpha)) => {
                "resource.k8s.io/v1alpha3"
            }
            Self::Device(DeviceKind::TaintRule(TaintRuleVersion::Beta)) => {
                "resource.k8s.io/v1beta2"
            }
            Self::Device(_) => "resource.k8s.io/v1",
            Self::Storage(_) => "storage.k8s.io/v1",
            Self::Queue | Self::PlacementGroup | Self::DagJob | Self::CronDagJob => {
                "berth.dev/v1alpha1"
            }
            Self::PodGroup(PodGroupKind::Plugins) => "scheduling.x-k8s.io/v1alpha1",
            Self::PodGroup(PodGroupKind::Volcano) => "scheduling.volcano.sh/v1beta1",
            Self::PodGroup(PodGroupKind::Native) => "scheduling.k8s.io/v1beta1",
        }
    }

    /// The API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn name(self) -> String {
        let kind = match self {
            Self::Storage(kind) => kind,
            Self::Device(kind) => return kind.name().into(),
            Self::PodGroup(_) => return "PodGroup".into(),
            Self::Usage => return "ConfigMap".into(),
            _ => return format!("{self:?}"),
        };
        let name = match kind {
            StorageKind::Class => "StorageClass",
            StorageKind::Driver => "CSIDriver",
            StorageKind::Capacity => "CSIStorageCapacity",
            StorageKind::Node => "CSINode",
            StorageKind::Volume => "PersistentVolume",
            StorageKind::Attachment => "VolumeAttachment",
            StorageKind::Claim => "PersistentVolumeClaim",
        };
        name.into()
    }

    pub fn plural(self) -> String {
        let name = self.name().to_lowercase();
        match name.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if name.ends_with('s') => name + "es",
            None => name + "s",
        }
    }

    /// The label selector and the field selector of the objects that matter.
    pub fn selectors(self) -> (Option<String>, Option<String>) {
        match self {
            Self::ConfigMap => (Some(label::JOB.into()), None),
            Self::Usage => (Some(label::USAGE.into()), None),
            // See `Event::tells_of_a_stuck_pod`. A selector cannot list reasons, but can leave out the commonest.
            Self::Event => {
                let common = "reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy";
                (None, Some(format!("type=Warning,involvedObject.kind=Pod,{common}")))
            }
            _ => (None, None),
        }
    }

    /// Whether Berth works if the cluster lacks this kind.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::PodGroup(_) | Self::Device(_))
    }

    pub fn is_namespaced(self) -> bool {
        matches!(
            self,
            Self::ConfigMap
                | Self::Usage
                | Self::Event
                | Self::Service
                | Self::PodDisruptionBudget
                | Self::PlacementGroup
                | Self::DagJob
                | Self::CronDagJob
                | Self::Job
                | Self::ResourceQuota
                | Self::PodGroup(_)
                | Self::Pod
                | Self::CLAIM
                | Self::Device(DeviceKind::Template | DeviceKind::Claim)
                | Self::Storage(StorageKind::Capacity)
        )
    }
}
