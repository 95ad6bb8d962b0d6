use std::io::{Cursor, Write};

use itertools::Itertools;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::*;

/// An `.npy` file of `values`, as stored. A dtype that ends in ` F` is in Fortran order.
fn npy<T: Into<f64>>(dtype: &str, dims: &[usize], values: impl IntoIterator<Item = T>) -> Vec<u8> {
    let (descr, fortran) = dtype.strip_suffix(" F").map_or((dtype, "False"), |descr| (descr, "True"));
    let dims = dims.iter().map(|side| format!("{side},")).join("");
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({dims}), }}\n");
    let mut file = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    for value in values.into_iter().map(Into::into) {
        let mut stored = match &descr[1..] {
            "f2" => half::f16::from_f64(value).to_le_bytes().to_vec(),
            "f4" => (value as f32).to_le_bytes().to_vec(),
            "f8" => value.to_le_bytes().to_vec(),
            _ => (value as i64).to_le_bytes()[..descr[2..].parse().unwrap()].to_vec(),
        };
        if descr.starts_with('>') {
            stored.reverse();
        }
        file.extend(stored);
    }
    file
}

fn npz(method: CompressionMethod, arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn open_arrays(arrays: &[(&str, &[u8])], size: [usize; 2]) -> Result<Dataset> {
    open(&Scratch::new().write("set.npz", npz(CompressionMethod::Deflated, arrays)), size)
}

fn open_twice(x: &[u8], y: &[u8], size: [usize; 2]) -> Result<Dataset> {
    open_arrays(&[("X_train", x), ("y_train", y), ("x_test", x), ("y_test", y)], size)
}

fn batch(array: &[u8], shape: [usize; 3]) -> Result<(Pixels, usize)> {
    read_batch(&Scratch::new().write("x.npy", array), shape)
}

#[test]
fn floats_are_used_as_they_are() {
    let values = (0..96).map(|index| index as f32 / 4.0 - 9.0).collect_vec();
    for dtype in ["<f2", "<f4", ">f4", "<f8"] {
        let data = open_twice(&npy(dtype, &[2, 8, 2, 3], values.clone()), &npy("<i8", &[2], [1, 0]), [2, 3]).unwrap();
        assert_eq!((data.name.as_str(), data.shape, &data.standardise), ("set.npz", [8, 2, 3], &None));
        assert_eq!(floats(&data.train.pixels), values);
        assert_eq!(data.validation, data.train);
    }
}

#[test]
fn every_order_of_axes_gives_the_same_images() {
    // The value at [n, c, y, x] is its index in 2×3×5×6; each case lists its axes from slowest to fastest.
    let stored = |axes: [usize; 4]| {
        let steps = axes.map(|axis| (0..[2, 3, 5, 6][axis]).map(move |index| index * [90, 30, 6, 1][axis]));
        steps.into_iter().multi_cartesian_product().map(|offsets| offsets.iter().sum::<u8>())
    };
    let labels = npy("|u1", &[2, 1], [1, 0]);
    for images in [
        npy("|u1", &[2, 3, 5, 6], stored([0, 1, 2, 3])),
        npy("|u1", &[2, 5, 6, 3], stored([0, 2, 3, 1])),
        npy("<i8", &[2, 5, 6, 3], stored([0, 2, 3, 1])),
        npy("|u1 F", &[2, 3, 5, 6], stored([3, 2, 1, 0])),
        npy("<i2 F", &[2, 5, 6, 3], stored([1, 3, 2, 0])),
    ] {
        assert_eq!(bytes(&open_twice(&images, &labels, [5, 6]).unwrap().train.pixels), (0..180).collect_vec());
    }
    let keras_floats = open_twice(&npy("<f4", &[2, 5, 6, 3], stored([0, 2, 3, 1])), &labels, [5, 6]).unwrap();
    assert_eq!(floats(&keras_floats.train.pixels), (0..180u8).map(f32::from).collect_vec());
}

#[test]
fn every_form_of_label_gives_the_same_classes() {
    let images = npy("|u1", &[3, 1, 1], [5; 3]);
    let plain =
        ["|u1", "|i1", "<u2", ">i2", "<u4", "<i4", "<u8", "<f4", "<f8"].map(|dtype| npy(dtype, &[3], [1, 2, 0]));
    let shaped = [
        npy("<i8", &[3, 1], [1, 2, 0]),
        npy("<i8", &[1, 3], [1, 2, 0]),
        npy("<f4", &[3, 3], [0, 1, 0, 0, 0, 1, 1, 0, 0]),
        npy("|b1 F", &[3, 3], [0, 0, 1, 1, 0, 0, 0, 1, 0]),
    ];
    for labels in plain.iter().chain(&shaped) {
        let data = open_twice(&images, labels, [1, 1]).unwrap();
        assert_eq!((data.train.labels, data.classes.len()), (vec![1, 2, 0], 3));
        assert_eq!(data.standardise.unwrap().std, [1.0]);
    }
}

#[test]
fn a_tenth_of_each_class_is_held_out_of_sorted_data() {
    let images = npy("|u1", &[200, 1, 2], (0..400).map(|index| index / 2));
    let labels = npy("<i8", &[200], (0..200).map(|image| image / 50));
    let load = || open_arrays(&[("x_train", &images), ("y_train", &labels)], [1, 1]).unwrap();
    let data = load();
    assert_eq!(data.validation.labels, [[0; 5], [1; 5], [2; 5], [3; 5]].concat());
    let all = [&data.train, &data.validation].map(|split| bytes(&split.pixels).iter().zip(&split.labels));
    let all = all.into_iter().flatten().map(|(&image, &label)| (u32::from(image), label));
    assert!(all.sorted().eq((0..200).map(|image| (image, image / 50))));
    assert_eq!(data, load());
}

#[test]
fn bad_arrays_are_named_with_the_cause() {
    let x = npy("|u1", &[3, 1, 1], [1, 2, 3]);
    let y = npy("<i8", &[3], [0, 1, 1]);
    for (labels, words) in [
        (npy("<i8", &[3], [0, -1, 1]), "set.npz: y_train: image 1 has the label -1, out of range"),
        (npy("<f4", &[3], [0.0, 1.0, 0.5]), "image 2 has the label 0.5"),
        (npy("<i8", &[3], [0.0, 1.0, 1e12]), "label 1000000000000, out of range"),
        (npy("|u1", &[3], [0, 255, 1]), "label 255, out of range: the classes run from 0 to 1"),
        (npy("<i8", &[3], [0, 0, 0]), "at least two classes"),
        (npy("<i8", &[2], [0, 1]), "y_train has 2 labels, but X_train has 3 images"),
        (npy("<i8", &[3, 2], [0, 1, 1, 1, 1, 0]), "row 1 is not one-hot"),
        (npy("|S1", &[3], [65, 66, 66]), "y_train has the dtype '|S1'"),
    ] {
        assert_refused(open_twice(&x, &labels, [1, 1]), words);
    }
    for (images, words) in [
        (npy("<f4", &[3, 1, 1], [0.0, 0.0, f64::NAN]), "image 2 of X_train holds NaN"),
        (npy("<f8", &[3, 1, 1], [0.0, 1e39, 0.0]), "finite in single precision"),
        (npy("<u2", &[3, 1, 1], [0, 4095, 0]), "image 1 of X_train holds 4095"),
        (npy("|u1", &[3, 1], [1, 2, 3]), "X_train is 3×1; reshape it"),
        (npy("|u1 F", &[3, 0, 1], [0; 0]), "images are empty"),
        (npy("|u1", &[3, 2, 2], [1; 11]), "X_train is truncated"),
    ] {
        assert_refused(open_twice(&images, &y, [1, 1]), words);
    }
    assert_refused(open_arrays(&[("arr_0", &x), ("arr_1", &y)], [1, 1]), "no x_train: the file holds arr_0, arr_1");
    assert_refused(open_arrays(&[("x_train", &x), ("y_train", &y), ("x_test", &x)], [1, 1]), "no y_test");
    assert_refused(open_twice(&x, &y, [1 << 24, 1 << 24]), "choose a smaller size");
}

#[test]
fn a_damaged_archive_never_loads_as_other_data() {
    let x = npy("|u1", &[3, 1, 1], [1, 2, 3]);
    let y = npy("|u1", &[3], [0, 1, 1]);
    let scratch = Scratch::new();
    let open = |file: &[u8]| open(&scratch.write("set.npz", file), [1, 1]);
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let whole = npz(method, &[("x_train", &x), ("y_train", &y)]);
        let clean = open(&whole).unwrap();
        for position in 2..whole.len() {
            assert_refused(open(&whole[..position]), "truncated or damaged");
            let mut damaged = whole.clone();
            damaged[position] ^= 2;
            assert!(open(&damaged).ok().is_none_or(|data| data == clean), "byte {position}");
        }
    }
}

