//! Untidy files are read, and wrong ones get their name, the line and the cause.

use serde_json::{Value, json};

use crate::command::*;

const TIDY: &str = "\
apiVersion: v1
kind: List
items:
- kind: Node
  metadata: {name: n1}
  status:
    capacity: {cpu: 2}
- apiVersion: berth.dev/v1alpha1
  kind: Queue
  metadata: {name: default}
  spec:
    quotas:
    - partition: default
      limit: {cpu: 1}
---
kind: Pod
metadata:
  name: first
  annotations:
    berth.dev/run-time: 10s
spec:
  schedulerName: berth
  containers:
  - resources:
      requests: {cpu: 500m}
";

#[test]
fn a_bom_crlf_comments_empty_documents_and_empty_fields_are_ordinary() {
    let untidy = format!("\u{feff}# Today\n---\n---\n\n{TIDY}status:\n---\n# The end\n");
    let report = simulate_text(untidy.replace('\n', "\r\n")).report();
    assert_figures(&report["total"], &[("finished", 1.0)]);
    assert_eq!(report, simulate_text(TIDY).report());
}

#[test]
fn a_file_may_have_thousands_of_documents() {
    let pods = (0..1100).map(|i| pod(&format!("p{i}"), 1, &timed(i, 1)));
    let report = simulate(&pods.chain([node("n1", 1)]).collect::<Vec<_>>()).report();
    assert_figures(&report["total"], &[("finished", 1100.0)]);
}

#[test]
fn each_mistake_gets_its_line_and_its_cause() {
    let mistakes = [
        ("limit: {", "limits: {", "14: spec.quotas[0].limits: unknown field"),
        ("{cpu: 1}", "{cpus: 1}", "14: spec.quotas[0].limit: \"cpus\" is not a resource"),
        ("{cpu: 2}", "{cpu: two}", "7: status.capacity.cpu: \"two\" is not a quantity"),
        ("500m", "-1", "25: spec.containers[0].resources.requests.cpu: \"-1\" is negative"),
        ("requests", "request", "25: spec.containers[0].resources.request: unknown field"),
        ("10s", "10", "20: metadata.annotations.berth.dev/run-time: \"10\" is not a duration"),
        ("10s", "999y", "20: metadata.annotations.berth.dev/run-time: \"999y\" is over 100 years"),
        ("run-time", "runTime", "20: metadata.annotations.berth.dev/runTime: write it as"),
        ("kind: Queue", "kind: Qeueu", "9: kind: Berth has no Qeueu"),
        ("  name: first\n", "", "17: metadata.name: every object needs one"),
        ("schedulerName", "priorityClassName", "22: spec.priorityClassName: no PriorityClass"),
        ("name: first", "name: first: second", "18: "),
    ];
    for (right, wrong, complaint) in mistakes {
        let error = simulate_text(format!("---\n---\n{}", TIDY.replace(right, wrong))).error();
        let (line, cause) = complaint.split_once(':').unwrap();
        assert_says(&error, &format!("input, line {}:{cause}", line.parse::<u32>().unwrap() + 2));
    }
}

#[test]
fn berths_resources_are_held_to_their_schema_and_their_meaning() {
    let error =
        |kind, spec: &str| simulate(&[node("n1", 1), resource(kind, "it", "", spec)]).error();
    assert_says(&error("PlacementGroup", ""), "line 3: spec.bundles: it is required");
    assert_says(&error("PlacementGroup", "bundles: [{name: w, count: 0}]"), "at least 1");
    assert_says(&error("Queue", "state: Closed"), "\"Closed\" is none of \"Open\", \"Stopped\"");
    let stage =
        format!("name: a, needs: [{{stage: b}}], template: {{spec: {{{}}}}}", containers(1));
    assert_says(
        &error("DagJob", &format!("stages: [{{{stage}}}]")),
        "line 3: spec.stages[0].needs",
    );
}

#[test]
fn an_input_that_cannot_be_run_says_what_it_lacks() {
    assert_says(&simulate_text("").error(), "there are no nodes");
    assert_says(&simulate_text(TIDY).with("absent.yaml").error(), "cannot read absent.yaml");
    assert_says(&simulate_text(b"\x1f\x8b\x08\0").error(), "input: it is not text");
    assert_says(&simulate(&[node("n1", 1), node("n1", 2)]).error(), "line 3: metadata.name");
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let fields =
        value.as_object().into_iter().flatten().map(|(name, it)| (name.replace('/', "~1"), it));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(i, it)| (i.to_string(), it));
    let inner = fields.chain(items).flat_map(|(step, it)| pointers(it, format!("{at}/{step}")));
    inner.chain([at.clone()]).collect()
}

#[test]
fn no_field_of_the_wrong_type_causes_a_panic() {
    let example = include_str!("../../manifests/simulation/work.yaml");
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&format!("{TIDY}---\n{example}")).unwrap();
    for document in documents {
        for pointer in pointers(&document, String::new()) {
            for wrong in [json!("text"), json!([]), Value::Null] {
                let mut broken = document.clone();
                *broken.pointer_mut(&pointer).unwrap() = wrong;
                let output =
                    simulate(&[node("n0", 1), broken.to_string()]).command().output().unwrap();
                assert!(matches!(output.status.code(), Some(0 | 1)), "{broken}: {output:?}");
            }
        }
    }
}
