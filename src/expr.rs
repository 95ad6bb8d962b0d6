//! The values in presets and lessons, and the arithmetic on them. Expressions are Jinja's, which read like Python's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use minijinja::value::{Object, Rest, ValueKind};
use minijinja::{Environment, ErrorKind, Expression, UndefinedBehavior, Value};

use crate::text;
use crate::yaml::{self, Result, Yaml};

const MAX_EXPRESSION: usize = 400;
const MAX_ITEMS: usize = 100_000;
const MAX_COMPILED: usize = 1024;
const FUNCTIONS: [&str; 9] = ["min", "max", "sum", "len", "ceil", "floor", "int", "round", "make_divisible"];

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::empty();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.add_function("min", |values: Rest<Value>| numbers(&values).map(|all| number(all.fold(f64::MAX, f64::min))));
    engine.add_function("max", |values: Rest<Value>| numbers(&values).map(|all| number(all.fold(f64::MIN, f64::max))));
    engine.add_function("sum", |values: Rest<Value>| numbers(&values).map(|all| number(all.sum())));
    engine.add_function("len", |list: Value| list.len().unwrap_or(1));
    engine.add_function("ceil", |x: f64| number(x.ceil()));
    engine.add_function("floor", |x: f64| number(x.floor()));
    engine.add_function("int", |x: f64| number(x.trunc()));
    engine.add_function("round", |x: f64| number(x.round_ties_even()));
    // The nearest multiple of `step`, but never more than a tenth below `x`: how the mobile networks round widths.
    engine.add_function("make_divisible", |x: f64, step: Option<f64>| {
        let step = step.unwrap_or(8.0);
        let nearest = (((x + step / 2.0) / step).floor() * step).max(step);
        number(if nearest < 0.9 * x { nearest + step } else { nearest })
    });
    engine
});

/// A whole number where it is one, so that it prints and indexes as such.
pub fn number(x: f64) -> Value {
    if x.fract() == 0.0 && x.abs() < 9e15 { Value::from(x as i64) } else { Value::from(x) }
}

pub fn as_number(value: &Value) -> Option<f64> {
    value.is_number().then(|| f64::try_from(value.clone()).ok()).flatten()
}

pub fn as_list(value: &Value) -> Option<Vec<Value>> {
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    is_list.then(|| value.try_iter().ok().map(|items| items.take(MAX_ITEMS).collect())).flatten()
}

fn numbers(values: &[Value]) -> std::result::Result<std::vec::IntoIter<f64>, minijinja::Error> {
    let flat = values.iter().flat_map(|value| as_list(value).unwrap_or_else(|| vec![value.clone()]));
    let all: Option<Vec<f64>> = flat.map(|value| as_number(&value)).collect();
    all.map(Vec::into_iter).ok_or_else(|| minijinja::Error::new(ErrorKind::InvalidOperation, "this takes numbers"))
}

/// A number, a boolean, or a size such as `3x3`.
pub fn constant(text: &str) -> Option<Value> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(whole.into());
    }
    if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        let sides = || {
            text.split(['x', '×']).map(|side| side.parse::<u32>().ok().filter(|&n| n > 0)).collect::<Option<Vec<_>>>()
        };
        return text
            .parse::<f64>()
            .ok()
            .filter(|x| x.is_finite())
            .map(Value::from)
            .or_else(|| sides().map(Value::from));
    }
    ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| (index == 1).into())
}

pub fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Turns a tree into a value, reading each scalar with `scalar`.
fn convert(yaml: &Yaml, scalar: &dyn Fn(&Yaml, &str) -> Result<Value>) -> Result<Value> {
    Ok(match &*yaml.value {
        yaml::Value::Null => Value::from(()),
        yaml::Value::Scalar(text) => scalar(yaml, text.trim())?,
        yaml::Value::List(items) => items.iter().map(|item| convert(item, scalar)).collect::<Result<Vec<_>>>()?.into(),
        yaml::Value::Map(map) => {
            let pairs = map.iter().map(|(key, entry)| Ok((key.clone(), convert(&entry.value, scalar)?)));
            Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?)
        }
    })
}

/// The value as it is written, with nothing evaluated.
pub fn literal(yaml: &Yaml) -> Result<Value> {
    convert(yaml, &|_, text| Ok(constant(text).unwrap_or_else(|| text.into())))
}

/// The variables in reach of an expression.
#[derive(Debug, Clone, Default)]
pub struct Env(Arc<Frame>);

#[derive(Debug, Default)]
struct Frame {
    variables: Vec<(Arc<str>, Value)>,
    outer: Option<Arc<Frame>>,
}

impl Frame {
    fn visible(&self) -> impl Iterator<Item = &(Arc<str>, Value)> {
        std::iter::successors(Some(self), |frame| frame.outer.as_deref()).flat_map(|frame| frame.variables.iter().rev())
    }
}

impl Object for Frame {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Env(self.clone()).get(key.as_str()?)
    }
}

