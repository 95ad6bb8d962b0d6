//! The real binary in a pseudo-terminal: how it starts, what it sends, and every way that it ends.

use portable_pty::CommandBuilder;
use rustix::process::{Pid, Signal, kill_process};

use crate::common::{BINARY, Scratch, eventually, losses};
use crate::keeping::{NET, each};
use crate::pty::Pty;

const ENDLESS: &str = "mini-resnet --set n=1 --steps 1000000 --threads 1";

pub fn launch(scratch: &Scratch, program: &str, line: &str, environment: &[(&str, &str)]) -> Pty {
    let mut command = CommandBuilder::new(program);
    command.args(shlex::split(line).unwrap());
    command.cwd(scratch.dir());
    command.env_clear();
    command.env("XDG_STATE_HOME", scratch.state_home());
    let usual = [("TERM", "xterm-256color"), ("LANG", "C.UTF-8"), ("PATH", env!("PATH")), ("CNN_TUI", BINARY)];
    usual.iter().chain(environment).for_each(|(key, value)| command.env(key, value));
    Pty::spawn(command, 100, 30)
}

fn explore(scratch: &Scratch, line: &str) -> Pty {
    launch(scratch, BINARY, line, &[])
}

impl Pty {
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        eventually(|| format!("`{text}` in\n{}", self.screen().contents()), || self.screen().contents().contains(text));
        self
    }

    #[track_caller]
    pub fn press(&mut self, keys: &str, then: &str) -> &mut Self {
        self.send(keys);
        self.expect(then)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    fn is_restored(&self) -> bool {
        let screen = self.screen();
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste() && modes.contains("ICANON")
    }

    fn status(&mut self) -> u32 {
        eventually(|| "the end".into(), || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().exit_code()
    }
}

#[test]
fn the_hints_lead_through_the_three_toggles() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, "--steps 20");
    pty.expect("215,216").expect("press r").press("r", "214,480").expect("2 residual off");
    pty.press("r", "press b").press("b", "214,152").expect("diverged at step").expect("Press z");
    pty.press("z", "4 BN off, zero-init on").press("0", "›1 baseline");
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let endings =
        [(Ok("q"), 0), (Ok("?\x03"), 0), (Err(Signal::TERM), 143), (Err(Signal::INT), 130), (Err(Signal::HUP), 129)];
    for (ending, status) in endings {
        let scratch = Scratch::new();
        let mut pty = explore(&scratch, ENDLESS);
        assert!(!pty.expect("steps/s").is_restored());
        match ending {
            Ok(keys) => pty.send(keys),
            Err(signal) => pty.signal(signal),
        }
        assert_eq!(pty.status(), status);
        eventually(|| format!("the terminal after {ending:?}"), || pty.is_restored());
    }
}

#[test]
fn it_ends_when_the_connection_drops_even_if_the_signal_is_ignored() {
    let pair = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut command = CommandBuilder::new("sh");
    // Only the shell leads the session, so the explorer gets no signal at all.
    command.args(["-c", &format!("trap '' HUP; \"$0\" {ENDLESS}; exit $?"), BINARY]);
    command.env("TERM", "xterm");
    let scratch = Scratch::new();
    command.env("XDG_STATE_HOME", scratch.state_home());
    let mut child = pair.slave.spawn_command(command).unwrap();
    std::io::Read::read_exact(&mut pair.master.try_clone_reader().unwrap(), &mut [0; 500]).unwrap();
    drop(pair);
    eventually(|| "the end".into(), || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().exit_code(), 129);
}

#[test]
fn ctrl_z_and_fg_work_in_a_shell() {
    let scratch = Scratch::new();
    let mut pty = launch(&scratch, "bash", "--norc -i", &[("PS1", "ready> ")]);
    pty.expect("ready>").press(&format!("$CNN_TUI {ENDLESS}\n"), "steps/s").press("\x1a", "Stopped");
    assert!(!pty.screen().alternate_screen());
    pty.press("fg\n", "19,888").press("r", "19,152").press("q", "ready> fg");
}

