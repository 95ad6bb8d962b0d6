//! A JSON Schema of the preset format, made from the tables that the loader itself uses.

use serde_json::{Map, Value, json};

use super::document::{KEYS, MINI_KEYS};
use super::expand::{COMMON_KEYS, STRUCTURES};
use super::{Kind, blocks, edit, knobs, leaves};
use crate::run::Setting;

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

/// An object of just these keys, and the user's own `x-` ones. Editors see `<<` as a key too.
fn object<'a>(keys: impl IntoIterator<Item = &'a str>, value: impl Fn(&str) -> Value) -> Value {
    let properties: Map<String, Value> = keys.into_iter().map(|key| (key.to_owned(), value(key))).collect();
    json!({ "properties": properties, "patternProperties": { "^(x-|<<$)": true }, "additionalProperties": false })
}

/// Nearly any value may be an expression, so the schema holds the keys and the nesting, and leaves values to the loader.
fn argument(key: &str) -> Value {
    match key {
        "layers" | "then" | "else" | "input0" | "input1" | "edge" => reference("layers"),
        "branch" | "shortcut" => reference("branch"),
        "branches" => json!({ "type": "array", "items": reference("branch") }),
        "let" => json!({ "type": "object" }),
        "padding" => json!({ "examples": ["same", "valid", 1] }),
        "init" => json!({ "examples": ["he", "uniform", "zero"] }),
        "mode" => json!({ "examples": ["nearest", "bilinear", "zeros", "reflect", "replicate", "circular"] }),
        _ => json!(true),
    }
}

fn top_level(key: &str) -> Value {
    let named = |value: Value| json!({ "type": "object", "additionalProperties": value });
    match key {
        "about" | "source" | "differs" => json!({ "type": "string" }),
        "year" | "classes" => json!({ "type": "integer", "minimum": 1 }),
        "extends" => json!({ "type": "string", "examples": super::names() }),
        "input" => {
            json!({ "description": "[channels, height, width]", "type": ["array", "string"], "minItems": 3, "maxItems": 3 })
        }
        "knobs" => named(object(knobs::KEYS, |_| json!(true))),
        "set" => json!({ "type": "object" }),
        "blocks" => named(
            json!({ "if": { "type": "array" }, "then": reference("layers"), "else": object(blocks::KEYS, argument) }),
        ),
        "edits" => {
            let keys = edit::VERBS.iter().flat_map(|(verb, keys)| [verb].into_iter().chain(*keys)).copied();
            json!({ "type": "array", "items": object(keys, |_| json!(true)) })
        }
        "train" => object(Setting::KEYS, |key| json!({ "examples": Setting::choices(key) })),
        "mini" => object(MINI_KEYS, top_level),
        _ => argument(key),
    }
}

pub fn schema() -> Value {
    let with_common = |keys: &[&str], value: fn(&str) -> Value| object(keys.iter().copied().chain(COMMON_KEYS), value);
    let built_in = leaves::all()
        .map(|(kind, _, keys)| (kind, keys))
        .chain(STRUCTURES)
        .map(|(kind, keys)| (kind.to_owned(), with_common(keys, argument)));
    let shared = blocks::shared().iter().map(|definition| {
        let mut block = with_common(&Kind::Block(definition.clone()).keys(), |_| json!(true));
        block["description"] = definition.info.about.clone().into();
        (definition.name.clone(), block)
    });
    let kinds: Map<String, Value> = built_in.chain(shared).collect();
    let names: Vec<String> = kinds.keys().cloned().collect();
    let mut properties = kinds;
    properties.extend(["then", "else"].map(|key| (key.to_owned(), argument(key))));

    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A cnn-tui preset",
        "type": "object",
        "anyOf": [{ "required": ["input", "layers"] }, { "required": ["extends"] }, { "required": ["blocks"] }],
        "definitions": {
            "layers": {
                "description": "A layer, or a list of them. Any other name is a block of the preset's own.",
                "type": ["string", "object", "array"],
                "examples": names,
                "properties": properties,
                "items": reference("layers"),
            },
            "branch": { "if": { "type": "object", "required": ["layers"] }, "then": object(["name", "if", "layers"], argument), "else": reference("layers") },
        },
    });
    if let (Some(schema), Value::Object(keys)) = (schema.as_object_mut(), object(KEYS, top_level)) {
        schema.extend(keys);
    }
    schema
}
