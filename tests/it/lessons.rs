//! The lessons: that they show what they say, and that a teacher's own are held to the same.

use cnn_tui::app::Lesson;

use crate::common::Scratch;

#[test]
#[cfg_attr(debug_assertions, ignore = "it trains dozens of networks, which takes --release")]
fn every_built_in_lesson_shows_what_it_says() {
    let files = cnn_tui::preset::built_in_folder("lessons");
    files.iter().for_each(|(name, file)| drop(Lesson::parse(name, file).unwrap()));
    let steps: usize = Lesson::built_in().iter().map(|lesson| lesson.steps.len()).sum();
    assert_eq!((files.len(), Scratch::new().run("lesson --check").lines().count()), (9, steps));
}

#[test]
fn a_teachers_lesson_finds_its_files_and_fails_on_a_false_claim() {
    let scratch = Scratch::new();
    scratch.write("class/net.yaml", "input: [1, 4, 4]\nknobs: {out: 2}\nlayers: [conv: {out: out, kernel: 3}]");
    let lesson = "\u{feff}title: 卷积\r\nsteps:\r\n  - do: open net.yaml\r\n    say: 有 {net().params} 个参数\r\n    try: set out=3\r\n    see: now {net().params}\r\n    expect: net().params == 30\r\n";
    assert!(scratch.write("class/one.yaml", lesson).run("lesson class/one.yaml --check").contains("now 30"));
    let message =
        scratch.write("class/one.yaml", lesson.replace("== 30", "== 31")).refusal("lesson class/one.yaml --check");
    assert!(message.starts_with("class/one.yaml:7:13: this expectation does not hold"), "{message}");
}

#[test]
fn a_steps_text_keeps_the_numbers_of_its_set_up() {
    let mut state = crate::screens::opened("lenet5");
    state.begin_lesson(Lesson::named("convolution").unwrap().clone().into(), 0);
    for keys in ["]]]]]]", ":lab padding=1\r", "\\]"] {
        crate::screens::press(&mut state, keys);
        assert!(state.course.as_ref().unwrap().text.contains("in only 6 places"), "{keys}");
    }
}

#[test]
fn a_step_is_the_same_however_the_learner_came_to_it() {
    let steps = "steps: [{do: set n=1, say: A}, {do: toggle residual, say: B}, {do: toggle bn, say: C}]";
    let lesson = Lesson::parse("toggles", &cnn_tui::yaml::File::built_in("toggles.yaml", steps)).unwrap();
    let mut state = crate::screens::opened("mini-resnet");
    state.begin_lesson(lesson.into(), 0);
    for keys in ["]]", "\\", "[[]]", "r:open lenet5\r\\", "[]"] {
        crate::screens::press(&mut state, keys);
        let [residual, norm, ..] = state.bench.shown.network.toggles;
        assert!(state.bench.shown.title() == "mini-resnet" && !residual.on && !norm.on, "after {keys:?}");
    }
}

#[test]
fn a_broken_lesson_gets_the_message_that_a_broken_preset_would() {
    let scratch = Scratch::new();
    let steps = [
        "{sya: Hello}",
        "{say: Hi, do: [opne lenet5]}",
        "{say: 'It has {nte().params}'}",
        "{say: Hi, do: save x.yaml}",
        "{say: Hi, do: set m=1}",
        "{say: Hi, do: open nowhere.yaml}",
    ];
    let messages =
        steps.map(|step| scratch.write("l.yaml", format!("steps:\n  - {step}\n")).refusal("lesson l.yaml --check"));
    insta::assert_snapshot!(messages.join("\n"));
}
