//! NumPy's files: `.npz` data sets and `.npy` batches.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::ZipArchive;

use super::array::{Array, Kind, Number};
use super::dataset::Parts;
use super::images::{Images, Pair, read_pairs};
use super::labels::some_of;
use super::work::ensure_room_for_images;
use super::{KINDS, Pixels, Request, shown};
use crate::progress::Progress;
use crate::text;

/// Reads an `.npy` batch, or a single image, at `shape`. Also returns how many images there are.
pub fn read_batch(path: &Path, shape: [usize; 3]) -> Result<(Pixels, usize)> {
    let [channels, height, width] = shape;
    let read = || {
        let mut array = open_array("the array".to_owned(), BufReader::new(File::open(path)?))?;
        let single = match array.dims[..] {
            [_, _] => true,
            [a, b, c] => a == channels || (matches!(c, 1 | 3) && [b, c] != [height, width]),
            _ => false,
        };
        if single {
            array.dims.insert(0, 1);
        }
        let images = Images::new(array, Some(channels), [height, width])?;
        let count = images.count;
        ensure!(count > 0, "the array holds no images");
        ensure_room_for_images(count, shape, images.value_bytes())?;
        Ok((images.read(shape, &Progress::default())?, count))
    };
    read().with_context(|| shown(path))
}

pub(super) fn read(path: &Path, request: &Request, progress: &Progress) -> Result<Parts> {
    let mut start = Vec::new();
    File::open(path)?.take(6).read_to_end(&mut start)?;
    ensure!(start != b"\x93NUMPY", "this is one array; save both with numpy.savez(FILE, x_train=…, y_train=…)");
    ensure!(start.starts_with(b"PK"), "this is not a data set; {KINDS}");
    // An open array borrows its archive, so each has its own.
    let [mut x_train, mut y_train, mut x_test, mut y_test] =
        [Npz::open(path)?, Npz::open(path)?, Npz::open(path)?, Npz::open(path)?];
    let has = |part: &&str| ["x", "y"].iter().any(|axis| x_train.find(&format!("{axis}_{part}")).is_some());
    let test_part = ["test", "val", "valid", "validation"].into_iter().find(has);
    let train = pair(&mut x_train, &mut y_train, "train")?;
    let test = test_part.map(|part| pair(&mut x_test, &mut y_test, part)).transpose()?;
    read_pairs(train, test, request, progress)
}

fn pair<'a>(images: &'a mut Npz, labels: &'a mut Npz, part: &str) -> Result<Pair<'a>> {
    Ok((images.array(&format!("x_{part}"))?, labels.array(&format!("y_{part}"))?))
}

struct Npz {
    archive: ZipArchive<BufReader<File>>,
    names: Vec<String>,
}

impl Npz {
    fn open(path: &Path) -> Result<Self> {
        let archive = ZipArchive::new(BufReader::new(File::open(path)?))
            .map_err(|error| anyhow!("the file is truncated or damaged ({error}); copy or save it again"))?;
        let names = archive.file_names().map(|name| text::plain(name.trim_end_matches(".npy")).into_owned());
        let names = names.collect();
        Ok(Self { archive, names })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known.eq_ignore_ascii_case(name))
    }

    fn array(&mut self, name: &str) -> Result<Array<'_>> {
        let Some(index) = self.find(name) else {
            let held = if self.names.is_empty() { "nothing".to_owned() } else { some_of(&self.names) };
            bail!(
                "there is no {name}: the file holds {held}; it needs x_train and y_train, and may have x_test and y_test"
            )
        };
        open_array(self.names[index].clone(), self.archive.by_index(index).with_context(|| name.to_owned())?)
    }
}

fn open_array<'a>(name: String, mut stream: impl Read + Send + 'a) -> Result<Array<'a>> {
    let header =
        NpyHeader::from_reader(&mut stream).with_context(|| format!("{name} is not in NumPy's .npy format"))?;
    let Some(number) = number(&header.dtype()) else {
        let dtype = text::plain(&header.dtype().descr()).into_owned();
        bail!("{name} has the dtype {dtype}; save it as plain integers or floats")
    };
    let dims = header.shape().iter().map(|&side| usize::try_from(side)).try_collect()?;
    let mut array = Array::new(name, dims, number, stream)?;
    if header.order() == Order::Fortran {
        array.undo_fortran_order()?;
    }
    Ok(array)
}

fn number(dtype: &DType) -> Option<Number> {
    let DType::Plain(plain) = dtype else { return None };
    let width = plain.num_bytes().filter(|width| matches!(width, 1 | 2 | 4 | 8))?;
    let kind = match plain.type_char() {
        TypeChar::Uint | TypeChar::Bool => Kind::Unsigned,
        TypeChar::Int => Kind::Signed,
        TypeChar::Float if width > 1 => Kind::Float,
        _ => return None,
    };
    Some(Number { kind, width, big_endian: plain.endianness() == Endianness::Big })
}
