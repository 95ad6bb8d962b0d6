//! The two pop-ups of building: the selected layer's keys, and what can be inserted after it.

use anyhow::{Error, Result};
use crossterm::event::{Event, KeyEvent};
use itertools::Itertools;
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use crate::app::{Action, Building, Motion, OptionRow, Popup, State};
use crate::preset::edit::{KIND, shown_path};
use crate::preset::{Kind, Offer, worked_out};

pub struct ChangeMenu {
    pub layer: String,
    pub rows: Vec<OptionRow>,
    pub selected: usize,
}

pub struct InsertMenu {
    pub after: String,
    /// A word to look for, and then any `KEY=VALUE`s.
    pub input: Input,
    pub selected: usize,
    offers: Vec<Offer>,
    channels: usize,
}

impl InsertMenu {
    /// The offers that match the first word: by name first, then by what they do.
    pub fn choices(&self) -> Vec<&Offer> {
        let typed = self.input.value().split_whitespace().next().unwrap_or_default().to_lowercase();
        let rank = |offer: &Offer| {
            let name = offer.kind.name();
            let tests = [
                name == typed,
                name.starts_with(&typed) || offer.kind.stem() == typed,
                name.contains(&typed) || name.replace('_', "").starts_with(&typed),
                offer.about.to_lowercase().contains(&typed),
            ];
            tests.iter().position(|&holds| holds)
        };
        let ranked = self.offers.iter().filter_map(|offer| Some((rank(offer)?, offer)));
        ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, offer)| offer).collect()
    }

    /// The values that it would be inserted with.
    pub fn values(&self, offer: &Offer) -> String {
        let keys = offer.kind.sensible_keys(self.channels);
        let value = |value| worked_out(value, self.channels).unwrap_or_else(|| "…".to_owned());
        keys.entries().map(|(key, written)| format!("{key}={}", value(written))).join(" ")
    }
}

impl State {
    pub(super) fn change_menu(&self, selected: usize) -> Result<ChangeMenu> {
        let editor = self.editor()?;
        let rows = editor.rows()?;
        let layer = shown_path(&editor.site()?.path).to_owned();
        Ok(ChangeMenu { layer, selected: selected.min(rows.len() - 1), rows })
    }

    pub(super) fn insert_menu(&self) -> Result<InsertMenu> {
        let editor = self.editor()?;
        let (after, channels) = editor.anchor()?;
        let offers = self.bench.shown.spec.model.offers();
        Ok(InsertMenu { after: shown_path(after).to_owned(), input: Input::default(), selected: 0, offers, channels })
    }

    pub(in crate::app) fn change_key(&mut self, mut menu: ChangeMenu, action: Option<Action>) -> Result<()> {
        let row = &menu.rows[menu.selected];
        let has_fix = self.draft.refusal.as_ref().is_some_and(|refusal| refusal.fix.is_some());
        let outcome = match action {
            Some(Action::Back | Action::Quit | Action::Build(Building::Change { .. })) => {
                self.draft.refusal = None;
                return Ok(());
            }
            Some(action @ (Action::Train | Action::Prompt { .. })) => return self.act(action),
            Some(Action::Go { motion: Motion::Enter }) if has_fix => self.build(Building::Fix),
            Some(Action::Go { motion: motion @ (Motion::Left | Motion::Right | Motion::Less | Motion::More) })
                if row.steps.is_some() =>
            {
                self.draft.refusal = None;
                let edits =
                    self.editor().and_then(|editor| editor.step(row, matches!(motion, Motion::Right | Motion::More)));
                edits.and_then(|edits| self.take_step(edits))
            }
            Some(Action::Go { motion: Motion::Enter | Motion::Left | Motion::Right }) => {
                self.popup = Some(Popup::line(format!("change {}=", row.key)));
                return Ok(());
            }
            Some(Action::Build(command @ (Building::Undo | Building::Redo | Building::Everywhere))) => {
                self.build(command)
            }
            other => {
                if let Some(Action::Go { motion }) = other {
                    motion.scroll(&mut menu.selected, menu.rows.len());
                }
                self.popup = Some(Popup::Change(menu));
                return Ok(());
            }
        };
        // Another kind of layer has other keys.
        self.popup = self.change_menu(menu.selected).ok().map(|mut renewed| {
            renewed.selected = renewed.rows.iter().position(|new| new.key == row.key).unwrap_or(renewed.selected);
            Popup::Change(renewed)
        });
        outcome
    }

    pub(in crate::app) fn insert_key(
        &mut self,
        mut menu: InsertMenu,
        key: KeyEvent,
        action: Option<Action>,
    ) -> Result<()> {
        let count = menu.choices().len();
        match action {
            Some(Action::Back) => return Ok(()),
            Some(Action::Go { motion: Motion::Enter }) => {
                let typed = menu.input.value().trim();
                let (word, pairs) = typed.split_once(' ').unwrap_or((typed, ""));
                let choices = menu.choices();
                let kind = choices.get(menu.selected).map_or(word, |offer| offer.kind.name());
                let kind = shlex::try_quote(kind)?;
                return self.act(Action::read(&format!("insert {kind} {pairs}")).map_err(Error::msg)?);
            }
            Some(Action::Go { motion }) => motion.scroll(&mut menu.selected, count),
            _ => {
                let first_word = |input: &Input| input.value().split_whitespace().next().map(str::to_owned);
                let before = first_word(&menu.input);
                menu.input.handle_event(&Event::Key(key));
                if first_word(&menu.input) != before {
                    menu.selected = 0;
                }
            }
        }
        self.popup = Some(Popup::Insert(menu));
        Ok(())
    }

    /// The words that may come next in a `change` or an `insert`.
    pub(in crate::app) fn building_words(&self, before: &str, key: Option<&str>) -> Vec<String> {
        let offers = self.bench.shown.spec.model.offers();
        let keys = match (&before.split_whitespace().collect_vec()[..], key) {
            (["insert"], _) => return offers.iter().map(|offer| format!("{} ", offer.kind.name())).collect(),
            (["insert", word, ..], None) => {
                let offer = offers.iter().find(|offer| offer.kind.name() == *word);
                offer.into_iter().flat_map(|offer| offer.kind.keys()).map(str::to_owned).collect()
            }
            (_, Some(KIND)) => {
                let layers = offers.iter().filter(|offer| matches!(offer.kind, Kind::Leaf { .. }));
                return layers.map(|offer| format!("{KIND}={}", offer.kind.name())).collect();
            }
            (_, None) => self.editor().and_then(|editor| Ok(editor.keys(editor.site()?))).unwrap_or_default(),
            (_, Some(_)) => Vec::new(),
        };
        keys.into_iter().map(|key| key + "=").collect()
    }
}
