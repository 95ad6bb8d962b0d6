//! The one table of keys. It drives dispatch, the footer, the help and the manual, and holds in every view.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::View::{self, Catalogue, Compare, Data, Diagnose, Inside, Lab, Network, Runs, Search};

pub struct Binding {
    /// Each key's name, and the command that it gives.
    pub keys: &'static [(&'static str, &'static str)],
    pub help: &'static str,
    /// The word for it in the footer, and the views that show it there.
    pub footer: (&'static str, &'static [View]),
}

const fn bind(keys: &'static [(&'static str, &'static str)], help: &'static str) -> Binding {
    Binding { keys, help, footer: ("", &[]) }
}

impl Binding {
    const fn footer(self, word: &'static str, views: &'static [View]) -> Self {
        Self { footer: (word, views), ..self }
    }

    pub fn names(&self) -> String {
        self.keys.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
    }
}

pub const GROUPS: [(&str, &[Binding]); 8] = [
    (
        "Train",
        &[
            bind(&[("space", "train")], "train, pause or resume")
                .footer("train", &[Network, Runs, Diagnose, Inside, Data, Search]),
            bind(&[("r", "toggle residual")], "shortcuts on or off"),
            bind(&[("b", "toggle bn")], "batch norm on or off"),
            bind(&[("z", "toggle zero_init")], "start each residual branch at zero"),
            bind(&[("d", "toggle dropout")], "dropout and stochastic depth on or off"),
            bind(&[("H", "freeze")], "freeze or thaw the selected part"),
            bind(&[("0", "baseline")], "back to the baseline"),
            bind(&[("a", "ablate")], "run every combination of the toggles").footer("ablate", &[Runs]),
            bind(&[("A", "search")], "search for an architecture").footer("search", &[Search]),
            bind(&[("B", "contest")], "train its cells beside published and random ones").footer("contest", &[Search]),
            bind(&[("R", "restart")], "train again from the start"),
        ],
    ),
    (
        "Network",
        &[
            bind(&[("p", "open")], "open a preset or a file").footer("presets", &[Network, Compare]),
            bind(&[("o", "options")], "knobs, input size and training settings")
                .footer("options", &[Network, Runs, Lab, Compare]),
            bind(&[("e", "edit")], "edit the preset in $EDITOR"),
            bind(&[("w", "prompt save")], "save as a preset, PyTorch, ONNX, weights or a figure")
                .footer("save", &[Search]),
            bind(&[("=", "compare")], "compare with another network").footer("compare with", &[Compare]),
        ],
    ),
    (
        "Layers",
        &[
            bind(&[("i", "details")], "details of the selected layer").footer("details", &[Network]),
            bind(&[("P", "diagram")], "the diagram, on the whole screen").footer("diagram", &[Network]),
            bind(&[("/", "prompt find")], "search").footer("search", &[Network]),
            bind(&[("n", "match"), ("N", "match backward")], "next and previous match"),
            bind(&[("F", "prompt filter")], "filter the table"),
            bind(&[("m", "minor")], "hide batch norm and activation rows"),
            bind(&[("c", "columns")], "choose the columns"),
            bind(&[("ctrl-t", "time")], "measure each layer's time on this machine"),
            bind(&[("s", "sort")], "sort by the next column").footer("sort", &[Catalogue]),
            bind(&[("u", "numbers")], "exact numbers, K/M/G, or Chinese units"),
        ],
    ),
    (
        "Build",
        &[
            bind(&[("C", "change")], "change the selected layer or block; ← → step a value")
                .footer("change", &[Network]),
            bind(&[(">", "nudge width"), ("<", "nudge width down")], "make it wider or narrower"),
            bind(&[("}", "nudge kernel"), ("{", "nudge kernel down")], "a larger or a smaller kernel"),
            bind(&[("O", "insert"), ("ins", "insert")], "insert a layer or a block after it")
                .footer("insert", &[Network]),
            bind(&[("Z", "remove"), ("del", "remove")], "remove it"),
            bind(&[("Y", "duplicate")], "duplicate it"),
            bind(&[("J", "wrap")], "put a shortcut around it"),
            bind(&[("V", "mark")], "start a range, to remove, duplicate or wrap"),
            bind(&[("*", "everywhere")], "make the latest edit in every copy of its block"),
            bind(&[("U", "undo"), ("ctrl-r", "redo")], "undo and redo"),
            bind(&[("ctrl-n", "new")], "start from an input and a classifier"),
        ],
    ),
    (
        "Runs and charts",
        &[
            bind(&[("y", "metric")], "what the y axis shows").footer("y axis", &[Runs, Catalogue]),
            bind(&[("t", "along")], "what the x axis shows").footer("x axis", &[Runs, Catalogue]),
            bind(&[("L", "log")], "logarithmic scale"),
            bind(&[("S", "smooth")], "smoothing"),
            bind(&[("v", "hide")], "hide or show the selected run").footer("hide", &[Runs, Diagnose]),
            bind(&[("M", "prompt rename")], "rename it"),
            bind(&[("E", "extend")], "train it as long again").footer("extend", &[Runs]),
            bind(&[("x", "delete"), ("X", "clear")], "take it, or every run, off the list").footer("delete", &[Runs]),
            bind(&[("K", "prompt keep")], "keep the runs in a folder of your own").footer("keep", &[Runs]),
            bind(&[("W", "prompt export")], "export the chart or table in focus")
                .footer("export", &[Runs, Diagnose, Catalogue]),
        ],
    ),
    (
        "Pictures and lessons",
        &[
            bind(&[(".", "next-image"), (",", "next-image backward")], "next and previous image")
                .footer("next image", &[Inside]),
            bind(&[(")", "next-class"), ("(", "next-class backward")], "Grad-CAM for the next and previous class")
                .footer("class", &[Inside]),
            bind(&[("I", "prompt image")], "use your own picture").footer("your picture", &[Inside, Lab]),
            bind(&[("T", "lesson")], "lessons").footer("lessons", &[Network, Lab]),
            bind(&[("]", "step next"), ("[", "step previous")], "next and previous step of the lesson"),
            bind(&[("\\", "step again")], "set the lesson's step up again"),
        ],
    ),
    (
        "Move",
        &[
            bind(
                &[
                    ("1", "view network"),
                    ("2", "view runs"),
                    ("3", "view diagnose"),
                    ("4", "view inside"),
                    ("5", "view data"),
                    ("6", "view lab"),
                    ("7", "view compare"),
                    ("8", "view catalogue"),
                    ("9", "view search"),
                ],
                "go to a view",
            ),
            bind(&[("tab", "focus"), ("shift-tab", "unfocus")], "next and previous pane")
                .footer("pane", &[Network, Runs, Diagnose, Inside, Data, Lab, Catalogue, Search]),
            bind(&[("f", "fill")], "let the pane fill the screen").footer("fill", &[Network, Inside, Data]),
            bind(
                &[("↑", "go up"), ("↓", "go down"), ("k", "go up"), ("j", "go down")],
                "select a layer, a run or a row",
            ),
            bind(
                &[("←", "go left"), ("→", "go right"), ("h", "go left"), ("l", "go right")],
                "fold, or move the cursor or the value",
            ),
            bind(&[("pgup", "go page-up"), ("pgdn", "go page-down")], "ten rows at a time"),
            bind(
                &[("g", "go first"), ("G", "go last"), ("home", "go first"), ("end", "go last")],
                "to the first or last",
            ),
            bind(&[("enter", "go enter")], "fold, open, or take a run's settings").footer("open", &[Catalogue]),
            bind(&[("+", "go more"), ("-", "go less")], "unfold or fold all, or zoom a chart"),
        ],
    ),
    (
        "Program",
        &[
            bind(&[(":", "prompt")], "type a command; tab completes"),
            bind(&[("esc", "back")], "close a pop-up, the cursor or the filter; else go to view 1"),
            bind(&[("?", "help")], "this help"),
            bind(&[("ctrl-z", "suspend")], "suspend; fg comes back"),
            bind(&[("D", "detach")], "quit, and let the runs go on after logout"),
            bind(&[("q", "quit"), ("ctrl-c", "abort")], "quit; ctrl-c never asks"),
        ],
    ),
];

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    GROUPS.iter().flat_map(|(_, bindings)| *bindings)
}

