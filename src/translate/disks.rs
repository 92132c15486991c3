//! The sources of volumes, in a pod or a PersistentVolume, that bear on the choice of a node.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::objects::Pod;
use crate::engine::{
    Attachment, ClaimRef, Conflict, Key, Name, PodRules, Text, TopologyScope, TopologyTerm,
};

/// Kubernetes' own provisioners, and the CSI drivers that do their work. In the order of
/// [`Volume::attachment`].
const MIGRATED: [(&str, &str); 6] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
    aws_elastic_block_store: Option<Box<Disk>>,
    azure_disk: Option<Box<Disk>>,
    cinder: Option<Box<Disk>>,
    csi: Option<Box<Disk>>,
    gce_persistent_disk: Option<Box<Disk>>,
    iscsi: Option<Box<Disk>>,
    portworx_volume: Option<Box<Disk>>,
    rbd: Option<Box<Disk>>,
    vsphere_volume: Option<Box<Disk>>,
}

impl Volume {
    pub fn is_empty_dir_on_disk(&self) -> bool {
        self.empty_dir.as_ref().is_some_and(|folder| folder.medium.is_empty())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    #[serde(
        rename = "volumeID",
        alias = "diskURI",
        alias = "pdName",
        alias = "iqn",
        alias = "image"
    )]
    #[serde(alias = "volumePath", alias = "volumeHandle")]
    id: String,
    read_only: bool,
    driver: String,
    monitors: Vec<String>,
    pool: String,
}

impl Volume {
    /// A CSI volume in a pod's spec has no handle, and is not attached.
    pub fn attachment(&self) -> Option<Attachment> {
        let migrated = [
            &self.aws_elastic_block_store,
            &self.azure_disk,
            &self.cinder,
            &self.gce_persistent_disk,
            &self.portworx_volume,
            &self.vsphere_volume,
        ];
        let mut migrated = migrated
            .into_iter()
            .zip(MIGRATED)
            .filter_map(|(disk, (_, driver))| Some((driver, disk.as_ref()?)));
        let csi = self.csi.as_ref().filter(|disk| !disk.id.is_empty());
        let (driver, disk) = csi.map(|disk| (disk.driver.as_str(), disk)).or(migrated.next())?;
        Some(Attachment::new(driver.into(), &disk.id))
    }
}

pub fn driver_of(provisioner: &str) -> Name {
    let migrated = MIGRATED.iter().find(|(own, _)| *own == provisioner);
    migrated.map_or(provisioner, |(_, driver)| driver).into()
}

pub fn claims(Pod { metadata, spec, .. }: &Pod) -> Vec<ClaimRef> {
    let claims = spec.volumes.iter().filter_map(|volume| {
        let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        let generated =
            volume.ephemeral.map(|_| format!("{}-{}", metadata.name, volume.name).into());
        let key = Key { name: named.or(generated)?, ..metadata.key() };
        Some(ClaimRef { key, is_ephemeral: volume.ephemeral.is_some() })
    });
    claims.collect()
}

/// Two pods on a node may share one of these disks only if both just read it, and an EBS volume never.
pub fn add_to(rules: &mut PodRules, volumes: &[Volume]) {
    for volume in volumes {
        rules.attachments.extend(volume.attachment());
        let exclusive = [
            ("ebs", &volume.aws_elastic_block_store),
            ("gce", &volume.gce_persistent_disk),
            ("iscsi", &volume.iscsi),
            ("rbd", &volume.rbd),
        ];
        for (source, disk) in
            exclusive.into_iter().filter_map(|(source, disk)| Some((source, disk.as_ref()?)))
        {
            let writes = !disk.read_only || source == "ebs";
            let servers =
                disk.monitors.iter().map(Some).chain(disk.monitors.is_empty().then_some(None));
            for server in servers {
                let [user, writer] = ["user", "writer"].map(|role| {
                    TopologyTerm::new(
                        (role, source, server, &disk.pool, &disk.id),
                        TopologyScope::Node,
                    )
                });
                rules.avoids.push((
                    if writes { user.clone() } else { writer.clone() },
                    Conflict::DiskInUse,
                ));
                rules.matches.extend([user].into_iter().chain(writes.then_some(writer)));
            }
        }
    }
}
