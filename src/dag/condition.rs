//! A stage's `when`, in CEL.
//!
//! The interpreter limits only iterations, and a few of them can double a string until memory runs out.
//! So each read of a variable is also charged by its size, since all large values come from there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use cel::common::ast::operators::{
    EQUALS, GREATER, GREATER_EQUALS, INDEX, LESS, LESS_EQUALS, NOT_EQUALS,
};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, RuntimeOptions, Value};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

const RESULTS: &str = "results";
const ENV: &str = "env";
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const COMPARISONS: [&str; 6] = [EQUALS, NOT_EQUALS, LESS, LESS_EQUALS, GREATER, GREATER_EQUALS];
const OWN_FUNCTIONS: [&str; 2] = ["json", "matches"];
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

static LIBRARY: LazyLock<Env> = LazyLock::new(Env::stdlib);

pub struct Condition {
    expression: IdedExpr,
    operations: usize,
    /// The positions of the stages whose results it reads.
    reads: BTreeSet<usize>,
}

/// Checks the names in an expression, and has each read of a variable charged.
struct Preparation<'a> {
    parents: &'a BTreeMap<&'a str, usize>,
    /// The variables of the enclosing macros, each with its type if that is known.
    locals: Vec<(String, Option<Type>)>,
    operations: usize,
    reads: BTreeSet<usize>,
}

/// The interpreter checks no types, and to it a result is simply unequal to any number.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Results,
    /// A stage's results, or `env`.
    Texts,
    Text,
    NumberOrBool,
}

/// The bytes that an evaluation has read.
#[derive(Clone, Default)]
struct Meter(Arc<AtomicUsize>);

impl Condition {
    /// `parents` has the position of each stage that may be read.
    pub(super) fn new(text: &str, parents: &BTreeMap<&str, usize>) -> Result<Self, String> {
        stacker::grow(STACK_BYTES, || {
            let mut expression = LIBRARY.parser().parse(text).map_err(|failure| {
                let errors = failure.errors.iter().take(1);
                errors.map(|error| format!("{} (at character {})", error.msg, error.pos.1)).join("")
            })?;
            let mut preparation =
                Preparation { parents, locals: Vec::new(), operations: 0, reads: BTreeSet::new() };
            preparation.visit(&mut expression)?;
            Ok(Self { expression, operations: preparation.operations, reads: preparation.reads })
        })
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

impl Preparation<'_> {
    fn visit(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        if self.visit_path(expression, None)? {
            let args = vec![take(expression)];
            expression.expr = Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args });
        }
        Ok(())
    }

    /// Returns whether the expression is a variable or a part of one, such as `results.a[0]`. `key` is the
    /// name that is looked up in its value, if the text gives it.
    fn visit_path(&mut self, expression: &mut IdedExpr, key: Option<&str>) -> Result<bool, String> {
        self.operations += 1;
        match &mut expression.expr {
            Expr::Ident(name) => return self.visit_name(name, key),
            Expr::Select(select) => {
                return self.visit_path(&mut select.operand, Some(&select.field));
            }
            Expr::Call(CallExpr { func_name, args, .. }) if func_name == INDEX => {
                let [operand, index] = &mut args[..] else { return Ok(false) };
                self.visit(index)?;
                let key = match &index.expr {
                    Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
                    _ => None,
                };
                return self.visit_path(operand, key);
            }
            Expr::Call(CallExpr { func_name, target, args }) => {
                let is_named = func_name.starts_with(char::is_alphabetic);
                if is_named
                    && LIBRARY.function(func_name).is_none()
                    && !OWN_FUNCTIONS.contains(&&**func_name)
                {
                    return Err(format!("there is no function {func_name}"));
                }
                if COMPARISONS.contains(&&**func_name) {
                    self.check_comparison(args)?;
                }
                target
                    .as_deref_mut()
                    .into_iter()
                    .chain(args)
                    .try_for_each(|own| self.visit(own))?;
            }
            Expr::Comprehension(each) => {
                let element = self.type_of(&each.iter_range).map(|_| Type::Text);
                self.visit(&mut each.iter_range)?;
                self.locals.push((each.iter_var.clone(), element));
                for part in [
                    &mut each.accu_init,
                    &mut each.loop_cond,
                    &mut each.loop_step,
                    &mut each.result,
                ] {
                    self.visit(part)?;
                }
                self.locals.pop();
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|own| self.visit(own))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value))?;
                    }
                }
            }
            Expr::Struct(own) => return Err(format!("there is no type {}", own.type_name)),
            Expr::Literal(LiteralValue::String(text)) => {
                self.operations += text.inner().len() / VALUE_BYTES
            }
            Expr::Literal(_) | Expr::Unspecified => {}
        }
        Ok(false)
    }

    fn check_comparison(&self, operands: &[IdedExpr]) -> Result<(), String> {
        let types = operands.iter().filter_map(|own| self.type_of(own)).collect_vec();
        if types.iter().all_equal() {
            Ok(())
        } else if types.contains(&Type::Texts) || types.contains(&Type::Results) {
            Err("it compares a whole list with one value; take one result, as in results.STAGE[0]"
                .into())
        } else {
            Err("it compares text with a number or a bool; use double(), int(), json() or quotes"
                .into())
        }
    }

    fn type_of(&self, expression: &IdedExpr) -> Option<Type> {
        let part_of = |whole| match self.type_of(whole)? {
            Type::Results => Some(Type::Texts),
            Type::Texts => Some(Type::Text),
            _ => None,
        };
        match &expression.expr {
            Expr::Ident(name) => match self.locals.iter().rfind(|(own, _)| own == name) {
                Some((_, known)) => *known,
                None if name == RESULTS => Some(Type::Results),
                None => (name == ENV).then_some(Type::Texts),
            },
            Expr::Select(select) if !select.test => part_of(&select.operand),
            Expr::Call(call) if call.func_name == INDEX => part_of(call.args.first()?),
            Expr::Literal(LiteralValue::String(_)) => Some(Type::Text),
            Expr::Literal(LiteralValue::Null | LiteralValue::Bytes(_)) => None,
            Expr::Literal(_) => Some(Type::NumberOrBool),
            _ => None,
        }
    }

    fn visit_name(&mut self, name: &str, key: Option<&str>) -> Result<bool, String> {
        match (name, key) {
            _ if self.locals.iter().any(|(own, _)| own == name) => {}
            (ENV, _) => {}
            (RESULTS, None) => self.reads.extend(self.parents.values()),
            (RESULTS, Some(stage)) => {
                let Some(&position) = self.parents.get(stage) else {
                    let longer =
                        self.parents.keys().find(|own| own.starts_with(&format!("{stage}-")));
                    let hint = longer
                        .map(|own| format!("; for a name with a hyphen, write results['{own}']"));
                    return Err(format!(
                        "it reads the stage {stage:?}, which is not in needs{}",
                        hint.unwrap_or_default()
                    ));
                };
                self.reads.insert(position);
            }
            // A name with @ is a macro's accumulator.
            _ if name.starts_with('@') || TYPES.contains(&name) => return Ok(false),
            _ => return Err(format!("there is no variable {name}; there are {RESULTS} and {ENV}")),
        }
        Ok(true)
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
