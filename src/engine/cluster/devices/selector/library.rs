//! What a selector can name: the variable `device`, and Kubernetes' functions for quantities and versions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelMap, CelMapKey, Type};
use cel::common::value::{CowVal, Val};
use cel::extractors::{Arguments, This};
use cel::objects::Opaque;
use cel::{
    Context, DeclarationError, Env, ExecutionError, IdedExpr, ResolveResult, RuntimeOptions, Value,
    extensions,
};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

use crate::engine::model::{Amount, Attribute, DeviceFacts, Name, Text, thousandths};

/// In one selector. To compile one costs far more than a step.
const MOST_PATTERNS: usize = 32;
const MOST_REGEX_BYTES: usize = 256 << 10;

static ENVIRONMENT: LazyLock<Result<Arc<Env>, Text>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(RuntimeOptions::default().with_interrupt_check_frequency(1));
    type Library = fn(&mut Env) -> Result<(), DeclarationError>;
    let all: [Library; 6] = [
        extensions::bindings,
        extensions::two_var_comprehensions,
        extensions::lists,
        extensions::network,
        extensions::sets,
        extensions::strings,
    ];
    all.into_iter()
        .try_for_each(|own| env.add_extension(own))
        .map_err(|error| error.to_string())?;
    Ok(Arc::new(env))
});

pub fn parse(text: &str) -> Result<IdedExpr, Text> {
    ENVIRONMENT.clone()?.parser().parse(text).map_err(|failure| {
        let first = failure.errors.iter().take(1);
        first.map(|error| format!("{} (at character {})", error.msg, error.pos.1)).join("").into()
    })
}

pub fn variable(device: &DeviceFacts) -> Result<Box<dyn Val>, ExecutionError> {
    let attributes = device.attributes.iter().map(|(name, attribute)| {
        let value = match attribute {
            Attribute::Int(number) => Value::Int(*number),
            Attribute::Bool(holds) => Value::Bool(*holds),
            Attribute::Text(text) => text.to_string().into(),
            Attribute::Version(text) => version(text, false)?,
        };
        Ok((name, value))
    });
    let attributes: Result<Vec<_>, ExecutionError> = attributes.collect();
    let capacity = device.capacity.iter().map(|(name, amount)| (name, Quantity(amount).into()));
    let fields: [(&str, Box<dyn Val>); 4] = [
        ("driver", Value::from(device.id.driver.as_str()).try_into()?),
        ("allowMultipleAllocations", Value::Bool(device.is_shared).try_into()?),
        ("attributes", Box::new(ByDomain::new(attributes?, &device.id.driver)?)),
        ("capacity", Box::new(ByDomain::new(capacity, &device.id.driver)?)),
    ];
    let fields = fields.map(|(name, value)| (CelMapKey::from(name), value));
    Ok(Box::new(CelMap::from(HashMap::from(fields))))
}

