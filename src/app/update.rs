//! Sends each event and action to the part of the state that it changes.

use anyhow::{Error, Result};
use crossterm::event::KeyEvent;

use super::action::next;
use super::{Action, Effect, Event, Motion, Opening, Pane, Popup, State, TerminalEffect, View, keys};
use crate::report::layers::Column;
use crate::text;

/// Training that would take this long to do again is worth a question.
const SECONDS_WORTH_ASKING: f64 = 60.0;

impl State {
    pub fn update(&mut self, event: Event) {
        let outcome = self.take(event);
        self.settle(outcome);
    }

    /// [`act`](Self::act)s as a key would: a failure becomes the message.
    pub fn perform(&mut self, action: Action) {
        self.message = None;
        let outcome = self.act(action);
        self.settle(outcome);
    }

    /// What follows from any change.
    pub(super) fn settle(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.message = Some(Err(text::plain_lines(&format!("{error:#}"))));
        }
        self.tend_lesson();
        self.inquire();
        self.tend_cells();
        self.runs.name_models(self.shown.trained.as_ref().ok().map(|trained| trained.traits.model.as_str()));
    }

    fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Key(key) => self.key(key)?,
            Event::Paste(text) => self.paste(&text),
            Event::Opened(why, model) => {
                self.files_awaited = self.files_awaited.saturating_sub(1);
                self.opened(why, model)?;
            }
            Event::FilesChanged => self.reload(None)?,
            Event::Edited(path) => self.reload(Some(path))?,
            Event::Data(order, shape, notes) => self.data_loaded(&order, shape, &notes)?,
            Event::Loading(fraction) => self.loading = fraction,
            Event::Estimated(graph, memory) => self.estimated(graph, memory),
            Event::Run(id, event) => self.runs.take(id, event).map_err(Error::msg)?,
            Event::Found(found) => self.runs.found(*found),
            Event::Kept(ids) => self.runs.mark_saved(&ids),
            Event::Inspected(inquiry, found) => self.inspected(&inquiry, found),
            Event::Picture(picture) => self.picture_read(picture)?,
            Event::Lesson(lesson) => self.begin_lesson(lesson),
            Event::Said(said) => self.say(said.map_err(Error::msg)?),
        }
        Ok(())
    }

    fn key(&mut self, key: KeyEvent) -> Result<()> {
        self.message = None;
        let action = keys::command(key).map(Action::read).transpose().map_err(Error::msg)?;
        match (self.popup.take(), action) {
            (popup, Some(action @ (Action::Abort | Action::Suspend))) => {
                self.popup = popup;
                self.act(action)
            }
            (Some(popup), action) => self.popup_key(popup, key, action),
            (None, action) => action.map_or(Ok(()), |action| self.act(action)),
        }
    }

    pub fn act(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Open { model: None } => self.popup = Some(Popup::picker(Opening::Show)),
            Action::Compare { model: None } => self.popup = Some(Popup::picker(Opening::Compare)),
            Action::Open { model: Some(location) } => self.ask_to_open(location, None, Opening::Show)?,
            Action::Compare { model: Some(location) } => self.ask_to_open(location, None, Opening::Compare)?,
            Action::Set { pairs } => self.set(&pairs).map(|()| self.follow_change())?,
            Action::Toggle { toggle } => self.toggle(&toggle)?,
            Action::Baseline => self.show(self.baseline.clone()).map(|()| self.follow_change())?,
            Action::Options => self.popup = Some(Popup::Options { selected: 0, has_changed: false }),
            Action::Edit => self.effects.push(Effect::Terminal(TerminalEffect::Edit(self.shown.order.model.clone()))),
            Action::Save { file } => self.save(file)?,

            Action::Train => self.train_or_pause()?,
            Action::Restart => self.restart()?,
            Action::Extend { steps } => self.extend(steps)?,
            Action::Search => self.search()?,
            Action::Contest => self.contest()?,
            Action::Ablate => self.ablate()?,
            Action::Vary { pairs, seeds } => self.vary(pairs, seeds)?,
            Action::Seeds { count } => self.vary(Vec::new(), Some(count))?,
            Action::Hide => self.runs.change_selected(|entry| entry.is_hidden ^= true)?,
            Action::Rename { name } => self.runs.rename(&name.join(" "))?,
            Action::Delete => self.delete(self.runs.selected_ids()?),
            Action::Clear => self.delete(self.runs.entries.iter().map(|entry| entry.id).collect()),
            Action::Keep { folder } => self.keep(folder)?,
            Action::Export { file } => self.export(file)?,

            Action::Metric { metric: None } if self.view == View::Catalogue => {
                self.catalogue.y = next(&self.catalogue.y)
            }
            Action::Along { along: None } if self.view == View::Catalogue => self.catalogue.x = next(&self.catalogue.x),
            Action::Sort { column: None } if self.view == View::Catalogue => self.catalogue.sort_by_next(),
            Action::Along { along: None } if self.focus == Pane::Scatter => self.chart.price = next(&self.chart.price),
            Action::Metric { metric } => {
                self.chart.curves.metric = metric.unwrap_or_else(|| next(&self.chart.curves.metric))
            }
            Action::Along { along } => {
                self.chart.curves.along = along.unwrap_or_else(|| next(&self.chart.curves.along))
            }
            Action::Price { price } => self.chart.price = price.unwrap_or_else(|| next(&self.chart.price)),
            Action::Log => self.chart.curves.is_log ^= true,
            Action::Smooth { smoothing } => {
                self.chart.curves.smoothing = smoothing.unwrap_or_else(|| next(&self.chart.curves.smoothing))
            }

            Action::Image { file } => self.use_image(file),
            Action::NextImage { backward } => self.next_image(backward.is_some()),
            Action::Labels { file } => self.inside.labels = Some(file),
            Action::Kernel { values } => self.set_lab(&[("kernel".to_owned(), values.join(" "))])?,
            Action::Lab { pairs } => self.set_lab(&pairs)?,
            Action::Lesson { name: None } => self.popup = Some(Popup::Lessons { selected: 0 }),
            Action::Lesson { name: Some(name) } => self.effects.push(Effect::ReadLesson(name)),
            Action::Step { direction } => self.step_lesson(direction)?,
            Action::Leave => self.course = None,

            Action::View { view } => self.go_to(view),
            Action::Focus { pane: Some(pane) } => self.focus_on(pane),
            Action::Focus { pane: None } => self.shift_focus(1),
            Action::Unfocus => self.shift_focus(self.view.panes().len() - 1),
            Action::Fill => self.is_filled ^= true,
            Action::Details => self.toggle_details(),
            Action::Minor { hidden } => {
                self.outline.change(&self.shown, |outline| outline.hides_minor = hidden.unwrap_or(!outline.hides_minor))
            }
            Action::Columns { columns } if columns.is_empty() => self.popup = Some(Popup::Columns { selected: 0 }),
            Action::Columns { columns } => {
                self.outline.columns =
                    Column::ALL.into_iter().filter(|c| columns.contains(c) || *c == Column::Layer).collect()
            }
            Action::Sort { column } => self.outline.change(&self.shown, |outline| outline.sort_by(column)),
            Action::Numbers { numbers } => self.numbers = numbers.unwrap_or_else(|| next(&self.numbers)),
            Action::Find { words } => self.outline.find(&self.shown, Some(words.join(" ")), false)?,
            Action::Match { backward } => self.outline.find(&self.shown, None, backward.is_some())?,
            Action::Filter { words } => self.outline.change(&self.shown, |outline| outline.filter = words.join(" ")),
            Action::Go { motion } => self.go(motion)?,
            Action::Prompt { start } => self.popup = Some(self.prompt(start.as_deref())),
            Action::Help => self.popup = Some(Popup::Help { scroll: 0 }),
            Action::Back => self.back(),
            Action::Suspend => self.effects.push(Effect::Terminal(TerminalEffect::Suspend)),
            Action::Quit if self.runs.unsaved_seconds() > SECONDS_WORTH_ASKING => self.popup = Some(Popup::ConfirmQuit),
            Action::Quit | Action::Abort => self.effects.push(Effect::Terminal(TerminalEffect::Quit)),
        }
        Ok(())
    }

    pub(super) fn go_to(&mut self, view: View) {
        if view != self.view {
            (self.view, self.focus, self.is_filled, self.scroll) = (view, view.panes()[0], false, 0);
        }
    }

    /// Goes to the first view that has the pane, if this one has not.
    pub(super) fn focus_on(&mut self, pane: Pane) {
        let mut views = [self.view].into_iter().chain(<View as clap::ValueEnum>::value_variants().iter().copied());
        self.go_to(views.find(|view| view.panes().contains(&pane)).unwrap_or(self.view));
        (self.focus, self.scroll) = (pane, 0);
        self.shows_details &= pane != Pane::Chart;
    }

    fn shift_focus(&mut self, by: usize) {
        let panes = self.view.panes();
        self.focus_on(panes[(panes.iter().position(|&pane| pane == self.focus).unwrap_or(0) + by) % panes.len()]);
    }

    fn toggle_details(&mut self) {
        self.shows_details = self.view != View::Network || !self.shows_details && self.focus != Pane::Detail;
        self.go_to(View::Network);
        if matches!(self.focus, Pane::Chart | Pane::Detail) {
            self.focus = Pane::Tree;
        }
        self.is_filled = false;
    }

    /// Undoes one thing, the most recent kind first.
    fn back(&mut self) {
        if self.chart.cursor.is_some() || self.chart.curves.window.is_some() {
            (self.chart.cursor, self.chart.curves.window) = (None, None);
        } else if self.is_filled {
            self.is_filled = false;
        } else if !self.outline.filter.is_empty() || !self.outline.query.is_empty() {
            self.outline.change(&self.shown, |outline| (outline.filter, outline.query) = Default::default());
        } else {
            self.shows_details = false;
            self.go_to(if self.course.is_some() { self.view } else { View::Network });
        }
    }

    fn go(&mut self, motion: Motion) -> Result<()> {
        match (self.focus, motion) {
            (Pane::Tree, _) => self.outline.go_in_tree(&self.shown, motion),
            (Pane::Table, _) => self.outline.go_in_table(&self.shown, motion),
            (Pane::Detail | Pane::Stages | Pane::Weights | Pane::Cells | Pane::Losses, _) => {
                self.scroll = motion.moved(self.scroll, 24).unwrap_or(self.scroll)
            }
            (Pane::Presets | Pane::Overview, Motion::Enter) => {
                return self.act(Action::Open { model: self.catalogue.selected_name() });
            }
            (Pane::Presets | Pane::Overview, _) => self.catalogue.go(motion),
            _ if matches!(self.view, View::Inside | View::Data | View::Lab) => self.go_in_pictures(motion),
            (_, Motion::Enter) => return self.take_settings(),
            (Pane::Gradient | Pane::Spread | Pane::Dead, Motion::Left | Motion::Right) => {
                self.chart.move_in_time(&self.runs, motion == Motion::Right)
            }
            (_, Motion::Left | Motion::Right | Motion::More | Motion::Less) => self.chart.go(motion),
            _ => self.runs.go(motion),
        }
        Ok(())
    }
}