#[test]
fn resizing_matches_pillow() {
    // `Image.resize(size, Image.BILINEAR)` on the same 5×7 floats.
    let image = npy("<f4", &[5, 7], (0..35).map(|index| index * 37 % 101));
    let shrunk = [49.364, 44.586, 53.156, 46.623, 53.535, 52.383];
    let narrowed = [35.023, 48.395, 53.11, 43.581, 52.655, 53.304, 45.349, 58.721, 46.459, 52.198, 61.023, 43.86];
    let widened = [29.455, 51.061, 59.944, 53.525, 39.455, 32.525, 51.101, 61.515, 49.455, 42.455, 39.576, 52.54];
    let widened = [&widened[..], &[66.525, 52.455, 45.525, 46.247, 53.091, 62.455]].concat();
    for (shape, expected) in [([1, 2, 3], &shrunk[..]), ([1, 6, 2], &narrowed), ([1, 2, 9], &widened)] {
        let (pixels, _) = batch(&image, shape).unwrap();
        assert!(floats(&pixels).iter().zip_eq(expected).all(|(got, want)| (got - want).abs() < 1e-3), "{pixels:?}");
    }
}

#[test]
fn grey_and_rgb_convert_into_each_other() {
    let colours = npy("|u1", &[1, 4, 3], [255, 0, 0, 0, 255, 0, 0, 0, 255, 10, 200, 90]);
    assert_eq!(bytes(&batch(&colours, [3, 1, 4]).unwrap().0), [255, 0, 0, 10, 0, 255, 0, 200, 0, 0, 255, 90]);
    // Pillow's `convert("L")`.
    let colours = npy("|u1", &[2, 2, 3], [255, 0, 0, 0, 255, 0, 0, 0, 255, 10, 200, 90]);
    assert_eq!(bytes(&batch(&colours, [1, 2, 2]).unwrap().0), [76, 150, 29, 131]);
    assert_eq!(bytes(&batch(&npy("|u1", &[1, 2], [4, 9]), [3, 1, 2]).unwrap().0), [4, 9, 4, 9, 4, 9]);
    assert_refused(batch(&npy("<f4", &[1, 2, 1, 1], [0, 1]), [3, 1, 1]), "have 2 channels and the network takes 3");
}

