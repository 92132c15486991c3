//! Finds the mistakes in an expression that need no results, and has each read of a variable charged.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::LazyLock;

use cel::common::ast::operators::{
    EQUALS, GREATER, GREATER_EQUALS, INDEX, LESS, LESS_EQUALS, NOT_EQUALS,
};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::{Env, IdedExpr};
use itertools::Itertools;

use super::{CHARGE, Condition, ENV, RESULTS, VALUE_BYTES};

const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const COMPARISONS: [&str; 6] = [EQUALS, NOT_EQUALS, LESS, LESS_EQUALS, GREATER, GREATER_EQUALS];
const OWN_FUNCTIONS: [&str; 2] = ["json", "matches"];

static LIBRARY: LazyLock<Env> = LazyLock::new(Env::stdlib);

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

/// `parents` has the position of each stage that may be read.
pub fn prepare(text: &str, parents: &BTreeMap<&str, usize>) -> Result<Condition, String> {
    let mut expression = LIBRARY.parser().parse(text).map_err(|failure| {
        let errors = failure.errors.iter().take(1);
        errors.map(|error| format!("{} (at character {})", error.msg, error.pos.1)).join("")
    })?;
    let mut preparation =
        Preparation { parents, locals: Vec::new(), operations: 0, reads: BTreeSet::new() };
    preparation.visit(&mut expression)?;
    Ok(Condition { expression, operations: preparation.operations, reads: preparation.reads })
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