#[test]
fn it_sends_only_what_the_terminal_can_show() {
    let sent = |line: &str, environment: &[(&str, &str)]| {
        let scratch = Scratch::new();
        let mut pty = launch(&scratch, BINARY, &format!("mini-resnet --set n=1 --steps 9 {line}"), environment);
        pty.expect("step 9/9  in").press("4", "after 9 steps").press("6", "sum 0");
        String::from_utf8(pty.seen.lock().unwrap().1.clone()).unwrap()
    };
    assert!(sent("", &[("LANG", "C")]).is_ascii() && sent("--ascii", &[]).is_ascii());
    let [plain, colourful] = [sent("", &[("NO_COLOR", "1")]), sent("", &[])];
    assert!(!plain.contains("38;") && !plain.contains("48;") && colourful.contains("48;5;") && colourful.contains('▀'));
}

#[test]
fn an_edited_preset_reloads_and_a_mistake_leaves_the_last_good_network() {
    let scratch = Scratch::new();
    scratch.write("editor.sh", "sed 's/out: 120/out: 60/' \"$1\" > new && mv new \"$1\"");
    let mut pty = launch(&scratch, BINARY, "lenet5 --steps 1", &[("EDITOR", "sh editor.sh")]);
    pty.expect("61,706").press("e", "32,606").expect("my-lenet5");
    let good = scratch.read("my-lenet5.yaml");
    scratch.write("my-lenet5.yaml", good.replace("flatten", "flaten"));
    pty.expect("did you mean `flatten`?").expect("32,606");
    scratch.write("my-lenet5.yaml", good.replace("out: 84", "out: 8"));
    pty.expect("27,210");
    assert!(!pty.screen().contents().contains("mistake"));
}

#[test]
fn runs_are_kept_and_followed_and_no_file_is_replaced_unasked() {
    let scratch = Scratch::new();
    scratch.write("chart.svg", "mine");
    let mut pty = explore(&scratch, "mini-resnet --set n=1 --steps 12");
    pty.expect("step 12/12  in")
        .press("Mfirst\r", "1 first")
        .press("E", "step 24/24  in")
        .press(":keep runs/a\r", "wrote runs/a");
    pty.press(":focus chart\rW\r", "is there already");
    assert_eq!(scratch.read("chart.svg"), "mine");
    pty.press("W\r", "wrote chart.svg");
    assert_eq!(losses(&scratch.json("runs runs")), losses(&scratch.json("train mini-resnet --set n=1 --steps 24")));

    let mut watcher = explore(&scratch, "runs runs");
    watcher.expect("1 first");
    let mut trainer = scratch
        .command("train lenet5 --steps 1000000 --threads 1 --out runs/b")
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    watcher.expect("2 lenet5").expect("running").press("j4", "lenet5 after");
    trainer.kill().unwrap();
    trainer.wait().unwrap();
}

#[test]
fn the_explorer_writes_and_resumes_run_folders() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, &format!("{ENDLESS} --out out"));
    pty.expect("steps/s").press(" ", "paused").press(" ", "steps/s").send("q");
    assert_eq!(pty.status(), 0);
    let steps = losses(&scratch.json("runs out"))[0].len() + 5;
    explore(&scratch, &format!("--resume out --steps {steps}")).expect(&format!("step {steps}/{steps}  in"));
    let whole = scratch.json(&format!("train mini-resnet --set n=1 --threads 1 --steps {steps}"));
    assert_eq!(losses(&scratch.json("runs out")), losses(&whole));
}

#[test]
fn an_onnx_file_is_saved_with_its_training_and_edited_as_a_copy() {
    let scratch = Scratch::new();
    scratch.run("train lenet5 --steps 20 --threads 1 --save expected.onnx");
    explore(&scratch, "lenet5 --steps 20 --threads 1")
        .expect("step 20/20  in")
        .press(":save saved.onnx\r", "wrote saved.onnx");
    let bytes = |name: &str| std::fs::read(scratch.path(name)).unwrap();
    assert!(bytes("saved.onnx") == bytes("expected.onnx"));

    let mut pty = launch(&scratch, BINARY, "saved.onnx", &[("EDITOR", "true")]);
    pty.expect("61,706").press("e", "reloaded");
    assert!(scratch.read("my-saved.yaml").contains("layers:"));
}

