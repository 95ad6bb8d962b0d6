//! The pop-ups, each of which takes the keys while it is open.

use anyhow::{Error, Result};
use crossterm::event::{self, KeyCode, KeyEvent};
use itertools::Itertools;
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::{Action, ChangeMenu, InsertMenu, Lesson, Motion, Opening, State, View, commands, keys};
use crate::graph::Toggle;
use crate::model::ExportFormat;
use crate::report::catalogue::{self, Entry};
use crate::report::lab;
use crate::report::layers::Column;
use crate::{preset, text};

const LONGEST_PASTE: usize = 4096;

pub enum Popup {
    Help {
        scroll: usize,
    },
    Picker {
        why: Opening,
        input: Input,
        selected: usize,
    },
    /// The command line. `recalled` counts back through the history.
    Line {
        input: Input,
        recalled: usize,
    },
    Options {
        selected: usize,
        has_changed: bool,
    },
    Change(ChangeMenu),
    Insert(InsertMenu),
    Columns {
        selected: usize,
    },
    Lessons {
        selected: usize,
    },
    ConfirmQuit,
}

impl Popup {
    pub(super) fn picker(why: Opening) -> Self {
        Self::Picker { why, input: Input::default(), selected: 0 }
    }

    pub(super) fn line(text: String) -> Self {
        Self::Line { input: Input::new(text), recalled: 0 }
    }

    /// The presets that match what has been typed: by name first, then by what they say of themselves.
    pub fn choices(typed: &str) -> Vec<&'static Entry> {
        let typed = typed.to_lowercase();
        let rank = |entry: &Entry| {
            let holds = |text: &str| typed.split_whitespace().all(|word| text.contains(word));
            let prose = format!("{} {} {}", entry.name, entry.year.unwrap_or(0), entry.about.to_lowercase());
            [
                entry.name == typed,
                entry.name.starts_with(&typed),
                holds(entry.name) || holds(&entry.name.replace('-', "")),
                holds(&prose),
            ]
            .iter()
            .position(|&is| is)
        };
        let ranked = catalogue::entries().iter().filter_map(|entry| Some((rank(entry)?, entry)));
        ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, entry)| entry).collect()
    }
}

/// While typing, only the keys that are no text keep their meaning.
fn while_typing(key: KeyEvent, action: Option<Action>) -> Option<Action> {
    action.filter(|_| {
        !matches!(
            key.code,
            KeyCode::Char(_)
                | KeyCode::Delete
                | KeyCode::Insert
                | KeyCode::Left
                | KeyCode::Right
                | KeyCode::Home
                | KeyCode::End
        )
    })
}

impl State {
    /// The command line, with a command begun and a name suggested where one is needed.
    pub(super) fn prompt(&self, command: Option<&str>) -> Popup {
        let model = &self.bench.shown.spec.model;
        let name = &model.name;
        let is_own_preset = ExportFormat::of(model.location.as_ref()) == Some(ExportFormat::Yaml);
        let suggestion = match command {
            Some("save") if self.found().is_some() => "found.yaml".to_owned(),
            Some("save") if is_own_preset && !model.edits().is_empty() => model.location.clone(),
            Some("save") => format!("my-{name}.yaml"),
            Some("export") => self.export_name().to_owned(),
            Some("keep") => format!("{name}-runs"),
            _ => String::new(),
        };
        let suggestion = shlex::try_quote(&suggestion).ok().filter(|_| !suggestion.is_empty()).unwrap_or_default();
        Popup::line(command.map(|command| format!("{command} {suggestion}")).unwrap_or_default())
    }

    pub(super) fn paste(&mut self, pasted: &str) {
        if let Some(Popup::Line { input, .. } | Popup::Picker { input, .. } | Popup::Insert(InsertMenu { input, .. })) =
            &mut self.popup
        {
            for letter in text::plain(pasted.trim()).chars().take(LONGEST_PASTE) {
                input.handle(InputRequest::InsertChar(letter));
            }
        }
    }