impl Env {
    pub fn with<S: Into<Arc<str>>>(&self, variables: impl IntoIterator<Item = (S, Value)>) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self(Arc::new(Frame { variables, outer: Some(self.0.clone()) }))
    }

    /// Adds a variable, in place while nothing else shares this environment.
    pub fn define(&mut self, name: Arc<str>, value: Value) {
        match Arc::get_mut(&mut self.0) {
            Some(frame) => frame.variables.push((name, value)),
            None => *self = self.with([(name, value)]),
        }
    }

    /// Adds the values under `holder`'s `let`, each of which sees the ones before it.
    pub fn with_lets(&self, holder: &Yaml) -> Result<Self> {
        let lets = holder.section("let")?;
        if lets.len() > 256 {
            return Err(holder.error("`let` holds at most 256 values"));
        }
        let mut env = self.clone();
        for (name, entry) in lets {
            let value = env.eval(&entry.value)?;
            env.define(name[..].into(), value);
        }
        Ok(env)
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        self.0.visible().find(|(known, _)| **known == *name).map(|(_, value)| value.clone())
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.visible().map(|(name, _)| &**name).unique().collect()
    }

    pub fn eval(&self, yaml: &Yaml) -> Result<Value> {
        let value = convert(yaml, &|at, text| self.eval_text(text).map_err(|message| at.error(message)))?;
        if fits(&value, &mut { MAX_ITEMS }, 0) { Ok(value) } else { Err(yaml.error("this value is too large")) }
    }

    /// A word that names no variable stands for itself.
    fn eval_text(&self, text: &str) -> std::result::Result<Value, String> {
        if let Some(value) = constant(text) {
            return Ok(value);
        }
        if is_word(text) {
            return Ok(self.get(text).unwrap_or_else(|| text.into()));
        }
        let result = compile(text)?.eval(Value::from_dyn_object(self.0.clone()));
        if let Some(value) = result.as_ref().ok().filter(|value| !value.is_undefined()) {
            return Ok(value.clone());
        }
        self.check(text)?;
        Err(match result {
            Ok(_) => {
                format!("`{text}` has no value; is an index past the end of its list, or a name after a dot wrong?")
            }
            Err(error) => format!("cannot work out `{text}`: {}", reason(&error)),
        })
    }

    /// Fails on an expression that cannot be read, or that names something unknown.
    pub fn check(&self, text: &str) -> std::result::Result<(), String> {
        let known = [self.names(), FUNCTIONS.to_vec()].concat();
        let strangers =
            compile(text)?.undeclared_variables(false).into_iter().filter(|name| !known.contains(&name.as_str()));
        strangers.min().map_or(Ok(()), |name| {
            let hint = if text.contains("==") { format!(" (a word needs quotes: '{name}')") } else { String::new() };
            Err(text::unknown("name", &name, &known) + &hint)
        })
    }

    /// Text with each `{expression}` replaced by its value.
    pub fn interpolate(&self, yaml: &Yaml) -> Result<String> {
        self.fill(yaml, Err)
    }

    /// [`interpolate`](Self::interpolate), where `instead` stands in for a value that cannot be worked out.
    pub fn fill(&self, yaml: &Yaml, mut instead: impl FnMut(yaml::Error) -> Result<String>) -> Result<String> {
        substitute(yaml, |expression| {
            self.eval(&yaml.with(yaml::Value::Scalar(expression.to_owned())))
                .map(|value| value.to_string())
                .or_else(&mut instead)
        })
    }

    /// [`check`](Self::check)s each `{expression}` in some text.
    pub fn check_text(&self, yaml: &Yaml) -> Result<()> {
        substitute(yaml, |expression| {
            self.check(expression).map(|()| String::new()).map_err(|message| yaml.error(message))
        })
        .map(drop)
    }
}

fn substitute(yaml: &Yaml, mut value_of: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let mut rest = yaml.scalar("text")?;
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('{') {
        let (expression, after) = after.split_once('}').ok_or_else(|| yaml.error("this `{` is never closed"))?;
        text.extend([before, &value_of(expression)?]);
        rest = after;
    }
    Ok(text + rest)
}

fn reason(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

/// A repeat works the same few expressions out thousands of times, so each is compiled once.
fn compile(text: &str) -> std::result::Result<Rc<Expression<'static, 'static>>, String> {
    thread_local! {
        static COMPILED: RefCell<HashMap<String, Rc<Expression<'static, 'static>>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(expression) = compiled.get(text) {
            return Ok(expression.clone());
        }
        if compiled.len() >= MAX_COMPILED {
            compiled.clear();
        }
        let expression = Rc::new(compile_anew(text)?);
        compiled.insert(text.to_owned(), expression.clone());
        Ok(expression)
    })
}

fn compile_anew(text: &str) -> std::result::Result<Expression<'static, 'static>, String> {
    if text.len() > MAX_EXPRESSION {
        return Err(format!("an expression is at most {MAX_EXPRESSION} characters; name its parts under `let`"));
    }
    ENGINE.compile_expression_owned(text.to_owned()).map_err(|error| {
        let is_cut = text.matches('(').count() > text.matches(')').count();
        let hint = if is_cut { "; inside { } or [ ], put quotes around an expression that has commas" } else { "" };
        format!("cannot read the expression `{text}`: {}{hint}", reason(&error))
    })
}

/// Whether a value stays within `budget` items, so that doubling one through `let` cannot exhaust memory.
fn fits(value: &Value, budget: &mut usize, depth: usize) -> bool {
    let cost = 1 + value.as_str().map_or(0, str::len) / 8;
    let Some(left) = budget.checked_sub(cost).filter(|_| depth < 32) else { return false };
    *budget = left;
    let is_map = value.kind() == ValueKind::Map;
    let children = value.as_object().and_then(|_| value.try_iter().ok());
    children.into_iter().flatten().all(|item| {
        let item = if is_map { value.get_item(&item).unwrap_or_default() } else { item };
        fits(&item, budget, depth + 1)
    })
}
