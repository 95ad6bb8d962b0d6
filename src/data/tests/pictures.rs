use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, LumaA, Rgb, RgbImage, Rgba};
use itertools::Itertools;

use super::*;

fn png(image: impl Into<DynamicImage>) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

/// A JPEG that is stored with a black left half and a white right half.
fn jpeg(orientation: u8) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut file, 95);
    let entry = [0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, orientation, 0, 0];
    // The last two bytes stand for the end marker of a thumbnail.
    encoder.set_exif_metadata([&b"MM\0*\0\0\0\x08\0\x01"[..], &entry, &[0, 0, 0, 0, 0xff, 0xd9]].concat()).unwrap();
    encoder.encode_image(&RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 0 } else { 255 }; 3]))).unwrap();
    file
}

fn read(file: &[u8], shape: [usize; 3], fit: Fit) -> Result<Vec<u8>> {
    read_image(&Scratch::new().write("picture.png", file), shape, fit)
}

#[test]
fn pictures_are_upright() {
    let white =
        |orientation| read(&jpeg(orientation), [1, 2, 2], Fit::Stretch).unwrap().iter().map(|v| v / 128).join("");
    assert_eq!([1, 3, 6, 8].map(white), ["0101", "1010", "0011", "1100"]);
}

#[test]
fn depth_and_transparency_read_as_they_look() {
    for (file, expected) in [
        (png(ImageBuffer::from_pixel(2, 2, Luma([100u16 * 257]))), [100; 3]),
        (png(ImageBuffer::from_pixel(2, 2, Rgb([0u16, 257, 65_535]))), [0, 1, 255]),
        (png(ImageBuffer::from_pixel(2, 2, Rgba([1u8, 2, 3, 255]))), [1, 2, 3]),
        (png(ImageBuffer::from_pixel(2, 2, Rgba([1u8, 2, 3, 0]))), [255; 3]),
        (png(ImageBuffer::from_pixel(2, 2, LumaA([0u8, 51]))), [204; 3]),
    ] {
        assert_eq!(read(&file, [3, 1, 1], Fit::Stretch).unwrap(), expected);
    }
}

#[test]
fn a_centre_crop_matches_torchvision() {
    // `Resize(4)` and `CenterCrop(2)` give 45.6, 43.2, 53.2 and 50.8.
    let file = png(GrayImage::from_fn(7, 5, |x, y| Luma([((7 * y + x) * 37 % 101) as u8])));
    assert_eq!(read(&file, [1, 2, 2], Fit::CentreCrop(0.5)).unwrap(), [46, 43, 53, 51]);
}

#[test]
fn a_truncated_picture_is_refused() {
    let file = jpeg(1);
    assert_refused(read(&file[..file.len() - 10], [3, 2, 2], Fit::Stretch), "picture.png: the file is truncated");
    assert_refused(read(&grey(9)[..45], [3, 2, 2], Fit::Stretch), "picture.png");
}

