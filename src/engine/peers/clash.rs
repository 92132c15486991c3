//! How other pods, or its volumes, keep a pod off a node.

use std::fmt;

use crate::engine::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clash {
    HostPort,
    DiskInUse,
    ClaimInUse,
    AntiAffinity,
    OthersAntiAffinity,
    Affinity,
    Spread,
    /// The node lacks this topology key.
    Unlabelled(Name),
    AttachLimit,
    NoVolume,
}

impl fmt::Display for Clash {
    /// What the node is ruled out by.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HostPort => "a host port that is taken",
            Self::DiskInUse => "a disk that another pod uses",
            Self::ClaimInUse => "a ReadWriteOncePod claim that another pod uses",
            Self::AntiAffinity => "its pod anti-affinity",
            Self::OthersAntiAffinity => "another pod's anti-affinity",
            Self::Affinity => "its pod affinity",
            Self::Spread => "its topology spread",
            Self::Unlabelled(key) => return write!(f, "the lack of the label {key}"),
            Self::AttachLimit => "a limit on attached volumes",
            Self::NoVolume => "the lack of a volume for its claim",
        })
    }
}
