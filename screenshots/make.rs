//! Makes every picture in this folder from the real program: `cargo run --release --example screenshots`.

#[path = "../tests/it/pty.rs"]
#[expect(dead_code, reason = "only the tests resize it")]
mod pty;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use cnn_tui::report::figure::{escaped, rasterise};
use image::codecs::gif::{GifEncoder, Repeat};
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{Delay, Frame, RgbaImage};
use portable_pty::CommandBuilder;
use pty::Pty;
use vt100::{Color, Screen};

/// Set when this example starts itself as the explorer, so that one command builds all that it needs.
const AS_PROGRAM: &str = "CNN_TUI_SCREENSHOT";
const CELL: [u16; 2] = [9, 18];
const GROUND: &str = "#16181d";
const INK: &str = "#d5d8de";
const PALETTE: [&str; 8] = ["#282c34", "#ef7078", "#98c379", "#e5c07b", "#61afef", "#c678dd", "#56b6c2", INK];

/// Each picture's name, the program's arguments, and what is typed, with a wait for training after each part.
const STILLS: [(&str, &str, &[&str]); 9] = [
    ("network", "", &["r", "rb", "z", "jjjj"]),
    ("runs", "", &[":clear\r:vary n=1,3,9 residual=true,false seeds=3\r2"]),
    ("diagnose", "", &["r", "rb", "3"]),
    ("inside", "tiny-cnn", &["4j"]),
    ("data", "", &["5"]),
    ("lab", "lenet5", &["6:lab position=21\r"]),
    ("compare", "resnet50", &[":compare mobilenet-v2\r"]),
    ("catalogue", "resnet50", &["8"]),
    ("search", "nasnet-mini", &["A"]),
];