#[test]
fn two_files_of_one_name_are_two_runs() {
    let scratch = Scratch::new();
    scratch.write("a/net.yaml", NET).write("b/net.yaml", NET.replace("out: 4", "out: 9"));
    let mut pty = explore(&scratch, "a/net.yaml");
    pty.expect("step 400/400  in").press(":open b/net.yaml\r", "›2 baseline, version 2").expect("step 400/400  in");
    pty.press(":save x.onnx\r", "wrote x.onnx").press(":save a/net.yaml\r", "a/net.yaml is there already");
    assert_eq!(scratch.json("summary x.onnx")["macs"], scratch.json("summary b/net.yaml")["macs"]);
}

#[test]
fn save_is_checked_first_and_outlasts_a_restart() {
    let scratch = Scratch::new();
    assert!(scratch.refusal("lenet5 --save w.pt").contains(".safetensors or .onnx"));
    let mut pty = explore(&scratch, "lenet5 --seconds 2 --threads 1 --save w.safetensors");
    pty.expect("steps/s").send("R");
    eventually(|| "the weights".into(), || scratch.path("w.safetensors").exists());
}

#[test]
fn a_dropped_explorer_comes_back_and_no_key_destroys_its_run() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, "lenet5 --steps 100000000 --schedule constant --threads 1");
    pty.expect("is being kept").press("Mmine\r", "1 mine").press("2L", "(log)").signal(Signal::HUP);
    assert_eq!(pty.status(), 129);
    let kept = losses(&scratch.json("runs")).remove(0);

    let mut other = explore(&scratch, "tiny-cnn --steps 1");
    other.expect("`cnn-tui --continue` brings back 1 unfinished run").send("q");
    assert_eq!(other.status(), 0);

    let mut pty = explore(&scratch, "--continue");
    pty.expect("1 mine").expect("(log)").expect(&format!("step {}/100000000  paused", kept.len()));
    pty.press(" ", "steps/s").press("R", "the run is still in").press("X", "no runs yet").send("q");
    assert_eq!(pty.status(), 0);
    let later = losses(&scratch.json("runs"));
    assert!(later.len() == 1 && later[0].starts_with(&kept));
}

#[test]
fn a_run_is_saved_kept_and_detached_while_it_trains() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, &format!("{ENDLESS} --schedule constant"));
    pty.expect("steps/s").press(":save now.safetensors\r", "as of step").press(":keep mine\r", "wrote mine");
    assert_eq!(each(&scratch, "runs mine", "status"), ["running"]);
    pty.send("D");
    assert_eq!(pty.status(), 0);
    let steps = || losses(&scratch.json("runs mine"))[0].len();
    let at_exit = steps();
    eventually(|| "more steps".into(), || steps() > at_exit);

    let mut pty = explore(&scratch, "--continue");
    pty.expect("running");
    let manifest: serde_json::Value = serde_json::from_str(&scratch.read("mine/run.json")).unwrap();
    let detached = Pid::from_raw(manifest["owner"]["process"]["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(detached, Signal::TERM).unwrap();
    pty.expect("paused");
    let whole =
        scratch.json(&format!("train mini-resnet --set n=1 --threads 1 --schedule constant --steps {}", steps()));
    assert_eq!(losses(&scratch.json("runs mine")), losses(&whole));
}

#[test]
fn an_export_is_the_pane_in_focus_or_nothing() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, "mini-resnet --set n=1 --steps 12");
    pty.expect("step 12/12  in").press(":export net.svg\r", "wrote net.svg").press("W\r", "wrote layers.csv");
    assert!(scratch.read("layers.csv").contains("stem.conv") && scratch.read("net.svg").contains("basic block"));
    pty.press("2:export tree.svg\r", "this pane is no chart");
    pty.press("3:focus spread\rW\r", "wrote chart.svg");
    assert!(scratch.read("chart.svg").contains("Activation spread"));
    pty.press("4:focus maps\r", "Maps of").press(":export maps.svg\r", "end the name with .png");
    pty.press("5:focus confusion\r", "right of 1024").press("W\r", "wrote confusion.svg");
    assert!(scratch.read("confusion.svg").contains("1,024 images"));
    assert!(!scratch.path("tree.svg").exists() && !scratch.path("maps.svg").exists());
}

