use std::io::Write;

use flate2::write::GzEncoder;
use itertools::Itertools;

use super::*;

fn idx(dims: &[u32], values: &[u8]) -> Vec<u8> {
    let header = [0, 0, 8, dims.len() as u8].into_iter().chain(dims.iter().flat_map(|side| side.to_be_bytes()));
    header.chain(values.iter().copied()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn write_idx(scratch: &Scratch, name: impl Fn(&str) -> String, pack: fn(&[u8]) -> Vec<u8>) {
    scratch.write(&name("train-images-idx3-ubyte"), pack(&idx(&[3, 1, 2], &[0, 0, 0, 255, 255, 255])));
    scratch.write(&name("train-labels-idx1-ubyte"), pack(&idx(&[3], &[2, 0, 1])));
    scratch.write(&name("t10k-images-idx3-ubyte"), pack(&idx(&[1, 1, 2], &[7, 9])));
    scratch.write(&name("t10k-labels-idx1-ubyte"), pack(&idx(&[1], &[1])));
}

#[test]
fn idx_reads_the_same_however_it_was_downloaded() {
    for (before, rank, after, zipped) in [
        ("", "-idx", "", false),
        ("", "-idx", ".gz", true),
        ("", "-idx", ".gz", false),
        ("", ".idx", "", false),
        ("raw/", "-idx", "", false),
        ("MNIST/raw/", "-idx", ".gz", true),
        ("emnist-digits-", "-idx", "", false),
    ] {
        let scratch = Scratch::new();
        let name = |name: &str| format!("{before}{}{after}", name.replace("-idx", rank));
        write_idx(&scratch, name, if zipped { gzip } else { <[u8]>::to_vec });
        let data = open(scratch.path(), [1, 2]).unwrap();
        assert_eq!((data.shape, data.classes.join(" ")), ([1, 1, 2], "0 1 2".to_owned()));
        assert_eq!(data.train, Split::of_bytes(vec![0, 0, 0, 255, 255, 255], vec![2, 0, 1]));
        assert_eq!(data.validation, Split::of_bytes(vec![7, 9], vec![1]));
        assert_eq!(data.standardise, Some(Standardise { mean: vec![0.5], std: vec![0.5] }));
    }
}

#[test]
fn one_idx_file_picks_its_set() {
    let scratch = Scratch::new();
    write_idx(&scratch, |name| format!("digits-{name}"), gzip);
    scratch.write("letters-train-labels-idx1-ubyte", "");
    assert_refused(open(scratch.path(), [1, 2]), "several IDX sets here (digits, letters)");
    assert_eq!(open(&scratch.path().join("digits-train-images-idx3-ubyte"), [1, 2]).unwrap().train.len(), 3);
    assert_refused(open(&scratch.path().join("letters-train-labels-idx1-ubyte"), [1, 2]), "has no images file");
}

#[test]
fn broken_idx_files_are_named() {
    let whole = idx(&[3, 1, 2], &[1; 6]);
    let mut corrupt = gzip(&whole);
    let checksum = corrupt.len() - 8;
    corrupt[checksum] ^= 1;
    let images = "train-images-idx3-ubyte";
    let mut cases = vec![
        (images, corrupt, "train-images-idx3-ubyte is damaged"),
        (images, b"<html>".to_vec(), "does not start as an IDX file"),
        (images, idx(&[3, 1, 2], &[1; 7]), "longer than the 3×1×2"),
        (images, idx(&[u32::MAX; 3], &[]), "impossible size"),
        (images, idx(&[3, 1 << 24, 1 << 24], &[]), "of memory"),
        (images, idx(&[2, 1, 2], &[1; 4]), "has 3 labels, but train-images-idx3-ubyte has 2 images"),
        ("t10k-labels-idx1-ubyte", idx(&[1], &[3]), "t10k-labels-idx1-ubyte: image 0 has the label 3, out of range"),
    ];
    for file in [gzip(&whole), whole] {
        cases.extend((2..file.len()).map(|len| (images, file[..len].to_vec(), "train-images-idx3-ubyte is truncated")));
    }
    for (name, content, words) in cases {
        let scratch = Scratch::new();
        write_idx(&scratch, str::to_owned, <[u8]>::to_vec);
        scratch.write(name, content);
        assert_refused(open(scratch.path(), [1, 2]), words);
    }
}

/// Records whose red, green and blue are the label plus 0, 50 and 100.
fn cifar(coarse: &[u8], labels: &[u8]) -> Vec<u8> {
    labels
        .iter()
        .flat_map(|&label| [coarse, &[label], &[label; 1024], &[label + 50; 1024], &[label + 100; 1024]].concat())
        .collect()
}

#[test]
fn cifar_10_joins_its_batches_and_names_its_classes() {
    let scratch = Scratch::new();
    for batch in 1..=4 {
        scratch.write(&format!("cifar-10-batches-bin/data_batch_{batch}.bin"), cifar(&[], &[batch, 9]));
    }
    scratch.write("cifar-10-batches-bin/test_batch.bin", cifar(&[], &[3]));
    scratch.write("cifar-10-batches-bin/batches.meta.txt", ('a'..='j').join("\r\n") + "\r\n\r\n");
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(data.classes.concat(), "abcdefghij");
    assert_eq!(data.train.labels, [1, 9, 2, 9, 3, 9, 4, 9]);
    assert_eq!(bytes(&data.train.pixels)[..9], [1, 51, 101, 9, 59, 109, 2, 52, 102]);
    assert_eq!(data.validation, Split::of_bytes(vec![3, 53, 103], vec![3]));
    assert!(data.notes[0].starts_with("data_batch_5.bin is missing"));

    scratch.write("cifar-10-batches-bin/data_batch_5.bin", cifar(&[], &[1, 10]));
    assert_refused(open(scratch.path(), [1, 1]), "data_batch_5.bin: image 1 has the label 10, out of range");
    scratch.write("cifar-10-batches-bin/data_batch_5.bin", &cifar(&[], &[1, 2])[..5000]);
    assert_refused(open(scratch.path(), [1, 1]), "data_batch_5.bin is truncated");
}

#[test]
fn cifar_100_uses_the_fine_labels() {
    let scratch = Scratch::new();
    scratch.write("train.bin", cifar(&[19], &[99, 4]));
    scratch.write("test.bin", cifar(&[2], &[70]));
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(data.classes.len(), 100);
    assert_eq!(data.train, Split::of_bytes(vec![99, 149, 199, 4, 54, 104], vec![99, 4]));
}

/// A batch as Python 2 pickled it, with one image for each label.
fn pickled(labels_key: &str, labels: &[u8]) -> Vec<u8> {
    let pixels = cifar(&[], labels).chunks(3073).flat_map(|record| record[1..].to_vec()).collect_vec();
    let start =
        b"\x80\x02}q\x01(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01";
    let shape_and_dtype = [b"K", &[labels.len() as u8][..], b"M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R\x89T"];
    let mut file =
        [&start[..], &shape_and_dtype.concat(), &(pixels.len() as u32).to_le_bytes(), &pixels, b"tb"].concat();
    file.extend([b"U", &[labels_key.len() as u8][..], labels_key.as_bytes(), b"]("].concat());
    file.extend(labels.iter().flat_map(|&label| [b'K', label]));
    // A call that Python would make.
    file.extend(b"eU\x01xcos\nsystem\nU\x06exit 1\x85Ru.");
    file
}

#[test]
fn the_pickled_cifar_reads_as_the_binary_one_does() {
    let scratch = Scratch::new();
    scratch.write("cifar-100-python.tar.gz", "");
    scratch.write("cifar-100-python/train", pickled("fine_labels", &[2, 0]));
    scratch.write("cifar-100-python/test", pickled("fine_labels", &[1]));
    scratch.write("cifar-100-python/meta", b"\x80\x02}U\x10fine_label_names](U\x01aU\x01bU\x01ces.");
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(data.classes, ["a", "b", "c"]);
    assert_eq!(data.train, Split::of_bytes(vec![2, 52, 102, 0, 50, 100], vec![2, 0]));
    assert_eq!(open_to_score(scratch.path()).unwrap().images, Split::of_bytes(vec![1, 51, 101], vec![1]));

    let whole = pickled("fine_labels", &[1]);
    for position in (0..140).chain(whole.len() - 50..whole.len()) {
        scratch.write("cifar-100-python/test", &whole[..position]);
        assert_refused(open_to_score(scratch.path()), "test: it is truncated");
        let mut damaged = whole.clone();
        damaged[position] ^= 0x11;
        scratch.write("cifar-100-python/test", damaged);
        assert!(open_to_score(scratch.path()).ok().is_none_or(|set| set.images.len() == 1));
    }
}
