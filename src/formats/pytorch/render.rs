//! Writes the classes out, naming each and finding the arguments that it needs.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::layers::{ACTIVATION, Argument, CHANNELS};
use super::modules::{Class, Library, Maker, Member, is_attribute, is_numbered, is_reserved};
use super::{in_docstring, string};

const TAKEN: [&str; 9] =
    ["Net", "Tensor", "OrderedDict", "ChannelShuffle", "ChannelSlice", "StochasticDepth", "None", "True", "False"];

/// Lets a module keep its mode and a layer under one name.
const SETTING_THE_MODE: [&str; 4] = [
    "if name == \"training\":",
    "    self.__dict__[name] = value",
    "else:",
    "    super().__setattr__(name, value)  # type: ignore[arg-type]",
];

struct Signature {
    name: String,
    /// Each parameter's name and type, and one of the layers' arguments that it stands for.
    parameters: Vec<(String, &'static str, usize)>,
    /// What to write for each of the layers' arguments: a parameter, or the value that all instances share.
    written: Vec<String>,
}

pub fn classes(library: &Library, initialisation: &[String]) -> String {
    let mut taken: HashSet<String> = TAKEN.map(String::from).into();
    let signatures = (0..library.classes.len())
        .map(|index| signature(&library.classes[index], class_name(library, index, &mut taken)))
        .collect_vec();
    let class = |(index, class): (usize, &Class)| {
        let is_net = index + 1 == signatures.len();
        Writer { signatures: &signatures, own: &signatures[index], arguments: &class.instances[0] }
            .class(class, is_net.then_some(initialisation))
    };
    library.classes.iter().enumerate().map(class).join("\n\n")
}

fn camel_case(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// Variants of one block are told apart by a member that one has and the other lacks.
fn class_name(library: &Library, index: usize, taken: &mut HashSet<String>) -> String {
    let template = &library.classes[index].template;
    if index + 1 == library.classes.len() {
        return "Net".to_owned();
    }
    let base = Some(camel_case(&template.name))
        .filter(|name| name.starts_with(char::is_alphabetic))
        .unwrap_or_else(|| "Block".to_owned());
    let first = library
        .classes
        .iter()
        .map(|class| &class.template)
        .find(|other| other.name == template.name)
        .unwrap_or(template);
    let only_in = |these: &[Member], those: &[Member], word: &str| {
        let extra = these.iter().filter(|(name, _)| those.iter().all(|(other, _)| other != name));
        extra.map(|(name, _)| format!("{base}{word}{}", camel_case(name))).take(1).collect_vec()
    };
    let described =
        [only_in(&template.members, &first.members, "With"), only_in(&first.members, &template.members, "Without")]
            .concat();
    let mut candidates =
        [base.clone()].into_iter().chain(described).chain((2..).map(|number| format!("{base}V{number}")));
    candidates.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

fn signature(class: &Class, name: String) -> Signature {
    let first = &class.instances[0];
    let column = |index: usize| {
        (first[index].role, class.instances.iter().map(|instance| instance[index].value.as_str()).collect_vec())
    };
    let channels = (0..first.len()).filter(|&index| first[index].role == CHANNELS);
    let first_channels = channels.clone().next().map(column);
    let last_channels = channels.clone().next_back().map(column);
    let mut names = HashMap::new();
    let mut parameters = Vec::<(String, &str, usize)>::new();
    let mut uses: HashMap<&str, usize> = HashMap::new();
    let written = (0..first.len()).map(|index| {
        let key = column(index);
        if key.1.iter().all_equal() {
            return first[index].value.clone();
        }
        let stem = match key.0 {
            CHANNELS if Some(&key) == first_channels.as_ref() => {
                if first_channels == last_channels {
                    CHANNELS
                } else {
                    "in_channels"
                }
            }
            CHANNELS if Some(&key) == last_channels.as_ref() => "out_channels",
            CHANNELS => "mid_channels",
            role => role,
        };
        let kind = python_type(key.0, &key.1);
        let name = names.entry(key).or_insert_with(|| {
            let count = *uses.entry(stem).and_modify(|count| *count += 1).or_insert(1);
            let name = if count == 1 { stem.to_owned() } else { format!("{stem}{count}") };
            parameters.push((name.clone(), kind, index));
            name
        });
        name.clone()
    });
    let written = written.collect();
    parameters.sort_by_key(|(name, ..)| !name.contains(CHANNELS));
    Signature { name, parameters, written }
}

fn python_type(role: &str, values: &[&str]) -> &'static str {
    match values {
        _ if role == ACTIVATION => "type[nn.Module]",
        ["True" | "False", ..] => "bool",
        _ if values.iter().any(|value| value.starts_with('(')) => "int | tuple[int, ...]",
        _ if values.iter().all(|value| value.parse::<i64>().is_ok()) => "int",
        _ => "float",
    }
}

struct Writer<'a> {
    signatures: &'a [Signature],
    own: &'a Signature,
    arguments: &'a [Argument],
}

fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("    {}", line.replace('\n', "\n    ")))
}