    /// The words that could finish the last word of a command line.
    pub fn completions(&self, line: &str) -> Vec<String> {
        let (before, typed) = line.rsplit_once(' ').unwrap_or(("", line));
        let keys = || {
            self.network_rows().into_iter().map(|row| row.key).chain(Toggle::ALL.map(|toggle| toggle.key().to_owned()))
        };
        let words = match (before.split(' ').next().unwrap_or_default(), typed.split_once('=')) {
            ("", _) => commands().into_iter().map(|command| command.name + " ").collect(),
            ("open" | "compare", _) => {
                [preset::names(), preset::block_names()].concat().into_iter().map(String::from).collect()
            }
            ("change" | "insert", pair) => self.building_words(before, pair.map(|(key, _)| key)),
            ("lesson", _) => Lesson::built_in().iter().map(|lesson| lesson.name.clone()).collect(),
            ("kernel", _) => lab::KERNELS.map(|(name, ..)| name.to_owned()).into(),
            ("lab", _) => lab::Lab::KEYS.map(|key| format!("{key}=")).into(),
            ("set" | "vary", None) => keys().map(|key| key + "=").collect(),
            ("set" | "vary", Some((key, _))) => {
                self.values_of(key).into_iter().map(|value| format!("{key}={value}")).collect()
            }
            (name, _) => commands()
                .into_iter()
                .find(|command| command.name == name)
                .map(|command| command.values)
                .unwrap_or_default(),
        };
        words.into_iter().filter(|word: &String| word.starts_with(typed)).collect()
    }

    fn values_of(&self, key: &str) -> Vec<String> {
        let of_knob = self.bench.shown.network.knobs.iter().find(|knob| knob.name == key).map(preset::Knob::options);
        let words =
            if Toggle::from_key(key).is_some() { &["false", "true"] } else { crate::run::Setting::choices(key) };
        of_knob.unwrap_or_else(|| words.iter().copied().map(String::from).collect())
    }

    /// The pop-up has been taken out of the state, so it closes unless it is put back.
    pub(super) fn popup_key(&mut self, popup: Popup, key: KeyEvent, action: Option<Action>) -> Result<()> {
        let motion = if let Some(Action::Go { motion }) = action { Some(motion) } else { None };
        let moved = |index: usize, len: usize| motion.and_then(|motion| motion.moved(index, len)).unwrap_or(index);
        let closes = matches!(action, Some(Action::Back | Action::Quit));
        match popup {
            Popup::Picker { why, input, selected } => {
                return self.picker_key(why, input, selected, key, while_typing(key, action));
            }
            Popup::Line { input, recalled } => return self.line_key(input, recalled, key, while_typing(key, action)),
            Popup::Change(menu) => return self.change_key(menu, action),
            Popup::Insert(menu) => return self.insert_key(menu, key, while_typing(key, action)),
            Popup::Help { .. } if closes || action == Some(Action::Help) => {}
            Popup::Help { scroll } => {
                let lines = keys::bindings().count() + 2 * keys::GROUPS.len() + commands().len();
                self.popup = Some(Popup::Help { scroll: moved(scroll, lines) });
            }
            Popup::Options { has_changed, .. } if closes || action == Some(Action::Options) => {
                // One run for the values settled on, rather than one for each step on the way.
                if has_changed {
                    self.follow_change();
                }
            }
            Popup::Options { selected, has_changed } => {
                return self.options_key(moved(selected, self.option_rows().len()), has_changed, action);
            }
            Popup::Columns { .. } if closes || matches!(action, Some(Action::Columns { .. })) => {}
            Popup::Columns { selected } => {
                let column = Column::ALL[selected];
                self.popup = Some(Popup::Columns { selected: moved(selected, Column::ALL.len()) });
                let outline = &mut self.views.network.outline;
                match action {
                    Some(Action::Train | Action::Go { motion: Motion::Enter }) => {
                        let before = outline.columns.clone();
                        outline.show_columns(|other| before.contains(&other) != (other == column));
                    }
                    Some(Action::Sort { .. }) => {
                        let sort = if outline.sort == Some(column) { None } else { Some(column) };
                        outline.change(&self.bench.shown, |outline| outline.sort = sort);
                    }
                    _ => {}
                }
            }
            Popup::Lessons { .. } if closes || matches!(action, Some(Action::Lesson { .. })) => {}
            Popup::Lessons { selected } if motion == Some(Motion::Enter) => match Lesson::built_in().get(selected) {
                Some(lesson) => self.begin_lesson(lesson.clone().into(), 0),
                None => self.course = None,
            },
            Popup::Lessons { selected } => {
                // One more row leaves the lesson that is open.
                self.popup = Some(Popup::Lessons {
                    selected: moved(selected, Lesson::built_in().len() + usize::from(self.course.is_some())),
                });
            }
            Popup::ConfirmQuit => match action {
                Some(Action::Quit) => return self.act(Action::Abort),
                Some(action @ Action::Prompt { .. }) => return self.act(action),
                _ if key.code == KeyCode::Char('y') => return self.act(Action::Abort),
                _ => {}
            },
        }
        Ok(())
    }