#[test]
fn a_batch_is_told_from_a_single_image() {
    let count = |dims: &[usize], shape| batch(&npy("|u1", dims, vec![0; dims.iter().product()]), shape).unwrap().1;
    assert_eq!([count(&[8, 8], [1, 4, 4]), count(&[3, 8, 8], [3, 8, 8]), count(&[8, 8, 3], [3, 8, 8])], [1; 3]);
    assert_eq!(
        [count(&[3, 8, 8], [1, 8, 8]), count(&[3, 8, 8, 1], [3, 4, 4]), count(&[3, 3, 8, 8], [3, 8, 8])],
        [3; 3]
    );
}

#[test]
fn floats_may_have_any_number_of_channels_last() {
    let labels = npy("|u1", &[2], [1, 0]);
    for [height, width, channels] in [[6, 6, 2], [6, 6, 4], [7, 9, 5], [6, 6, 13], [20, 20, 30]] {
        let values = (0..2 * height * width * channels).map(|index| (index % channels) as f32);
        let data = open_twice(&npy("<f4", &[2, height, width, channels], values), &labels, [1, 1]).unwrap();
        assert_eq!(data.shape, [channels, 1, 1]);
        let means = floats(&data.train.pixels)[..channels].iter().map(|mean| mean.round() as usize);
        assert!(means.eq(0..channels));
    }
    let either = npy("<f4", &[2, 20, 21, 22], vec![0; 2 * 20 * 21 * 22]);
    assert_refused(open_twice(&either, &labels, [1, 1]), "could have 20 channels or 22");
}

#[test]
fn medmnist_validates_on_val_and_leaves_test_for_scoring() {
    let images = [1, 2, 3].map(|level| npy("|u1", &[2, 1, 1], [level; 2]));
    let labels = npy("|u1", &[2, 1], [0, 1]);
    let mut arrays = vec![("train_labels", &labels[..]), ("val_labels", &labels), ("test_labels", &labels)];
    arrays.extend(["train_images", "val_images", "test_images"].into_iter().zip(images.iter().map(Vec::as_slice)));
    let scratch = Scratch::new();
    let path = scratch.write("set.npz", npz(CompressionMethod::Stored, &arrays));
    let data = open(&path, [1, 1]).unwrap();
    assert_eq!(bytes(&data.validation.pixels), [2, 2]);
    assert!(data.notes[0].starts_with("test_images is not used"));
    assert_eq!(bytes(&open_to_score(&path).unwrap().images.pixels), [3, 3]);
}

#[test]
fn floats_tell_how_they_were_made() {
    let made = |least: f32, most: f32| {
        let (preprocessing, is_guess) = FloatRange::measure(&[least, most], [1, 1, 2]).preprocessing();
        (preprocessing.scaling(), is_guess)
    };
    assert_eq!(made(0.08, 0.99), ("pixels from 0 to 1".to_owned(), false));
    assert_eq!(made(20.0, 254.0), ("pixels from 0 to 255".to_owned(), false));
    assert_eq!(made(-0.9, 1.0), ("pixels from -1 to 1".to_owned(), false));
    assert_eq!(made(-2.0, 3.0), ("mean 0.40 and std 0.20".to_owned(), true));
}