fn name(key: KeyEvent) -> Option<String> {
    let named = match key.code {
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return Some(format!("ctrl-{letter}"));
        }
        KeyCode::Char(' ') => "space",
        KeyCode::Char(letter) => return Some(letter.to_string()),
        KeyCode::Up => "↑",
        KeyCode::Down => "↓",
        KeyCode::Left => "←",
        KeyCode::Right => "→",
        KeyCode::PageUp => "pgup",
        KeyCode::PageDown => "pgdn",
        KeyCode::Insert => "ins",
        KeyCode::Delete => "del",
        KeyCode::Home => "home",
        KeyCode::End => "end",
        KeyCode::Enter => "enter",
        KeyCode::Tab => "tab",
        KeyCode::BackTab => "shift-tab",
        KeyCode::Esc => "esc",
        _ => return None,
    };
    Some(named.to_owned())
}

/// The command that a key gives.
pub fn command(key: KeyEvent) -> Option<&'static str> {
    let name = name(key)?;
    bindings().flat_map(|binding| binding.keys).find(|(known, _)| *known == name).map(|(_, command)| *command)
}

/// The first key that gives a command.
pub fn key_for(command: &str) -> &'static str {
    bindings().flat_map(|binding| binding.keys).find(|(_, known)| *known == command).map_or("", |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::app::Action;

    #[test]
    fn each_key_has_one_meaning_and_it_is_a_command() {
        let keys = || bindings().flat_map(|binding| binding.keys);
        assert_eq!(keys().map(|(name, _)| name).duplicates().collect_vec(), Vec::<&&str>::new());
        for (_, command) in keys() {
            assert!(Action::read(command).is_ok(), "{command}");
        }
    }
}
