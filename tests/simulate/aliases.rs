//! YAML aliases may repeat much, but only in proportion to the file.

use crate::command::*;

#[test]
fn a_long_scalar_aliased_many_times_is_refused_with_the_limit() {
    let text = format!("long: &a {}\ncopies:\n{}", "x".repeat(460_000), "- *a\n".repeat(20_000));
    let error = simulate_text(text).error();
    assert_says(&error, "input, line ");
    assert_says(&error, "aliases expand it past the limit of 32 MiB of text, plus 32 bytes");
}

#[test]
fn the_limit_on_values_is_for_the_whole_file_and_not_for_each_document() {
    let hundred = |item| format!("[{}]", [item; 100].join(","));
    let (a, b) = (hundred("1"), hundred("*a"));
    let document = format!("{{kind: Other, a: &a {a}, b: &b {b}, c: [{}]}}", ["*b"; 30].join(","));
    let error = simulate(&vec![document; 4]).error();
    assert_says(&error, "aliases expand it past the limit of 1000000 values, plus 2");
}

#[test]
fn thousands_of_pods_may_share_one_large_spec() {
    let variables = (0..40).map(|i| format!("{{name: VARIABLE_{i}, value: {}}}", "x".repeat(60)));
    let variables = variables.collect::<Vec<_>>().join(", ");
    let spec = format!("&spec {{containers: [{{name: main, env: [{variables}]}}]}}");
    let pods = (0..4500).map(|i| {
        let spec = if i == 0 { &spec } else { "*spec" };
        format!("- {{apiVersion: v1, kind: Pod, metadata: {{name: p{i}}}, spec: {spec}}}\n")
    });
    let input = [node("n1", 1), pods.collect()];
    assert_says(&simulate(&input).notes(), "left out 4500 pods for another scheduler");
}
