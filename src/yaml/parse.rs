//! From text to a tree. Aliases share their target, and are measured so that they cannot explode.

use std::collections::HashMap;
use std::sync::Arc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Entry, File, Map, Place, Result, Value, Yaml};

const MAX_VALUES: usize = 3_000_000;
const MAX_DEPTH: usize = 128;

/// A value with the size and depth that it has once its aliases are written out.
#[derive(Clone)]
struct Measured {
    yaml: Yaml,
    values: usize,
    depth: usize,
}

struct Reader<'a> {
    file: &'a Arc<File>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Measured>,
    letters: Vec<char>,
    /// Where the latest list or map ended.
    closing: usize,
}

impl Yaml {
    pub fn parse(file: &Arc<File>) -> Result<Self> {
        // Text copied from a web page or a slide has non-breaking spaces, which nobody can see.
        let text = file.text.replace('\u{a0}', " ");
        let mut reader = Reader {
            file,
            parser: Parser::new_from_str(&text),
            anchors: HashMap::new(),
            letters: text.chars().collect(),
            closing: 0,
        };
        let mut document: Option<Self> = None;
        loop {
            match reader.next()? {
                (Event::DocumentStart(_), _) => {
                    let read =
                        reader.value(0)?.map(|read| read.yaml).filter(|yaml| !matches!(*yaml.value, Value::Null));
                    if let (Some(_), Some(second)) = (&document, &read) {
                        return Err(
                            second.error("a second YAML document starts here; a file holds one, so remove the `---`")
                        );
                    }
                    document = document.or(read);
                }
                (Event::StreamEnd, place) => {
                    return document.ok_or_else(|| Place { chars: 0..0, ..place }.error("the file is empty"));
                }
                _ => {}
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place)> {
        let place = |start: usize, end: usize| Place { file: self.file.clone(), chars: start..end };
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, place(span.start.index(), span.end.index()))),
            None => Ok((Event::StreamEnd, place(0, 0))),
            Some(Err(error)) => {
                let at = place(error.marker().index(), error.marker().index());
                let line = self.file.text.lines().nth(at.position().0 - 1).unwrap_or_default();
                Err(at.error(format!("this is not valid YAML: {}{}", error.info(), likely_cause(line))))
            }
        }
    }

    /// The next value, or `None` at the end of the enclosing list or map.
    fn value(&mut self, level: usize) -> Result<Option<Measured>> {
        let (event, mut place) = self.next()?;
        let too_deep = |place: &Place| place.error(format!("values are nested more than {MAX_DEPTH} deep"));
        if level > MAX_DEPTH {
            return Err(too_deep(&place));
        }
        let mut children = Vec::new();
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let target =
                    self.anchors.get(&anchor).ok_or_else(|| place.error("this alias is inside its own anchor"))?;
                return Ok(Some(Measured { yaml: Yaml { place, value: target.yaml.value.clone() }, ..*target }));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Value::Scalar(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_bracketed = matches!(self.letters.get(place.chars.start), Some('[' | '{'));
                while let Some(child) = self.value(level + 1)? {
                    children.push(child);
                }
                if let Some(last) = children.last() {
                    place.chars.end = place.chars.end.max(last.yaml.place.chars.end);
                }
                if is_bracketed {
                    place.chars.end = place.chars.end.max(self.closing + 1);
                }
                let items: Vec<Yaml> = children.iter().map(|child| child.yaml.clone()).collect();
                (if matches!(event, Event::SequenceStart(..)) { Value::List(items) } else { pair_up(&items)? }, anchor)
            }
            _ => {
                self.closing = place.chars.start;
                return Ok(None);
            }
        };
        let values = 1 + children.iter().map(|child| child.values).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if values > MAX_VALUES {
            return Err(place.error("aliases expand this far past the limit of 100,000 layers"));
        }
        if depth > MAX_DEPTH {
            return Err(too_deep(&place));
        }
        let read = Measured { yaml: Yaml { place, value: Arc::new(value) }, values, depth };
        if anchor != 0 {
            self.anchors.insert(anchor, read.clone());
        }
        Ok(Some(read))
    }
}

/// Makes a map of alternating keys and values, with what its `<<` keys merge in.
fn pair_up(items: &[Yaml]) -> Result<Value> {
    let mut map = Map::new();
    let mut merged = Vec::new();
    for [key, value] in items.as_chunks().0 {
        let name = key.scalar("a key")?;
        if name == "<<" {
            merged.extend(value.one_or_more());
        } else if let Some(first) = map.insert(name.to_owned(), Entry { key: key.place.clone(), value: value.clone() })
        {
            return Err(key.error(format!("`{name}` is given twice; it is also on line {}", first.key.position().0)));
        }
    }
    for source in merged {
        for (name, entry) in source.map("what `<<` merges")? {
            map.entry(name.clone()).or_insert_with(|| entry.clone());
        }
    }
    Ok(Value::Map(map))
}

fn likely_cause(line: &str) -> &'static str {
    let code = line.split('#').next().unwrap_or_default();
    let indexes = code.as_bytes().windows(2).any(|pair| pair[0].is_ascii_alphanumeric() && pair[1] == b'[');
    if code.contains('\t') {
        "; indent with spaces, not tabs"
    } else if code.contains(['：', '，', '\u{3000}', '“', '”']) {
        "; the line has a full-width character where YAML needs a plain one"
    } else if indexes {
        "; inside { } or [ ], put quotes around an expression that has brackets or commas"
    } else if code.contains(": {") && !code.trim_end().ends_with(['}', ']', ','])
        || code.matches(": ").count() > 1 && !code.contains(['{', '['])
    {
        "; put quotes around text that starts with `{` or holds `: `"
    } else {
        ""
    }
}
