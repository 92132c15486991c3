//! A stage's `when`, in CEL.
//!
//! The interpreter limits only iterations, and a few of them can double a string until memory runs out.
//! So each read of a variable is also charged by its size, since all large values come from there.

mod preparation;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cel::extractors::This;
use cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, RuntimeOptions, Value};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

const RESULTS: &str = "results";
const ENV: &str = "env";
/// No expression can name it.
const CHARGE: &str = "@charge";
/// An expression's iterations times its operations.
const MOST_STEPS: usize = 1_000_000;
const MOST_BYTES_READ: usize = 16 << 20;
/// What a value counts for besides its text.
const VALUE_BYTES: usize = 32;
const MOST_REGEX_BYTES: usize = 256 << 10;
/// The parser and the interpreter recurse.
const STACK_BYTES: usize = 64 << 20;

pub struct Condition {
    expression: IdedExpr,
    operations: usize,
    /// The positions of the stages whose results it reads.
    reads: BTreeSet<usize>,
}

/// The bytes that an evaluation has read.
#[derive(Clone, Default)]
struct Meter(Arc<AtomicUsize>);

impl Condition {
    /// `parents` has the position of each stage that may be read.
    pub(super) fn new(text: &str, parents: &BTreeMap<&str, usize>) -> Result<Self, String> {
        stacker::grow(STACK_BYTES, || preparation::prepare(text, parents))
    }

    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().copied()
    }

    /// An error is a clause that says what went wrong.
    pub fn evaluate(
        &self,
        results: HashMap<String, Vec<String>>,
        env: HashMap<String, String>,
    ) -> Result<bool, String> {
        let (mut library, meter) = (Env::stdlib(), Meter::default());
        let iterations = (MOST_STEPS / self.operations.max(1)).max(1);
        library.set_options(RuntimeOptions::default().with_max_iterations(iterations as u64));
        let is_spent = || meter.is_spent();
        let mut context = Context::with_env(Arc::new(library));
        context.set_interrupt(&is_spent);
        context.add_variable_from_value(RESULTS, results);
        context.add_variable_from_value(ENV, env);
        add_functions(&mut context, &meter).map_err(|error| error.to_string())?;
        match stacker::grow(STACK_BYTES, || context.resolve(&self.expression)) {
            _ if meter.is_spent() => {
                Err(format!("it reads more than {} MiB", MOST_BYTES_READ >> 20))
            }
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(format!("it gives a {}, and not true or false", other.type_of())),
            Err(ExecutionError::IterationBudgetExceeded { limit }) => {
                Err(format!("it takes more than {limit} iterations"))
            }
            Err(ExecutionError::UnsupportedBinaryOperator(_, one, other)) => Err(format!(
                "it combines the types {} and {}; convert one, or write 1.0 for 1",
                one.type_of(),
                other.type_of()
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Meter {
    fn charge(&self, bytes: usize) -> Result<(), ExecutionError> {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        if self.is_spent() { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }

    fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MOST_BYTES_READ
    }
}

fn add_functions(context: &mut Context, meter: &Meter) -> Result<(), cel::DeclarationError> {
    let own = meter.clone();
    context
        .add_function(CHARGE, move |value: Value| own.charge(size_of(&value)).map(|()| value))?;
    let own = meter.clone();
    context.add_function("json", move |text: Arc<String>| -> ResolveResult {
        let parsed = serde_json::from_str(&text)
            .map_err(|error| ExecutionError::function_error("json", error))?;
        let value = from_json(parsed);
        own.charge(size_of(&value)).map(|()| value)
    })?;
    // The interpreter's own compiles its pattern anew for each call, and with no useful limit.
    let (own, last) = (meter.clone(), Mutex::new(None::<Regex>));
    context.add_function(
        "matches",
        move |This(text): This<Arc<String>>, pattern: Arc<String>| -> ResolveResult {
            let failed =
                |error: &dyn ToString| ExecutionError::function_error("matches", error.to_string());
            let mut last = last.lock().map_err(|error| failed(&error))?;
            if last.as_ref().is_none_or(|regex| regex.as_str() != *pattern) {
                own.charge(MOST_REGEX_BYTES)?;
                let regex = RegexBuilder::new(&pattern).size_limit(MOST_REGEX_BYTES).build();
                *last = Some(regex.map_err(|error| failed(&error))?);
            }
            own.charge(text.len() * pattern.len().isqrt())?;
            Ok(Value::Bool(last.as_ref().is_some_and(|regex| regex.is_match(&text))))
        },
    )
}

fn size_of(value: &Value) -> usize {
    let of_key = |key| size_of(&Value::from(key));
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(items) => items.iter().map(size_of).sum(),
            Value::Map(map) => {
                map.map.iter().map(|(key, value)| of_key(key) + size_of(value)).sum()
            }
            _ => 0,
        }
}

/// Whole numbers become `int`, as they are in the text of an expression.
fn from_json(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(holds) => Value::Bool(holds),
        Json::Number(number) => {
            number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float)).into()
        }
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect_vec().into(),
        Json::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, from_json(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(text: &str, results: &[&str]) -> Result<bool, String> {
        let results = results.iter().map(|own| own.to_string()).collect_vec();
        let results = ["a", "a-b"].map(|name| (name.to_owned(), results.clone()));
        let condition = Condition::new(text, &[("a", 0), ("a-b", 1), ("c-d", 2)].into())?;
        condition.evaluate(results.into(), [("MODE".into(), "full".into())].into())
    }

    #[test]
    fn conditions_read_results_variables_and_json() {
        for text in [
            "double(results.a[0]) > 0.9 && env.MODE == 'full'",
            "json(results['a-b'][1]).loss < 0.5 && json(results.a[1]).steps > 99.5",
            "json(results.a[1]).steps + 1 == 101 && !has(env.DRY) && 'MODE' in env",
            "results.a.exists(r, r.contains('loss')) && size(results.a.map(r, r + r)) == 2",
            r"results.a[0].matches(r'^\d\.\d+$') && matches(env.MODE, 'ul') && type(1) == int",
            "results.a.filter(r, r.startsWith('0')).all(r, double(r) > 0) && string(1) == '1'",
        ] {
            assert_eq!(
                evaluate(text, &["0.95", r#"{"loss": 0.1, "steps": 100}"#]),
                Ok(true),
                "{text}"
            );
        }
        assert_eq!(evaluate("double(results.a[0]) > 0.9", &["0.5"]), Ok(false));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("1 +", "Syntax error"),
            ("results.b[0] == ''", "\"b\", which is not in needs"),
            ("results.c-d[0] == ''", "write results['c-d']"),
            ("result.a[0] == ''", "no variable result"),
            ("doubel(results.a[0]) > 1", "no function doubel"),
            ("results.a[0]", "gives a string"),
            ("results.a[0] == 0.95", "compares text with a number"),
            ("true != env.MODE", "compares text with a number"),
            ("results.a.exists(r, r > 1)", "compares text with a number"),
            ("results.a == 'x'", "compares a whole list"),
            ("0.5 * 100 > 1", "write 1.0 for 1"),
            ("results.a[1] == ''", "out of bounds"),
            ("json(results.a[0]) == 1", "json"),
            ("env.OTHER == ''", "OTHER"),
        ] {
            let error = evaluate(text, &["x"]).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_condition_may_go_through_the_largest_stage() {
        let results = vec!["0.5"; 20_000];
        assert_eq!(evaluate("results.a.all(r, double(r) < 0.9)", &results), Ok(true));
        assert_eq!(
            evaluate("size(results.a.filter(r, r.matches('^0'))) == 20000", &results),
            Ok(true)
        );
    }

    #[test]
    fn no_condition_takes_unbounded_time_memory_or_stack() {
        let ten = "[0,1,2,3,4,5,6,7,8,9]";
        for (text, cause) in [
            (format!("size(['ab']{}) > 0", ".map(x, x + x)".repeat(45)), "MiB"),
            (format!("size([1]{}) > 0", ".map(x, [x, x])".repeat(45)), "MiB"),
            (format!("{}true{}", format!("{ten}.all(x, ").repeat(9), ")".repeat(9)), "iterations"),
            ("'a'.matches('((a{100}){100}){100}')".into(), "limit"),
            (format!("{}true{}", "(".repeat(1000), ")".repeat(1000)), ""),
            (format!("1{}", "+1".repeat(1000)), ""),
        ] {
            let error = evaluate(&text, &[]).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