#[test]
fn the_inside_view_says_whose_layer_it_shows() {
    let scratch = Scratch::new();
    let mut pty = explore(&scratch, "resnet18");
    pty.press("4j", "Maps of the mini form's conv1").press("jjj", "the mini form has no maxpool");
}

const OLD_KITTY: &str = "\x1b_Gi=31;OK\x1b\\\x1b_Gi=32;OK\x1b\\\x1b[?62;c\x1b[6;20;10t\x1b[0n";
const KITTY: &str = "\x1b_Gi=34;OK\x1b\\\x1b_Gi=31;OK\x1b\\\x1b_Gi=32;OK\x1b\\\x1b[?62;c\x1b[6;20;10t\x1b[0n";
const SIXEL: &str = "\x1b[?62;4;22c\x1b[6;20;10t\x1b[0n";

impl Pty {
    fn times_sent(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).matches(text).count()
    }

    #[track_caller]
    fn expect_sent(&mut self, text: &str) -> &mut Self {
        eventually(|| format!("{text:?} to be sent"), || self.times_sent(text) > 0);
        self
    }
}

/// The explorer, once it shows pictures and has asked the terminal about them.
fn asking(scratch: &Scratch, environment: &[(&str, &str)]) -> Pty {
    let mut pty = launch(scratch, BINARY, "lenet5 --steps 1", environment);
    pty.expect("step 1/1  in");
    assert_eq!(pty.times_sent("\x1b[5n"), 0, "it asked before it had a picture to show");
    pty.press("4", "▀").expect_sent("\x1b[5n");
    pty
}

#[test]
fn pictures_use_the_pixels_that_the_terminal_has() {
    let iterm2 = [("LC_TERMINAL", "iTerm2")];
    for (answer, environment, sign) in
        [(KITTY, &[][..], "a=T"), (SIXEL, &[], "\x1bP"), (SIXEL, &iterm2, "\x1b]1337;File=")]
    {
        let scratch = Scratch::new();
        let mut pty = asking(&scratch, environment);
        pty.send(answer);
        pty.expect_sent(sign).press("?", "Train").press("\x1b1", "Training loss");
    }
}

#[test]
fn keys_around_the_terminals_answer_arrive_and_the_answer_is_no_key() {
    let scratch = Scratch::new();
    let mut pty = asking(&scratch, &[]);
    let (start, end) = OLD_KITTY.split_at(5);
    pty.press(&format!("\x1b[B\x1b[B:fi{start}"), "Maps of tanh1");
    pty.press(&format!("{end}nd 卷\x1b[200~q\x1b[201~"), ":find 卷q");
    // Crossterm has the keys again by now, and a stray answer must not reach the line either.
    pty.press(&format!("{KITTY}!"), ":find 卷q!");
    assert_eq!(pty.times_sent("a=T") + pty.times_sent("\x1bP"), 0);
}

