//! A request of kube-scheduler's gives a pod's facts and names, or an error.
#![no_main]

use berth::engine::Shapes;
use berth::extender::wire::{BindRequest, NodesRequest, PreemptRequest};
use berth::translate::pod;
use serde_json::from_slice;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(request) = from_slice::<NodesRequest>(bytes) {
        pod::facts(
            &request.pod,
            berth::translate::scope::ManagedBy::Extender,
            &mut Shapes::default(),
        );
        pod::foreign_pod(&request.pod, &mut Shapes::default());
        if let (Ok(names), Some(nodes)) = (request.names(), request.whole_nodes()) {
            assert_eq!(names.len(), nodes.len());
        }
    }
    if let Ok(mut request) = from_slice::<PreemptRequest>(bytes) {
        request.take_victims();
    }
    _ = from_slice::<BindRequest>(bytes);
});