/// A map of domains, which gives an empty map for a domain that it lacks.
#[derive(Clone, Debug)]
struct ByDomain(CelMap<'static>);

impl ByDomain {
    fn new<'n>(
        values: impl IntoIterator<Item = (&'n Name, Value)>,
        driver: &str,
    ) -> Result<Self, ExecutionError> {
        let mut domains: HashMap<&str, HashMap<String, Value>> = HashMap::new();
        for (name, value) in values {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            domains.entry(domain).or_default().insert(name.into(), value);
        }
        let entries = domains.into_iter().map(|(domain, values)| {
            Ok((CelMapKey::from(domain.to_owned()), Value::from(values).try_into()?))
        });
        entries.collect::<Result<HashMap<_, Box<dyn Val>>, _>>().map(|map| Self(map.into()))
    }
}

impl Val for ByDomain {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Indexer for ByDomain {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match self.0.contains(domain)? {
            true => Indexer::get(&self.0, domain),
            false => Ok(CowVal::owned(CelMap::default())),
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Indexer::get(&*self, domain).map(CowVal::into_owned)
    }
}

/// In thousandths.
#[derive(Debug, PartialEq, Eq)]
struct Quantity(Amount);

/// Without build metadata, which does not count in comparisons.
#[derive(Debug, PartialEq, Eq)]
struct Version(semver::Version);

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

impl Opaque for Version {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Semver"
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        Self::Opaque(Arc::new(quantity))
    }
}

fn quantity(text: &str) -> ResolveResult {
    let (sign, size) = text.strip_prefix('-').map_or((1, text), |size| (-1, size));
    let size = thousandths(size)
        .map_err(|error| ExecutionError::function_error("quantity", format!("{text:?} {error}")))?;
    Ok(Quantity(sign * size).into())
}

/// To normalize is to drop a leading `v` and leading zeros, and to add a missing minor or patch number.
fn version(text: &str, normalizes: bool) -> ResolveResult {
    let mut text = text.to_owned();
    if normalizes {
        let bare = text.strip_prefix('v').unwrap_or(&text);
        let (numbers, rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let numbers =
            numbers.split('.').map(|own| own.parse().map_or(own.into(), |it: u64| it.to_string()));
        text = numbers.pad_using(3, |_| "0".into()).join(".") + rest;
    }
    let parsed = semver::Version::parse(&text)
        .map_err(|error| ExecutionError::function_error("semver", format!("{text:?}: {error}")))?;
    Ok(Value::Opaque(Arc::new(Version(semver::Version {
        build: semver::BuildMetadata::EMPTY,
        ..parsed
    }))))
}

fn version_of(arguments: &[Value]) -> ResolveResult {
    match arguments {
        [Value::String(text)] => version(text, false),
        [Value::String(text), Value::Bool(normalizes)] => version(text, *normalizes),
        _ => Err(ExecutionError::function_error("semver", "it takes a string, and perhaps a bool")),
    }
}

fn opaque<T: Opaque>(value: &Value) -> Result<&T, ExecutionError> {
    let own = if let Value::Opaque(own) = value { own.downcast_ref() } else { None };
    own.ok_or_else(|| ExecutionError::UnexpectedType {
        got: value.type_of().to_string(),
        want: "a quantity or a version".into(),
    })
}

fn compare(one: &Value, other: &Value) -> Result<Ordering, ExecutionError> {
    match opaque::<Quantity>(one) {
        Ok(one) => Ok(one.0.cmp(&opaque::<Quantity>(other)?.0)),
        Err(_) => Ok(opaque::<Version>(one)?.0.cmp(&opaque::<Version>(other)?.0)),
    }
}

/// Takes a quantity or an integer.
fn amount(value: &Value) -> Result<Amount, ExecutionError> {
    match value {
        Value::Int(number) => Ok(Amount::from(*number) * 1000),
        _ => opaque::<Quantity>(value).map(|own| own.0),
    }
}

fn as_integer(value: &Value) -> Result<Option<i64>, ExecutionError> {
    amount(value).map(|own| (own % 1000 == 0).then(|| (own / 1000).try_into().ok())?)
}

pub fn functions<'v>() -> Result<Context<'static, 'v>, Text> {
    let mut context = Context::with_env(ENVIRONMENT.clone()?);
    add_functions(&mut context).map_err(|error| error.to_string())?;
    Ok(context)
}

fn add_functions(context: &mut Context) -> Result<(), DeclarationError> {
    context.add_function("quantity", |text: Arc<String>| quantity(&text))?;
    context.add_function("isQuantity", |text: Arc<String>| quantity(&text).is_ok())?;
    context.add_function("semver", |Arguments(all): Arguments| version_of(&all))?;
    context.add_function("isSemver", |Arguments(all): Arguments| version_of(&all).is_ok())?;
    type Comparison = fn(Ordering) -> Value;
    let comparisons: [(&str, Comparison); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isLessThan", |order| order.is_lt().into()),
        ("isGreaterThan", |order| order.is_gt().into()),
    ];
    for (name, result) in comparisons {
        context.add_function(name, move |This(one): This<Value>, other: Value| {
            compare(&one, &other).map(result)
        })?;
    }
    for (name, sign) in [("add", 1), ("sub", -1)] {
        context.add_function(
            name,
            move |This(one): This<Value>, other: Value| -> ResolveResult {
                Ok(Quantity(amount(&one)?.saturating_add(amount(&other)?.saturating_mul(sign)))
                    .into())
            },
        )?;
    }
    context
        .add_function("sign", |This(own): This<Value>| amount(&own).map(|it| it.signum() as i64))?;
    context.add_function("isInteger", |This(own): This<Value>| {
        as_integer(&own).map(|it| it.is_some())
    })?;
    context.add_function("asInteger", |This(own): This<Value>| {
        as_integer(&own)?.ok_or(ExecutionError::function_error("asInteger", "it is not an integer"))
    })?;
    context.add_function("asApproximateFloat", |This(own): This<Value>| {
        amount(&own).map(|it| it as f64 / 1000.)
    })?;
    for (position, name) in ["major", "minor", "patch"].into_iter().enumerate() {
        context.add_function(name, move |This(own): This<Value>| {
            opaque(&own).map(|Version(it)| [it.major, it.minor, it.patch][position] as i64)
        })?;
    }
    let compiled = Mutex::new(Vec::<Regex>::new());
    context.add_function(
        "matches",
        move |This(text): This<Arc<String>>, pattern: Arc<String>| -> ResolveResult {
            let failed = |cause: String| ExecutionError::function_error("matches", cause);
            let mut compiled = compiled.lock().map_err(|error| failed(error.to_string()))?;
            if let Some(regex) = compiled.iter().find(|own| own.as_str() == *pattern) {
                return Ok(regex.is_match(&text).into());
            } else if compiled.len() >= MOST_PATTERNS {
                return Err(failed(format!("it has more than {MOST_PATTERNS} patterns")));
            }
            let regex = RegexBuilder::new(&pattern).size_limit(MOST_REGEX_BYTES).build();
            let regex = regex.map_err(|error| failed(error.to_string()))?;
            Ok(compiled.push_mut(regex).is_match(&text).into())
        },
    )
}
