//! Keeps the docs true: their tables, their examples and their links.

use std::path::{Path, PathBuf};

use cnn_tui::app::{Action, commands, keys};
use cnn_tui::report::table::markdown;
use itertools::Itertools;

use crate::common::Scratch;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = walkdir::WalkDir::new(root().join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [files("docs", "md"), files("README.md", "md")].concat()
}

/// Every fenced block in a language.
fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, text): (PathBuf, String)| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect_vec()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// `UPDATE_DOCS=1 cargo test docs` writes the file instead.
fn assert_generated(name: &str, expected: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(root().join(name), expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(root().join(name)).unwrap() == expected,
        "{name} is out of date; run `UPDATE_DOCS=1 cargo test docs`"
    );
}

#[test]
fn the_page_of_keys_is_the_key_table() {
    let mut page =
        "# Keys and commands\n\nA key means the same in every view. `?` shows this page in the explorer.\n".to_owned();
    for (title, bindings) in keys::GROUPS {
        let row = |binding: &keys::Binding| {
            format!(
                "| {} | {} |\n",
                binding.keys.iter().map(|(name, _)| format!("`{name}`")).join(" "),
                markdown(binding.help)
            )
        };
        page += &format!("\n## {title}\n\n| Key | Effect |\n|---|---|\n{}", bindings.iter().map(row).join(""));
    }
    let row = |command: cnn_tui::app::Command| {
        format!(
            "| `{}` | {} |\n",
            format!(":{} {}", command.name, command.arguments).trim_end().replace('|', "\\|"),
            command.about
        )
    };
    page += &format!(
        "\n## Commands\n\nType `:` first. Tab completes, and ↑ recalls. [Lessons](lessons.md) use the same commands.\n\n| Command | Effect |\n|---|---|\n{}",
        commands().into_iter().map(row).join("")
    );
    assert_generated("docs/keys.md", &page);
}

#[test]
fn the_schema_is_the_loaders() {
    assert_generated("docs/preset.schema.json", &Scratch::new().run("schema"));
}

/// An example's first line is a comment with its file's name, and maybe its parameter count: `# net.yaml: 1,234`.
#[test]
fn the_yaml_examples_load() {
    let scratch = Scratch::new();
    let examples = blocks("yaml");
    let named = examples.iter().map(|example| {
        let mut words = example.lines().next().unwrap().split([' ', ':']).filter(|word| !word.is_empty()).skip(1);
        let name = words
            .next()
            .filter(|name| name.ends_with(".yaml"))
            .unwrap_or_else(|| panic!("this example has no name:\n{example}"));
        scratch.write(name, example);
        (name, words.next(), example)
    });
    for (name, params, example) in named.collect_vec() {
        if example.contains("\nsteps:") {
            scratch.run(&format!("lesson {name} --check"));
        } else if let Some(params) = params {
            assert_eq!(
                scratch.json(&format!("summary {name}"))["params"].to_string(),
                params.replace(',', ""),
                "{name}"
            );
        }
    }
    assert!(examples.len() >= 6);
}

#[test]
fn the_commands_in_the_docs_parse() {
    let scripts = blocks("sh").concat().replace("\\\n", "");
    let lines = scripts
        .lines()
        .filter_map(|line| line.find("cnn-tui ").map(|at| &line[at..]).filter(|_| !line.contains("cargo")))
        .collect_vec();
    for line in &lines {
        let words = shlex::split(&line.replace("$SLURM_ARRAY_TASK_ID", "1"))
            .unwrap()
            .into_iter()
            .take_while(|word| !word.starts_with(['>', '|', '&']));
        cnn_tui::cli::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
    for (path, text) in pages().into_iter().filter(|(path, _)| !path.ends_with("keys.md")) {
        let typed = text
            .split('`')
            .skip(1)
            .step_by(2)
            .filter_map(|code| code.strip_prefix(':'))
            .filter(|command| command.contains(' '));
        typed.for_each(|command| {
            drop(Action::read(command).unwrap_or_else(|error| panic!("{}: {command}: {error}", path.display())))
        });
    }
    assert!(lines.len() >= 20);
}

#[test]
fn links_lead_somewhere() {
    for (path, text) in pages() {
        for target in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|target| !target.contains("://"))
        {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let order = table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect_vec();
    for (path, text) in files("src", "rs") {
        let own = path
            .strip_prefix(root().join("src"))
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs")
            .to_owned();
        let Some(rank) = order.iter().position(|module| *module == own) else {
            assert!(["lib", "main"].contains(&own.as_str()), "{own} is not in the table");
            continue;
        };
        let code = if path.iter().any(|part| part.to_string_lossy().starts_with("tests")) {
            ""
        } else {
            text.split("\nmod tests {").next().unwrap()
        };
        for above in &order[..rank] {
            assert!(
                !code.contains(&format!("crate::{above}::")) && !code.contains(&format!("crate::{above};")),
                "{} uses {above}",
                path.display()
            );
        }
        assert!(own == "engine" || !code.contains("dfdx::"), "{} uses dfdx", path.display());
    }
}