fn main() -> Result<ExitCode> {
    if std::env::var_os(AS_PROGRAM).is_some() {
        return Ok(cnn_tui::cli::main());
    }
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    for (name, arguments, typed) in STILLS.into_iter().filter(|(name, ..)| is_wanted(name)) {
        let mut explorer = open(arguments, 160, 48)?;
        for keys in [""].iter().chain(typed) {
            explorer.send(keys);
            watch(&explorer);
        }
        let file = std::fs::File::create(path(&format!("{name}.png")))?;
        let encoder = PngEncoder::new_with_quality(file, CompressionType::Best, FilterType::NoFilter);
        picture(&explorer.screen())?.write_with_encoder(encoder)?;
    }
    if is_wanted("figure") {
        let mut export = std::process::Command::new(std::env::current_exe()?);
        export.env(AS_PROGRAM, "1").args(["export", "resnet152", "-o"]).arg(path("figure.png"));
        anyhow::ensure!(export.status()?.success(), "the figure could not be made");
    }
    if is_wanted("toggles") {
        animate()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("screenshots").join(name)
}

fn open(arguments: &str, columns: u16, rows: u16) -> Result<Pty> {
    let mut command = CommandBuilder::new(std::env::current_exe()?);
    command.args(arguments.split_whitespace());
    command.env_clear();
    // So that no picture offers the user's own runs, and none of these joins them.
    command.env("XDG_STATE_HOME", Path::new(env!("CARGO_MANIFEST_DIR")).join("target/screenshots-state"));
    for (name, value) in [(AS_PROGRAM, "1"), ("TERM", "xterm"), ("COLORTERM", "truecolor"), ("LANG", "C.UTF-8")] {
        command.env(name, value);
    }
    Ok(Pty::spawn(command, columns, rows))
}

const FRAME: Duration = Duration::from_millis(200);

/// The screens shown until the program has been still for over a second.
fn watch(explorer: &Pty) -> Vec<Screen> {
    let (mut screens, mut still, mut drawn) = (Vec::new(), 0, 0);
    while still < 7 {
        sleep(FRAME);
        let before = std::mem::replace(&mut drawn, explorer.seen.lock().unwrap().1.len());
        still = if before == drawn { still + 1 } else { 0 };
        screens.extend((still == 0).then(|| explorer.screen()));
    }
    screens
}

fn animate() -> Result<()> {
    let mut explorer = open("", 80, 24)?;
    let mut encoder = GifEncoder::new_with_speed(std::fs::File::create(path("toggles.gif"))?, 10);
    encoder.set_repeat(Repeat::Infinite)?;
    for keys in ["", "r", "r", "b", "z"] {
        explorer.send(keys);
        let screens = watch(&explorer);
        for (number, screen) in (1..).zip(&screens) {
            let shown_for = if number == screens.len() { 10 * FRAME } else { FRAME };
            encoder.encode_frame(Frame::from_parts(
                picture(screen)?,
                0,
                0,
                Delay::from_saturating_duration(shown_for),
            ))?;
        }
    }
    Ok(())
}

fn colour(colour: Color, default: &str) -> String {
    match colour {
        Color::Default => default.to_owned(),
        Color::Idx(index @ ..16) => PALETTE[usize::from(index % 8)].to_owned(),
        // With true colour, the program takes only black and white from the larger palette.
        Color::Idx(index) => if index == 16 { "#000" } else { "#fff" }.to_owned(),
        Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
    }
}

fn picture(screen: &Screen) -> Result<RgbaImage> {
    let ((rows, columns), [width, height]) = (screen.size(), CELL);
    let (mut grounds, mut marks) = (String::new(), String::new());
    for (row, column) in itertools::iproduct!(0..rows, 0..columns) {
        let Some(cell) = screen.cell(row, column) else { continue };
        let (mut ink, mut ground) = (colour(cell.fgcolor(), INK), colour(cell.bgcolor(), GROUND));
        if cell.inverse() {
            std::mem::swap(&mut ink, &mut ground);
        }
        let (x, y) = (column * width, row * height);
        write!(grounds, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{ground}"/>"#)?;
        if let Some(symbol) = cell.contents().chars().next().filter(|symbol| *symbol != ' ') {
            let (opacity, weight) = (if cell.dim() { 0.55 } else { 1.0 }, if cell.bold() { 700 } else { 400 });
            write!(
                marks,
                r#"<g transform="translate({x} {y})" fill="{ink}" opacity="{opacity}" font-weight="{weight}">"#
            )?;
            write!(marks, "{}</g>", mark(symbol))?;
        }
    }
    let svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="DejaVu Sans Mono" font-size="15">{grounds}{marks}</svg>"#,
        columns * width,
        rows * height
    );
    let pixels = rasterise(&svg, &[dejavu::sans_mono::regular(), dejavu::sans_mono::bold(), dejavu::sans::regular()])?;
    Ok(RgbaImage::from_raw(pixels.width(), pixels.height(), pixels.take()).expect("a pixmap has four bytes a pixel"))
}

/// Terminals draw blocks and Braille themselves, so that neighbours join.
fn mark(symbol: char) -> String {
    let [width, height] = CELL.map(f32::from);
    let rectangle = |x: f32, y: f32, w: f32, h: f32| format!(r#"<rect x="{x}" y="{y}" width="{w}" height="{h}"/>"#);
    match symbol {
        '▀' => rectangle(0.0, 0.0, width, height / 2.0),
        '▁'..='▇' => {
            let filled = height * (symbol as u32 - '▀' as u32) as f32 / 8.0;
            rectangle(0.0, height - filled, width, filled)
        }
        '█'..='▏' => rectangle(0.0, 0.0, width * ('▐' as u32 - symbol as u32) as f32 / 8.0, height),
        '⠀'..='⣿' => [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| symbol as u32 >> bit & 1 == 1)
            .map(|(_, (x, y))| rectangle(1.0 + x as f32 * width / 2.0, 1.0 + y as f32 * height / 4.0, 2.5, 2.5))
            .collect(),
        _ => format!(r#"<text y="14">{}</text>"#, escaped(&symbol.to_string())),
    }
}