#[test]
fn a_messy_folder_loads_and_accounts_for_what_it_skips() {
    let scratch = Scratch::new();
    scratch.write("train/狗/a.PNG", grey(10));
    scratch.write("train/狗/more/b.jpg", png(RgbImage::from_pixel(9, 2, Rgb([1, 2, 3]))));
    scratch.write("train/cat/a.png", "not a picture");
    scratch.write("train/cat/b.png", grey(20));
    scratch.write("Val/狗/c.png", grey(30));
    scratch.write("test/cat/d.png", grey(40));
    for stray in ["train/cat/._b.png", "train/cat/Thumbs.db", "train/.cache/x.png", "train/empty/a.txt", "README"] {
        scratch.write(stray, "");
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!((data.shape, data.classes.join(" ")), ([3, 1, 1], "cat 狗".to_owned()));
    assert_eq!(data.train, Split::of_bytes(vec![20, 20, 20, 10, 10, 10, 1, 2, 3], vec![0, 1, 1]));
    assert_eq!(data.validation, Split::of_bytes(vec![30; 3], vec![1]));
    assert_eq!(
        data.notes.iter().map(|note| note.replace('\\', "/")).collect_vec(),
        [
            "skipped 1 unreadable image: train/cat/a.png (not a PNG, JPEG, GIF, BMP, TIFF, WebP or PPM image)",
            "skipped train/empty, which has no images",
            "test is not used: it keeps 1 image unseen, for `cnn-tui eval`"
        ]
    );
    scratch.write("Val/cats/e.png", grey(50));
    assert_refused(open(scratch.path(), [1, 1]), "unknown class `cats`; did you mean `cat`?");
}

#[test]
fn grey_class_folders_stay_grey_and_a_train_can_be_a_class() {
    let scratch = Scratch::new();
    for image in 0..20 {
        scratch.write(&format!("vehicles/{}/{image}.png", ["bus", "train"][image as usize / 10]), grey(image));
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!((data.shape, data.classes.join(" ")), ([1, 1, 1], "bus train".to_owned()));
    assert_eq!((data.train.len(), &data.validation.labels[..]), (18, &[0, 1][..]));
    assert!(bytes(&data.train.pixels).iter().map(|&level| u32::from(level) / 10).eq(data.train.labels));
    let rgb = Request { channels: Channels::Preferred(3), ..request(scratch.path(), [1, 1]) };
    assert_eq!(load(&rgb, &Progress::default()).unwrap().shape, [3, 1, 1]);
}

#[test]
fn an_unlabelled_test_folder_is_reported_and_a_tenth_held_out() {
    let scratch = Scratch::new();
    for (name, level) in ["train/a/1.png", "train/a/2.png", "train/b/1.png", "test/1.png"].into_iter().zip(1..) {
        scratch.write(name, grey(level));
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!((data.train.labels, data.validation.labels), (vec![0, 1], vec![0]));
    assert_eq!(data.notes, ["1 folder not used: test"]);
}

#[test]
fn parts_are_found_under_longer_and_doubled_names() {
    for (train, test) in [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")] {
        let scratch = Scratch::new();
        for (part, class, level) in [(train, "bullet_train", 1), (train, "test_tube", 2), (test, "test_tube", 3)] {
            scratch.write(&format!("{part}/{class}/1.png"), grey(level));
        }
        let data = open(scratch.path(), [1, 1]).unwrap();
        assert_eq!(data.classes, ["bullet_train", "test_tube"]);
        assert_eq!(data.validation, Split::of_bytes(vec![3], vec![1]));
        scratch.write(&format!("{train}/test_tube/2.png"), grey(4));
        assert_eq!(open(&scratch.path().join(train), [1, 1]).unwrap().classes, data.classes);
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_without_looping() {
    let scratch = Scratch::new();
    let picture = scratch.write("a/1.png", grey(1));
    scratch.write("b/1.png", grey(2));
    for (target, link) in [(&*picture, "a/2.png"), (Path::new("."), "a/loop"), (Path::new("gone"), "b/2.png")] {
        std::os::unix::fs::symlink(target, scratch.path().join(link)).unwrap();
    }
    let data = open(scratch.path(), [1, 1]).unwrap();
    assert_eq!(data.train.len() + data.validation.len(), 3);
    assert!(data.notes[0].starts_with("skipped 1 unreadable image: b/2.png"), "{:?}", data.notes);
}

#[test]
fn every_format_gives_the_same_pixels() {
    let image = RgbImage::from_fn(2, 1, |x, _| Rgb([10, 20, 30].map(|level| level + x as u8)));
    for extension in ["png", "bmp", "tif", "tiff", "webp", "ppm"] {
        let scratch = Scratch::new();
        let path = scratch.write(&format!("a/1.{extension}"), "");
        image.save(&path).unwrap();
        assert_eq!(read_image(&path, [3, 1, 2], Fit::Stretch).unwrap(), [10, 11, 20, 21, 30, 31], "{extension}");
        assert_eq!(open_to_score(scratch.path()).unwrap().images.len(), 1);
    }
}