/// `open`, the items and `close`: on one line if that is short, and otherwise an item to a line.
fn bracketed(open: &str, items: Vec<String>, close: &str, room: usize) -> String {
    let line = format!("{open}{}{close}", items.join(", "));
    if line.len() <= room && !line.contains('\n') {
        return line;
    }
    format!("{open}\n{}\n{close}", indented(items.into_iter().map(|item| item + ",")).join("\n"))
}

impl Writer<'_> {
    fn class(&self, class: &Class, initialisation: Option<&[String]>) -> String {
        let template = &class.template;
        let is_list = is_numbered(&template.members) && initialisation.is_none();
        let mut body = if is_list {
            vec![bracketed(
                "super().__init__([",
                template.members.iter().map(|(_, maker)| self.maker(maker)).collect(),
                "])",
                0,
            )]
        } else {
            let assignment = |(name, maker): &Member| match self.maker(maker) {
                made if is_attribute(name) => format!("self.{name} = {made}"),
                made if is_reserved(name) => format!("self._modules[{}] = {made}", string(name)),
                made => format!("self.add_module({}, {made})", string(name)),
            };
            ["super().__init__()".to_owned()].into_iter().chain(template.members.iter().map(assignment)).collect()
        };
        body.extend(initialisation.unwrap_or_default().iter().cloned());

        let method = |name: &str, parameters: Vec<String>, returns: &str, body: Vec<String>| {
            let head = bracketed(
                &format!("def {name}("),
                [vec!["self".to_owned()], parameters].concat(),
                &format!(") -> {returns}:"),
                110,
            );
            indented([head].into_iter().chain(indented(body))).join("\n") + "\n"
        };
        let parameters = self.own.parameters.iter().map(|(name, kind, _)| format!("{name}: {kind}")).collect();
        let inputs = template.inputs.iter().map(|input| format!("{input}: Tensor")).collect();
        let returns = if template.outputs == 1 { "Tensor" } else { "tuple[Tensor, ...]" };
        let about = class.block.as_ref().filter(|block| !block.about.is_empty());
        let docstring =
            about.map(|block| format!("    \"\"\"{}\"\"\"\n", in_docstring(&block.about, 104).replace('\n', "\n    ")));
        let mut methods = vec![
            method("__init__", parameters, "None", body),
            method("forward", inputs, returns, template.forward.clone()),
        ];
        if template.members.iter().any(|(name, _)| name == "training") {
            let parameters = vec!["name: str".to_owned(), "value: object".to_owned()];
            methods.push(method("__setattr__", parameters, "None", SETTING_THE_MODE.map(String::from).into()));
        }
        format!(
            "class {}(nn.{}):\n{}",
            self.own.name,
            if is_list { "ModuleList" } else { "Module" },
            docstring.into_iter().chain(methods).join("\n")
        )
    }

    fn maker(&self, maker: &Maker) -> String {
        let written = &self.own.written;
        match maker {
            Maker::Layer("", range) => format!("{}()", written[range.start]),
            Maker::Layer(class, range) => {
                let argument = |index: usize| match &self.arguments[index].keyword {
                    None => Some(written[index].clone()),
                    Some((keyword, default)) => {
                        (written[index] != *default).then(|| format!("{keyword}={}", written[index]))
                    }
                };
                format!("{class}({})", range.clone().filter_map(argument).join(", "))
            }
            Maker::Class(class, range) => {
                let Signature { name, parameters, .. } = &self.signatures[*class];
                let argument = |(name, _, index): &(String, &str, usize)| match &written[range.start + index] {
                    value if name.contains(CHANNELS) => value.clone(),
                    value => format!("{name}={value}"),
                };
                bracketed(&format!("{name}("), parameters.iter().map(argument).collect(), ")", 100)
            }
            Maker::Sequential(members) if is_numbered(members) => {
                bracketed("nn.Sequential(", members.iter().map(|(_, maker)| self.maker(maker)).collect(), ")", 0)
            }
            Maker::Sequential(members) if members.iter().all(|(name, _)| is_attribute(name)) => {
                let members = members.iter().map(|(name, maker)| format!("{name}={}", self.maker(maker)));
                bracketed("nn.Sequential(OrderedDict(", members.collect(), "))", 0)
            }
            Maker::Sequential(members) => {
                let members = members.iter().map(|(name, maker)| format!("({}, {})", string(name), self.maker(maker)));
                bracketed("nn.Sequential(OrderedDict([", members.collect(), "]))", 0)
            }
        }
    }
}
