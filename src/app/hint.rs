//! The line that suggests the next key. On a ResNet it leads through the three toggles.

use super::{Pane, Popup, State, View};
use crate::graph::{Item, ROOT, Toggle};
use crate::report::numbers::Numbers;

impl State {
    /// Keys are between backticks.
    pub fn hint(&self) -> String {
        if let Some(course) = &self.course {
            let next = match (course.is_revealed, course.has_attempt(), course.is_last()) {
                (false, true, _) => "shows you",
                (false, false, _) => "gives the answer",
                (true, _, true) => "ends the lesson",
                (true, _, false) => "goes on",
            };
            return format!("`]` {next}, `[` goes back, `\\` sets the step up again, `T` lists the lessons");
        }
        if self.draft.refusal.is_some() {
            return "the last good network is still on show".to_owned();
        }
        match &self.popup {
            Some(Popup::Change(_)) => return "`←` `→` step the value, `enter` types one, and `U` undoes".to_owned(),
            Some(Popup::Insert(_)) => {
                return "type a name and any values, such as conv out=32; `enter` inserts".to_owned();
            }
            _ => {}
        }
        if self.marked().is_some() {
            return "move to the other end; then `J` wraps the range, `Y` copies it, `Z` removes it".to_owned();
        }
        match (self.focus.view, self.focus.pane) {
            (View::Network, Pane::Chart) | (View::Runs, Pane::Chart) => {
                "`←` `→` read values, `+` `-` zoom, `y` and `t` change the axes, `L` is log, `S` smooths"
            }
            (View::Network, Pane::Diagram) => {
                "`↑` `↓` go by blocks, `←` `→` by layers, `g` to the whole; `W` saves the picture"
            }
            (View::Network, _) => return self.next_step(),
            (View::Runs, _) => "`enter` takes a run's settings; `:vary lr=0.01,0.1 seeds=3` runs a sweep",
            (View::Diagnose, Pane::Tree) => "beside each layer: its gradient norm, activation spread and dead channels",
            (View::Diagnose, _) => "`←` `→` move through the steps, `↑` `↓` choose the run",
            (View::Inside, Pane::Tree) => "choose a layer with `↑` `↓`, and an image with `,` and `.`",
            (View::Inside, Pane::Image) => "the arrows move the receptive field: the part that one map position sees",
            (View::Inside, _) => "each picture has its own scale; `↑` `↓` scroll",
            (View::Data, Pane::Confusion) => "a perfect network has numbers on the diagonal alone",
            (View::Data, _) => "`←` `→` choose an image, and `enter` follows it through the network",
            (View::Lab, Pane::Wiring) => "`←` `→` choose a kind of convolution; `o` changes the number of groups",
            (View::Lab, _) => "the arrows step the kernel, `enter` finishes, and `o` changes the kernel",
            (View::Search, _) if self.found().is_some() => {
                "a star marks each edge kept; `w` saves the cells, and `B` tests them"
            }
            (View::Search, _) => "`A` searches for cells; each row of a cell is an edge from a dot to a node",
            (View::Compare, _) => "change B with `o` or the toggles, or choose another A with `=`",
            (View::Catalogue, _) => "`enter` opens the network, and `=` compares the open one with another",
        }
        .to_owned()
    }

    fn next_step(&self) -> String {
        let shown = &self.bench.shown;
        let Ok(trained) = &shown.trained else {
            return "this network can be explored, but not trained; `space` says why".to_owned();
        };
        if shown.trains_mini() && shown.spec.model.edits().iter().any(|edit| trained.network.idle_edits.contains(edit))
        {
            return "some edits do not reach the mini form, which is what trains; see `form` in `o`".to_owned();
        }
        let entry = self.runs.find(trained);
        let is_under_way = entry.map_or(shown.spec.model.edits().is_empty(), |entry| !entry.is_paused());
        if is_under_way && self.views.network.outline.selected != Item::Scope(ROOT) && trained.network.space.is_none() {
            return "`C` changes it, `O` inserts after it, `Z` removes, `Y` duplicates, `J` wraps".to_owned();
        }
        let Some(entry) = entry else {
            let input = trained.network.graph.input();
            let macs = Numbers::Short.count(trained.network.graph.total().macs);
            return match (shown.trains_mini(), trained.network.has_added_head) {
                (true, _) => format!("`space` trains its mini form ({input}, {macs} MACs); `o` changes it"),
                (false, true) => "`space` trains this block, with a pooled linear head added".to_owned(),
                (false, false) => "`space` trains this network; `o` changes it".to_owned(),
            };
        };
        if entry.is_paused() {
            return "paused: `space` carries on, `R` starts again, and `X` clears the runs".to_owned();
        }
        if entry.is_training() && entry.is_kept() {
            return "this run is being kept; `D` quits and lets it go on; `K` chooses its folder".to_owned();
        }
        let [residual, norm, zero, _] = shown.network.toggles;
        let has_tried_alone = |toggle: Toggle| {
            let mut all = self.runs.entries().iter().map(|entry| &entry.run.traits);
            all.any(|traits| traits.model == trained.traits.model && traits.toggles.keys().eq([toggle.key()]))
        };
        let is_resnet = residual.unavailable.is_none() && norm.on != norm.is_changed;
        match (residual.on, norm.on, zero.on) {
            _ if trained.network.has_added_head => "this is only a block, so it trains with a pooled linear head added",
            _ if !is_resnet => "`o` changes the network, `b` toggles batch norm, and `4` looks inside",
            (true, true, false) if !has_tried_alone(Toggle::Residual) => {
                "press `r` to take the shortcuts out, and train the same layers without them"
            }
            (false, true, _) => "the same depth, but no shortcuts. Press `r` to put them back",
            (true, true, false) if !has_tried_alone(Toggle::BatchNorm) => "now press `b` to take batch norm out",
            (true, false, false) => "each block now swells the signal. Press `z` to start the blocks at zero",
            (true, false, true) => "each block starts as the identity. `3` shows why; `0` goes back to the baseline",
            _ => "`3` shows why a run learns or fails, `4` looks inside, and `T` has lessons",
        }
        .to_owned()
    }
}