    fn options_key(&mut self, selected: usize, has_changed: bool, action: Option<Action>) -> Result<()> {
        self.popup = Some(Popup::Options { selected, has_changed });
        let Some(row) = self.option_rows().into_iter().nth(selected) else { return Ok(()) };
        match (action, row.steps) {
            (
                Some(Action::Go { motion: motion @ (Motion::Left | Motion::Right | Motion::Less | Motion::More) }),
                Some(steps),
            ) => {
                let pairs = [(row.key, steps[usize::from(matches!(motion, Motion::Right | Motion::More))].clone())];
                if self.focus.view == View::Lab {
                    return self.set_lab(&pairs);
                }
                self.set(&pairs)?;
                self.popup = Some(Popup::Options { selected, has_changed: true });
            }
            (Some(Action::Go { motion: Motion::Enter | Motion::Left | Motion::Right }), _) => {
                self.popup = Some(Popup::line(match (self.focus.view, row.key.as_str()) {
                    (View::Lab, "kernel") => "kernel ".to_owned(),
                    (View::Lab, key) => format!("lab {key}="),
                    (_, key) => format!("set {key}="),
                }));
            }
            (Some(action @ (Action::Train | Action::Prompt { .. })), _) => {
                self.popup = None;
                self.act(action)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn picker_key(
        &mut self,
        why: Opening,
        mut input: Input,
        mut selected: usize,
        key: KeyEvent,
        action: Option<Action>,
    ) -> Result<()> {
        let choices = Popup::choices(input.value());
        match action {
            Some(Action::Back) => return Ok(()),
            Some(Action::Go { motion: Motion::Enter }) => {
                // What matches no preset may be a block or a file.
                let model = Some(choices.get(selected).map_or(input.value().trim(), |entry| entry.name).to_owned());
                return self.act(if why == Opening::Compare {
                    Action::Compare { model }
                } else {
                    Action::Open { model }
                });
            }
            Some(Action::Go { motion }) => selected = motion.moved(selected, choices.len()).unwrap_or(selected),
            _ if input.handle_event(&event::Event::Key(key)).is_some_and(|changed| changed.value) => selected = 0,
            _ => {}
        }
        self.popup = Some(Popup::Picker { why, input, selected });
        Ok(())
    }

    fn line_key(&mut self, mut input: Input, mut recalled: usize, key: KeyEvent, action: Option<Action>) -> Result<()> {
        let line = input.value().to_owned();
        match action {
            Some(Action::Back) => return Ok(()),
            Some(Action::Go { motion: Motion::Enter }) if line.trim().is_empty() => return Ok(()),
            Some(Action::Go { motion: Motion::Enter }) => {
                self.footer.history.push(line.clone());
                return self.act(Action::read(&line).map_err(Error::msg)?);
            }
            Some(Action::Go { motion: motion @ (Motion::Up | Motion::Down) }) => {
                recalled = if motion == Motion::Up {
                    (recalled + 1).min(self.footer.history.len())
                } else {
                    recalled.saturating_sub(1)
                };
                input = Input::new(
                    self.footer.history.get(self.footer.history.len() - recalled).cloned().unwrap_or_default(),
                );
            }
            Some(Action::Focus { .. }) => {
                let shared = |first: String, other: String| {
                    first.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
                };
                let start = line.rfind(' ').map_or(0, |space| space + 1);
                input = self
                    .completions(&line)
                    .into_iter()
                    .reduce(shared)
                    .map_or(input, |word| Input::new(format!("{}{word}", &line[..start])));
            }
            _ if key.code == KeyCode::Backspace && line.is_empty() => return Ok(()),
            _ => _ = input.handle_event(&event::Event::Key(key)),
        }
        // Searches and filters follow the typing. Half a word that matches nothing is no error yet.
        if let Ok(action @ (Action::Find { .. } | Action::Filter { .. })) = Action::read(input.value()) {
            let _ = self.act(action);
        }
        self.popup = Some(Popup::Line { input, recalled });
        Ok(())
    }
}
