use itertools::Itertools;

use super::*;

/// Two pictures in each of the folders, all different.
fn holding(folders: &str) -> Scratch {
    let scratch = Scratch::new();
    for (level, (folder, nth)) in (0..).zip(folders.split(' ').cartesian_product(0..2)) {
        scratch.write(&format!("{folder}/{nth}.png"), grey(level));
    }
    scratch
}

#[test]
fn parts_are_told_from_classes() {
    for (folders, classes, validation, note) in [
        ("train/a train/b valid/a train_valid/a train_valid/b", "a b", Some("valid"), "not used: train_valid"),
        (
            "train/a train/b train_old/a val/b val_old/a extra",
            "a b",
            Some("val"),
            "not used: extra, train_old, val_old",
        ),
        ("seg_train/a seg_train/b seg_test/a seg_pred", "a b", Some("seg_test"), "not used: seg_pred"),
        ("TrainSet/a TrainSet/b val2017/a", "a b", Some("val2017"), ""),
        ("train/a train/b val/a test_a/a test_b/a", "a b", Some("val"), ""),
        ("ball doll toy_train/wood toy_train/metal", "ball doll toy_train", None, ""),
        ("ball test_tube/red toy_train/red", "ball test_tube toy_train", None, ""),
        ("a b val/a val/b", "a b", Some("val"), ""),
        ("bus train val/bus val/train test/bus", "bus train", Some("val"), "test is not used"),
        ("control test", "control test", None, ""),
        ("invalid unsure valid", "invalid unsure valid", None, ""),
    ] {
        let data = open(holding(folders).path(), [1, 1]).unwrap();
        assert_eq!(data.classes.join(" "), classes, "{folders}");
        assert_eq!(data.validation_part.as_deref(), validation, "{folders}");
        assert!(data.notes.concat().contains(note), "{folders}: {:?}", data.notes);
    }
}

#[test]
fn a_layout_that_could_be_read_two_ways_is_refused() {
    for (folders, words) in [
        ("a b val", "val is named like a part"),
        ("a b test/unknown", "test is named like a part"),
        ("train test", "test is named like a part"),
        ("bus car train/steam train/electric", "train could be the training part, or a class like bus, car"),
        ("train_set/a train_set/b train_data/a train_data/b", "train_data and train_set are named like the same part"),
    ] {
        assert_refused(open(holding(folders).path(), [1, 1]), words);
    }
}

#[test]
fn no_picture_is_in_two_parts() {
    let scratch = holding("train/a train/b train/a/more val/a test/a");
    scratch.write("val/a/copy.png", grey(0));
    scratch.write("test/b/copy.png", grey(2));
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(bytes(&data.train.pixels), [1, 4, 5, 3]);
    assert_eq!(bytes(&data.validation.pixels), [6, 7, 0]);
    assert!(data.notes.contains(&"left out 1 training image that val has too".to_owned()));

    // Copies that were made to balance the classes.
    let scratch = Scratch::new();
    for (level, copy) in (0..20).cartesian_product(0..3) {
        scratch.write(&format!("{}/{level}-{copy}.png", level % 2), grey(level));
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert!(bytes(&data.validation.pixels).iter().all(|level| !bytes(&data.train.pixels).contains(level)));
}

#[test]
fn a_validation_part_that_copies_the_training_part_is_not_used() {
    let scratch = holding("train/a train/b");
    for (level, name) in (0..).zip(["a/0", "a/1", "b/0", "b/1"]) {
        scratch.write(&format!("val/{name}.png"), grey(level));
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!((data.train.len(), data.validation.len(), data.validation_part), (3, 1, None));
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf8_stay_distinct() {
    use std::os::unix::ffi::OsStrExt;
    let scratch = holding("a b");
    for (old, new) in [("a", b"\xb9\xb7"), ("b", b"\xc4\xf1")] {
        fs::rename(scratch.path().join(old), scratch.path().join(std::ffi::OsStr::from_bytes(new))).unwrap();
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(data.classes, ["\\xb9\\xb7", "\\xc4\\xf1"]);
    assert!(data.train.labels.contains(&1));
}

#[test]
fn scoring_takes_the_test_part_else_the_validation_part_else_everything() {
    for (folders, part, levels) in [
        ("train/a train/b val/a test/b", Some("test"), &[6, 7][..]),
        ("train/a train/b val/a", Some("val"), &[4, 5]),
        ("a b", None, &[0, 1, 2, 3]),
        ("a", None, &[0, 1]),
    ] {
        let set = open_to_score(holding(folders).path()).unwrap();
        assert_eq!((set.part.as_deref(), bytes(&set.images.pixels)), (part, levels), "{folders}");
    }
}

#[test]
fn scored_classes_take_the_models_numbers() {
    let labels = |folders: &str, names: &str, count: usize| {
        let names = names.split_whitespace().map(String::from).collect_vec();
        let set = open_to_score(holding(folders).path())?.numbered_for((!names.is_empty()).then_some(&names), count)?;
        Ok(set.images.labels.into_iter().dedup().collect_vec())
    };
    assert_eq!(labels("cat fox", "fox dog cat", 3).unwrap(), [2, 0]);
    assert_eq!(labels("10 2", "1 10 2", 3).unwrap(), [1, 2]);
    assert_eq!(labels("1 2", "fox dog cat", 3).unwrap(), [1, 2]);
    assert_eq!(labels("cat fox", "", 2).unwrap(), [0, 1]);
    assert_eq!(labels("train/cat train/fox test/fox", "", 2).unwrap(), [1]);
    assert_refused(labels("cats fox", "fox cat", 2), "Did you mean `cat`?");
    assert_refused(labels("cat fox", "", 3), "give --labels");
    assert_refused(labels("0 1 2 3 4 5 6 7 8 9 10", "", 11), "10 before 2");
}