#[test]
fn quitting_leaves_no_answer_for_the_shell() {
    let scratch = Scratch::new();
    let mut pty = launch(&scratch, "sh", r#"-c '"$CNN_TUI" lenet5 --steps 1; read line; echo "got [$line]"'"#, &[]);
    pty.expect("step 1/1  in").press("4", "▀").expect_sent("\x1b[5n");
    pty.send(&format!("q{KITTY}"));
    eventually(|| "the shell".into(), || pty.is_restored());
    pty.press("ls\r", "got [ls]");
}

#[test]
fn an_edit_trains_beside_the_baseline_comes_back_after_a_kill_and_saves_into_its_file() {
    let scratch = Scratch::new();
    let text = "# Mine\ninput: [1, 8, 8]\nlayers:\n  - conv: {out: 4, kernel: 3}  # first\n  - classifier: 10\n";
    scratch.write("net.yaml", text);
    let mut pty = explore(&scratch, "net.yaml --steps 1000000 --threads 1 --out runs");
    pty.expect(" 90 params").press("j>", "130 params").expect("2 conv1 out=6");
    pty.press("Orelu\r", "3 relu1 added, conv1 out=6");
    let memento = scratch.state_home().join("cnn-tui/explorer.json");
    let has_all = || std::fs::read_to_string(&memento).is_ok_and(|text| text.contains("run-003"));
    eventually(|| "the explorer's place".into(), has_all);
    // Another thread writes the run's folder.
    eventually(|| "the third run's folder".into(), || scratch.path("runs/run-003/run.json").exists());
    pty.signal(Signal::KILL);
    pty.status();

    let mut pty = explore(&scratch, "--continue");
    pty.expect("net, edited").expect("130 params").expect("paused");
    pty.press(":save net.yaml\r", "wrote net.yaml").expect("net  1×8×8");
    assert_eq!(scratch.read("net.yaml"), text.replace("4, kernel: 3}  # first", "6, kernel: 3}  # first\n  - relu"));
    pty.send("q");
    pty.status();

    // The folder has all that the run needs, whatever becomes of the file.
    scratch.write("net.yaml", "");
    scratch.run("train --resume runs/run-003 --steps 1");
    assert_eq!(scratch.json("summary runs/run-003/preset.yaml")["params"], 130);
    assert!(scratch.run("runs runs").contains("relu1 added, conv1 out=6"));
}

#[test]
fn unsaved_edits_are_not_buried_by_later_explorers() {
    let scratch = Scratch::new();
    let session = |line: &str, steps: &[(&str, &str)]| {
        let mut pty = explore(&scratch, line);
        for (keys, then) in steps {
            pty.press(keys, then);
        }
        pty.send("q");
        assert_eq!(pty.status(), 0);
    };
    session("lenet5 --steps 1", &[("", "61,706"), ("/fc2\rZ", "51,902")]);
    session("tiny-cnn --steps 1", &[("", "unsaved edits to lenet5")]);
    session("mini-resnet --steps 1", &[("", "215,216"), ("/stage1.4\rZ", "214,032")]);
    session("lenet5 --steps 1", &[("", "61,706"), (":find conv1\r:change out=12\r", "64,262")]);
    session("--continue", &[("", "64,262")]);
    session("--continue", &[("", "64,262"), ("U", "61,706"), ("U", "214,032"), ("U", "215,216"), ("U", "51,902")]);
}

#[test]
fn outputs_beyond_the_datas_classes_are_no_class() {
    let scratch = Scratch::new();
    let classes = ["disc", "cross", "triangle", "ring", "bar", "frame", "dots", "corner"];
    let line = "lenet5 --set classes=40 --steps 0";
    scratch.run(&format!("train {line} --save w.safetensors"));
    let scores = scratch.json("eval w.safetensors");
    assert!(scores["classes"].as_array().unwrap().iter().map(|class| class["name"].as_str().unwrap()).eq(classes));
    image::RgbImage::new(32, 32).save(scratch.path("p.png")).unwrap();
    assert_eq!(scratch.run("predict w.safetensors p.png --top 40").lines().count(), 1 + classes.len());

    let mut pty = explore(&scratch, line);
    pty.expect("lenet5").press("5:focus confusion\r", "right of 1024").expect("7 corner");
    let screen = pty.screen().contents();
    assert_eq!(screen.lines().filter(|line| line.contains('·') || line.contains("corner")).count(), 8, "{screen}");
}
