//! The pictures of a look inside a network, as files.

use anyhow::{Context, Result};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use itertools::{Itertools, iproduct};

use super::picture::{Overlay, Picture};
use super::table::Table;
use crate::run::Inspection;

/// Small pictures are enlarged by a whole factor to about this many pixels, so that a slide does not blur them.
const WHOLE_SIDE: usize = 448;
const TILE_SIDE: usize = 56;
/// How many times that a narrow picture's long side may become.
const LONGEST: usize = 8;
const GAP: usize = 2;
const KERNELS_OF_A_FILTER: usize = 8;
const WHITE: [f32; 3] = [1.0; 3];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sheet {
    /// The image, lit where the evidence lies.
    Evidence,
    Maps,
    Filters,
}

fn enlarged(picture: &Picture, side: usize, overlay: Option<&Overlay>) -> Picture {
    let [height, width] = picture.size;
    let factor = (side / height.min(width)).min(LONGEST * side / height.max(width)).max(1);
    picture.shown([factor * height, factor * width], overlay)
}

/// Pictures of one size, row by row, on a sheet that is about square.
fn tiled(tiles: &[Picture], side: usize) -> Picture {
    let tiles = tiles.iter().map(|tile| enlarged(tile, side, None)).collect_vec();
    let [height, width] = tiles[0].size.map(|side| side + GAP);
    let columns = ((tiles.len() * height) as f64 / width as f64).sqrt().ceil() as usize;
    Picture::from_fn([tiles.len().div_ceil(columns) * height - GAP, columns * width - GAP], |y, x| {
        let is_in_tile = y % height < height - GAP && x % width < width - GAP;
        let tile = tiles.get(y / height * columns + x / width).filter(|_| is_in_tile);
        tile.map_or(WHITE, |tile| tile.at(y % height, x % width))
    })
}

impl Sheet {
    fn picture(self, found: &Inspection) -> Result<Picture> {
        let layer = found.layer.as_ref().ok().context("the network that was looked into lacks this layer");
        Ok(match self {
            Self::Evidence => {
                let overlay = Overlay::Evidence(found.evidence.map.clone());
                enlarged(&Picture::photo(&found.image.picture), WHOLE_SIDE, Some(&overlay))
            }
            Self::Maps => {
                let maps = &layer?.maps;
                let has_negatives = maps.values.iter().any(|&value| value < 0.0);
                match maps.shape {
                    [_, 1, 1] => enlarged(&Picture::of_values(&maps.values), 4 * TILE_SIDE, None),
                    [channels, ..] => tiled(
                        &(0..channels).map(|channel| Picture::map(maps, channel, has_negatives)).collect_vec(),
                        TILE_SIDE,
                    ),
                }
            }
            Self::Filters => {
                let (_, filters) = layer?.filters.as_ref().context("no layer with weights comes before this one")?;
                tiled(
                    &filters.iter().map(|filter| Picture::filter(filter, KERNELS_OF_A_FILTER)).collect_vec(),
                    TILE_SIDE / 2,
                )
            }
        })
    }

    pub fn png(self, found: &Inspection) -> Result<Vec<u8>> {
        let picture = self.picture(found)?;
        let [height, width] = picture.size;
        let parts = iproduct!(0..height, 0..width).flat_map(|(y, x)| picture.at(y, x));
        let bytes = parts.map(|part| (255.0 * part).round() as u8).collect_vec();
        let mut png = Vec::new();
        PngEncoder::new(&mut png).write_image(&bytes, width as u32, height as u32, ExtendedColorType::Rgb8)?;
        Ok(png)
    }
}

/// A row for each position of the evidence's map.
pub fn evidence_table(found: &Inspection) -> Table {
    let map = &found.evidence.map;
    let mut table = Table::new(["row", "column", "evidence"]);
    for ((row, column), value) in iproduct!(0..map.shape[1], 0..map.shape[2]).zip(&map.values) {
        table.rows.push(vec![row.to_string(), column.to_string(), format!("{value:?}")]);
    }
    table
}
