//! Sends each event and action to the part of the state that it changes.

use std::path::PathBuf;

use anyhow::{Error, Result};
use crossterm::event::KeyEvent;

use super::action::chosen_or_next;
use super::{Action, Effect, Event, Motion, Opening, Pane, Popup, State, TerminalEffect, View, keys};
use crate::model::Named;

/// Training that would take this long to do again is worth a question.
const SECONDS_WORTH_ASKING: f64 = 60.0;

impl State {
    pub fn update(&mut self, event: Event) {
        let outcome = self.take(event);
        self.settle(outcome);
    }

    /// [`act`](Self::act)s as a key would: a failure becomes the message.
    pub fn perform(&mut self, action: Action) {
        self.footer.message = None;
        let outcome = self.act(action);
        self.settle(outcome);
    }

    /// What follows from any change.
    pub(super) fn settle(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.footer.complain(&error);
        }
        self.tend_lesson();
        self.inquire();
        self.tend_cells();
        self.tend_timing();
        if self.focus.view == View::Compare {
            self.views.compare.follow(&self.bench);
        }
        self.runs.name_models(self.bench.shown.trained.as_ref().ok().map(|trained| trained.traits.model.as_str()));
    }

    fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Key(key) => self.key(key)?,
            Event::Paste(text) => self.paste(&text),
            Event::Opened(why, model) => {
                self.bench.file_arrived();
                self.opened(why, model)?;
            }
            Event::Saving(model, text) => self.draft.history.note_saving(text, model.edits().to_vec()),
            Event::Saved(model) => self.draft.history.note_saved(model),
            Event::FilesChanged => self.reload(None)?,
            Event::Edited(path) => self.reload(Some(path))?,
            Event::Data(spec, found) => self.data_loaded(&spec, found)?,
            Event::Loading(fraction) => self.footer.loading = fraction,
            Event::Estimated(graph, memory) => self.bench.estimated(&graph, memory),
            Event::Timed(graph, timing) => self.timed(&graph, timing)?,
            Event::Run(id, event) => self.run_event(id, event)?,
            Event::Found(found) => self.runs.found(found),
            Event::Inspected(inquiry, found) => self.inspector.answered(&inquiry, found),
            Event::Picture(picture) => {
                self.bench.file_arrived();
                self.views.lab.use_picture(picture.map_err(Error::msg)?);
            }
            Event::Lesson(lesson) => self.begin_lesson(lesson, 0),
            Event::Said(said) => self.footer.say(said.map_err(Error::msg)?),
            Event::Remark(news) => self.footer.add(&news),
        }
        Ok(())
    }

    fn key(&mut self, key: KeyEvent) -> Result<()> {
        self.footer.message = None;
        let action = keys::command(key).map(Action::read).transpose().map_err(Error::msg)?;
        match (self.popup.take(), action) {
            (popup, Some(action @ (Action::Abort | Action::Suspend))) => {
                self.popup = popup;
                self.act(action)
            }
            (Some(popup), action) => self.popup_key(popup, key, action),
            (None, Some(action)) => self.act(action),
            (None, None) => Ok(()),
        }
    }

    pub fn act(&mut self, action: Action) -> Result<()> {
        let is_in_catalogue = self.focus.view == View::Catalogue;
        let shown = &self.bench.shown;
        let outline = &mut self.views.network.outline;
        let curves = &mut self.views.curves;
        match action {
            Action::Open { model: None } => self.popup = Some(Popup::picker(Opening::Show)),
            Action::Compare { model: None } => self.popup = Some(Popup::picker(Opening::Compare)),
            Action::Open { model: Some(location) } => self.ask_to_open(Named::new(location), Opening::Show)?,
            Action::Compare { model: Some(location) } => self.ask_to_open(Named::new(location), Opening::Compare)?,
            Action::Set { pairs } => {
                self.set(&pairs)?;
                self.follow_change();
            }
            Action::Toggle { toggle } => self.toggle(&toggle)?,
            Action::Freeze => self.freeze()?,
            Action::Baseline => {
                self.show(self.bench.baseline.clone())?;
                self.follow_change();
            }
            Action::Options => self.popup = Some(Popup::Options { selected: 0, has_changed: false }),
            Action::Edit => self.effects.push(Effect::Terminal(TerminalEffect::Edit(shown.spec.model.clone()))),
            Action::Save { file, block } => self.save(file, block.as_deref())?,
            Action::Build(command) => self.build(command)?,

            Action::Train => self.train_or_pause()?,
            Action::Restart => self.restart()?,
            Action::Extend { steps } => self.extend(steps)?,
            Action::Search => self.search()?,
            Action::Contest => self.contest()?,
            Action::Ablate => self.ablate()?,
            Action::Vary { pairs, seeds } => self.vary(&pairs, seeds.unwrap_or(1))?,
            Action::Seeds { count } => self.vary(&[], count)?,
            Action::Hide => self.runs.hide_selected()?,
            Action::Rename { name } => self.runs.rename(&name.join(" "))?,
            Action::Delete => self.delete(self.runs.selected_ids()?)?,
            Action::Clear => {
                self.bench.postponed.clear();
                self.delete(self.runs.ids_where(|_| true))?;
            }
            Action::Keep { folder } => self.keep(folder)?,
            Action::Export { file, framing } => self.export(file, &framing)?,
            Action::Detach => self.detach()?,

            Action::Metric { metric: None } if is_in_catalogue => self.views.catalogue.next_y(),
            Action::Along { along: None } if is_in_catalogue => self.views.catalogue.next_x(),
            Action::Sort { column: None } if is_in_catalogue => self.views.catalogue.sort_by_next(),
            Action::Along { along: None } if self.focus.pane == Pane::Scatter => {
                chosen_or_next(&mut curves.cost_axis, None)
            }
            Action::Metric { metric } => chosen_or_next(&mut curves.options.metric, metric),
            Action::Along { along } => chosen_or_next(&mut curves.options.along, along),
            Action::Price { price } => chosen_or_next(&mut curves.cost_axis, price),
            Action::Log => curves.options.is_log ^= true,
            Action::Smooth { smoothing } => chosen_or_next(&mut curves.options.smoothing, smoothing),

            Action::Image { file } => self.use_image(file),
            Action::NextImage { backward } => self.views.inside.next_image(&self.inspector, backward.is_some()),
            Action::NextClass { backward } => self.views.inside.next_class(&self.inspector, backward.is_some())?,
            Action::Class { name } => self.views.inside.choose_class(&self.inspector, &name.join(" "))?,
            Action::Labels { file } => self.inspector.labels = Some(file),
            Action::Kernel { values } => self.set_lab(&[("kernel".to_owned(), values.join(" "))])?,
            Action::Lab { pairs } => self.set_lab(&pairs)?,
            Action::Lesson { name: None } => self.popup = Some(Popup::Lessons { selected: 0 }),
            Action::Lesson { name: Some(name) } => self.effects.push(Effect::ReadLesson(name)),
            Action::Step { direction } => self.step_lesson(direction)?,
            Action::Leave => self.course = None,

            Action::View { view } => self.focus.go_to(view),
            Action::Focus { pane } => self.focus_on(pane.unwrap_or_else(|| self.focus.neighbour(false))),
            Action::Unfocus => self.focus_on(self.focus.neighbour(true)),
            Action::Fill => self.focus.is_filled ^= true,
            Action::Diagram => self.focus.toggle_diagram(),
            Action::Details => self.views.network.toggle_details(&mut self.focus),
            Action::Minor { hidden } => outline.hide_minor(shown, hidden),
            Action::Columns { columns } if columns.is_empty() => self.popup = Some(Popup::Columns { selected: 0 }),
            Action::Columns { columns } => outline.show_columns(|column| columns.contains(&column)),
            Action::Time => self.toggle_times(),
            Action::Sort { column } => outline.change(shown, |outline| outline.sort_by(column)),
            Action::Numbers { numbers } => chosen_or_next(&mut self.numbers, numbers),
            Action::Find { words } => outline.find(shown, Some(words.join(" ")), false)?,
            Action::Match { backward } => outline.find(shown, None, backward.is_some())?,
            Action::Filter { words } => outline.change(shown, |outline| outline.filter = words.join(" ")),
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

    fn focus_on(&mut self, pane: Pane) {
        self.focus.move_to(pane);
        self.views.network.shows_details &= !matches!(pane, Pane::Chart | Pane::Diagram);
    }

    pub(super) fn set_lab(&mut self, pairs: &[(String, String)]) -> Result<()> {
        self.views.lab.set(pairs)?;
        self.focus.go_to(View::Lab);
        Ok(())
    }

    /// In the lab, the picture to convolve; anywhere else, the photo to look at.
    fn use_image(&mut self, file: Option<PathBuf>) {
        match (self.focus.view, file) {
            (View::Lab, Some(file)) => {
                self.bench.files_awaited += 1;
                self.effects.push(Effect::ReadPicture(file));
            }
            (View::Lab, None) => self.views.lab.lab = Default::default(),
            (_, file) => {
                self.views.inside.photo = file;
                self.inspector.forget_question();
                self.focus.go_to(View::Inside);
            }
        }
    }

    /// Undoes one thing, the most recent kind first.
    fn back(&mut self) {
        if self.drop_draft() || self.views.curves.leave_cursor() {
            return;
        }
        if self.focus.is_filled {
            self.focus.is_filled = false;
        } else if !self.views.network.outline.clear_words(&self.bench.shown) {
            self.views.network.shows_details = false;
            if self.course.is_none() {
                self.focus.go_to(View::Network);
            }
        }
    }

    fn go(&mut self, motion: Motion) -> Result<()> {
        if let Some(command) = self.building_motion(motion) {
            return self.build(command);
        }
        let pane = self.focus.pane;
        let views = &mut self.views;
        let is_sideways = matches!(motion, Motion::Left | Motion::Right);
        match pane {
            Pane::Tree | Pane::Table | Pane::Detail | Pane::Diagram => {
                views.network.go(pane, motion, &self.bench.shown)
            }
            Pane::Stages => views.compare.go(motion),
            Pane::Weights | Pane::Cells | Pane::Losses => views.search.go(pane, motion),
            Pane::Convolution | Pane::Wiring => views.lab.go(pane, motion),
            Pane::Image | Pane::Maps | Pane::Filters => views.inside.go(pane, motion, &self.inspector),
            Pane::Samples | Pane::Mistakes if motion == Motion::Enter => {
                if let Some(sample) = views.data.chosen_sample(pane, &self.inspector) {
                    views.inside.image = sample.index;
                }
                self.use_image(None);
            }
            Pane::Samples | Pane::Mistakes | Pane::Confusion => views.data.go(pane, motion, &self.inspector),
            Pane::Presets | Pane::Overview if motion == Motion::Enter => {
                let model = views.catalogue.selected_name();
                return self.act(Action::Open { model });
            }
            Pane::Presets | Pane::Overview => views.catalogue.go(motion),
            Pane::Gradient | Pane::Spread | Pane::Dead if is_sideways => {
                views.diagnose.move_in_time(&self.runs, motion == Motion::Right)
            }
            Pane::Chart | Pane::Runs | Pane::Scatter | Pane::Readings | Pane::Gradient | Pane::Spread | Pane::Dead => {
                match motion {
                    Motion::Enter => return self.take_settings(),
                    Motion::Left | Motion::Right | Motion::More | Motion::Less => views.curves.go(motion),
                    _ => self.runs.go(motion),
                }
            }
        }
        Ok(())
    }
}
