//! Each test writes the files that it reads.

mod batches;
mod binary;
mod built_in;
mod layouts;
mod numpy;
mod pictures;
mod tables;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

/// A temporary folder to write a data set into.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }
}

fn request(path: &Path, size: [usize; 2]) -> Request {
    Request { source: DataSource::Path(path.to_owned()), channels: Channels::Own, size, fit: Fit::Stretch, classes: 0 }
}

fn open(path: &Path, size: [usize; 2]) -> Result<Dataset> {
    load(&request(path, size), &Progress::default())
}

fn open_to_score(path: &Path) -> Result<TestSet> {
    load_test_set(&request(path, [1, 1]), &Progress::default())
}

/// A PNG file of one grey level.
fn grey(level: u8) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    image::GrayImage::from_pixel(3, 5, image::Luma([level])).write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}

fn bytes(pixels: &Pixels) -> &[u8] {
    let Pixels::Bytes(bytes) = pixels else { panic!("expected bytes") };
    bytes
}

fn floats(pixels: &Pixels) -> &[f32] {
    let Pixels::Floats(floats) = pixels else { panic!("expected floats") };
    floats
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = format!("{:#}", result.err().expect("an error"));
    assert!(message.contains(words), "{message}");
}

#[test]
fn what_is_not_data_gets_the_way_out() {
    let scratch = Scratch::new();
    assert_refused(open(&scratch.path().join("shape"), [2, 2]), "no such file or folder; the data can be `shapes`");
    assert_refused(open(scratch.path(), [2, 2]), "found 0 class folders");
    assert_refused(open(&scratch.write("a.bin", "1,2"), [2, 2]), "a.bin: this is not a data set");
    assert_refused(open(&scratch.write("a.tar.gz", ""), [2, 2]), "unpack it");
    scratch.write("a.npz", "");
    assert_refused(open(scratch.path(), [2, 2]), "give that file");
    scratch.write("data_batch_1", "");
    assert_refused(open(scratch.path(), [2, 2]), "data_batch_1: it is truncated or not a pickle");
}
