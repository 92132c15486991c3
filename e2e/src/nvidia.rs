//! Objects shaped like those of NVIDIA's DRA driver. No driver runs.

use serde_json::{Map, Value, json};

use crate::manifest::{Manifest, claim_template, device_class, selectors, slice};

pub const GPU: &str = "gpu.nvidia.com";
pub const MIG: &str = "mig.nvidia.com";
pub const CHANNEL: &str = "compute-domain-default-channel.nvidia.com";
/// The node label that names an NVLink domain.
pub const CLIQUE: &str = "nvidia.com/gpu.clique";
const DOMAIN_DRIVER: &str = "compute-domain.nvidia.com";
/// Of a 40 GiB A100: each profile's name, its memory slices and multiprocessors, and where it may start.
const PROFILES: [(&str, usize, usize, &[usize]); 3] = [
    ("1g.5gb", 1, 14, &[0, 1, 2, 3, 4, 5, 6]),
    ("2g.10gb", 2, 28, &[0, 2, 4]),
    ("3g.20gb", 4, 42, &[0, 4]),
];

pub fn classes() -> [Manifest; 3] {
    let class = |name, driver, kind| {
        device_class(
            name,
            &format!(
                "device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
            ),
        )
    };
    [
        class(GPU, GPU, "gpu").with(json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}})),
        class(MIG, GPU, "mig"),
        class(CHANNEL, DOMAIN_DRIVER, "channel"),
    ]
}

/// A node's whole GPUs, given the memory of each in GiB.
pub fn gpus(node: &str, memory: &[usize]) -> Manifest {
    let devices = memory.iter().enumerate().map(|(minor, &memory)| gpu(node, minor, memory));
    slice(GPU, node, json!({"nodeName": node, "devices": devices.collect::<Value>()}))
}

fn gpu(node: &str, minor: usize, memory: usize) -> Value {
    let attributes = json!({
        "type": {"string": "gpu"},
        "uuid": {"string": format!("GPU-{node}-{minor}")},
        "productName": {"string": format!("NVIDIA A100-SXM4-{memory}GB")},
        "architecture": {"string": "Ampere"},
        "cudaComputeCapability": {"version": "8.0.0"},
        "driverVersion": {"version": "580.82.7"},
        "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:0{}", minor / 2)},
    });
    json!({"name": format!("gpu-{minor}"), "attributes": attributes, "capacity": {"memory": {"value": format!("{memory}Gi")}}})
}

/// A node's GPUs under dynamic MIG: each whole, and in every placement of every profile.
pub fn partitionable_gpus(node: &str, count: usize) -> Manifest {
    let counters = |start: usize, slices: usize, multiprocessors: usize| -> Map<_, _> {
        let amounts = [
            ("memory".into(), format!("{}Gi", 5 * slices)),
            ("multiprocessors".into(), multiprocessors.to_string()),
        ];
        let slices = (start..start + slices).map(|own| (format!("memory-slice-{own}"), "1".into()));
        slices.chain(amounts).map(|(name, value)| (name, json!({"value": value}))).collect()
    };
    let (mut sets, mut devices) = (Vec::new(), Vec::new());
    for minor in 0..count {
        let (set, mut whole) = (format!("gpu-{minor}-counter-set"), gpu(node, minor, 40));
        sets.push(json!({"name": set, "counters": counters(0, 8, 98)}));
        whole["consumesCounters"] = json!([{"counterSet": set, "counters": counters(0, 8, 98)}]);
        for (profile, slices, multiprocessors, starts) in PROFILES {
            devices.extend(starts.iter().map(|&start| json!({
                "name": format!("gpu-{minor}-mig-{}-{start}", profile.replace('.', "")),
                "attributes": {"type": {"string": "mig"}, "profile": {"string": profile}, "parentUUID": whole["attributes"]["uuid"]},
                "capacity": {"memory": {"value": format!("{}Gi", 5 * slices)}},
                "consumesCounters": [{"counterSet": set, "counters": counters(start, slices, multiprocessors)}],
            })));
        }
        devices.push(whole);
    }
    slice(GPU, node, json!({"nodeName": node, "sharedCounters": sets, "devices": devices}))
}

/// The one compute-domain channel that a node offers.
pub fn channel(node: &str) -> Manifest {
    let device = json!({"name": "channel-0", "attributes": {"type": {"string": "channel"}, "id": {"int": 0}}});
    slice(DOMAIN_DRIVER, node, json!({"nodeName": node, "devices": [device]}))
}

/// The template that a ComputeDomain generates.
pub fn channel_template(name: &str) -> Manifest {
    let opaque = json!({"driver": DOMAIN_DRIVER, "parameters": {"domainID": name}});
    claim_template(
        name,
        json!({
            "requests": [{"name": "channel", "exactly": {"deviceClassName": CHANNEL}}],
            "config": [{"requests": ["channel"], "opaque": opaque}],
        }),
    )
}

/// A template for so many GPUs, each with at least so many GiB.
pub fn gpu_template(name: &str, count: usize, memory: usize) -> Manifest {
    let enough = format!("device.capacity['{GPU}'].memory.compareTo(quantity('{memory}Gi')) >= 0");
    let exactly = json!({"deviceClassName": GPU, "count": count, "selectors": selectors(&enough)});
    claim_template(name, json!({"requests": [{"name": "gpu", "exactly": exactly}]}))
}

/// A template for these MIG profiles, all on one GPU.
pub fn mig_template(name: &str, profiles: &[&str]) -> Manifest {
    let requests = profiles.iter().enumerate().map(|(index, profile)| {
        let selectors = selectors(&format!("device.attributes['{GPU}'].profile == '{profile}'"));
        json!({"name": format!("mig-{index}"), "exactly": {"deviceClassName": MIG, "selectors": selectors}})
    });
    let constraints = json!([{"matchAttribute": format!("{GPU}/parentUUID")}]);
    claim_template(
        name,
        json!({"requests": requests.collect::<Value>(), "constraints": constraints}),
    )
}
