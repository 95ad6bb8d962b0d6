use super::*;

/// Pictures 0 to 3, each of its own grey level.
fn open_table(table: impl AsRef<[u8]>) -> Result<TestSet> {
    let scratch = Scratch::new();
    for level in 0..4 {
        scratch.write(&format!("im/{level}.png"), grey(level));
    }
    open_to_score(&scratch.write("labels.csv", table))
}

#[test]
fn every_way_of_saving_gives_the_same_data() {
    let clean = "file,label\nim/0.png,café\nim/1.png,dog\nim/2.png,café\n";
    let utf16 = "\u{feff}".chars().chain(clean.replace(',', "\t").chars()).collect::<String>();
    let tables = [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r").replacen('é', "e\u{301}", 1),
        format!("sep=;\n{}", clean.replace(',', ";")),
        clean.replace(',', " , ").replace('/', "\\"),
        format!("My pictures,\n,\n{}\n,,\n", clean.replace('\n', ",,\n\n")),
        clean.replace("file,label\n", ""),
        "\"dog\",\"im/1.png\"\n\"café\",\"im/2.png\"\n\"café\",\"./im/0.png\"".to_owned(),
        ",path,animal\n0,im/0.png,café\n1,im/1.png,dog\n2,im/2.png,café".to_owned(),
        "Age,Class,Image\n3,café,im/0.png\n3,dog,im/1.png\n4,café,im/2.png".to_owned(),
        "filename, café, dog\nim/0.png, 1, 0\nim/1.png, 0, 1\nim/2.png, 1, 0".to_owned(),
    ];
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for table in tables.map(String::into_bytes).into_iter().chain([utf16]) {
        let shown = String::from_utf8_lossy(&table).into_owned();
        let set = open_table(table).unwrap();
        assert_eq!(set.classes, ["café", "dog"], "{shown}");
        assert_eq!(set.images, Split::of_bytes(vec![0, 2, 1], vec![0, 0, 1]), "{shown}");
        assert_eq!(set.notes, [""; 0], "{shown}");
    }
}

#[test]
fn numbers_are_one_class_however_they_are_written_and_in_order() {
    let set = open_table("im/0.png;10\nim/1.png;2\nim/2.png;2,0\nim/3.png;1.0E+01").unwrap();
    assert_eq!(set.classes, ["2", "10"]);
    assert_eq!(set.images, Split::of_bytes(vec![1, 2, 0, 3], vec![0, 0, 1, 1]));
}

#[test]
fn a_column_may_name_the_parts() {
    let set = open_table("file,kind,split\nim/0.png,a,train\nim/1.png,b,train\nim/2.png,b,Test").unwrap();
    assert_eq!(set.images, Split::of_bytes(vec![2], vec![1]));
}

#[test]
fn rows_that_are_left_out_are_named() {
    let set = open_table("file,label\nim/0.png,a\nim/1.png,\nim/9.png,a\nim/2.png,#N/A\nTotal,4").unwrap();
    let notes = [
        "skipped 1 unreadable image: im/9.png (no such file)",
        "skipped 1 line with no picture: 6",
        "skipped 2 lines with no label: 3, 5",
    ];
    assert_eq!(set.notes, notes);
}

#[test]
fn a_table_that_does_not_settle_the_labels_is_refused() {
    for (table, words) in [
        (&b"file,age,site\nim/0.png,3,a\nim/1.png,3,b"[..], "could be in any of age, site"),
        (b"im/0.png,cat\nim/0.png,dog", "lines 1 and 2 give im/0.png the labels `cat` and `dog`"),
        (b"im/0.png,cat\nim/1.png,Cat", "spell each class one way"),
        (b"im/0.png,1\nim/1.png,2\nim/2.png,NaN", "line 3 has the label `NaN`"),
        (b"file,y,split\nim/0.png,a,train\nim/1.png,b,tset", "line 3 has the part `tset`"),
        (b"im/0.png,caf\xe9", "CSV UTF-8"),
        (b"id,label\n0,cat", "a column of picture paths"),
        (b"0.png,cat", "no image could be read: 0.png (no such file)"),
    ] {
        assert_refused(open_table(table), words);
    }
}
