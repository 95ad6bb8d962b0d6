//! Real pixels in place of the half blocks, on terminals that can show them. A thread encodes the pictures.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};

use image::{DynamicImage, Rgba, RgbaImage};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::{Clear, Widget};
use ratatui_image::picker::cap_parser::{Parser, QueryStdioOptions, Response};
use ratatui_image::protocol::Protocol;
use ratatui_image::protocol::iterm2::Iterm2;
use ratatui_image::protocol::kitty::Kitty;
use ratatui_image::protocol::sixel::Sixel;

use crate::report::picture::Picture;
use crate::ui::{Capabilities, PlacedPicture};

/// Kitty keeps each picture under a number. Using the same ones again bounds the memory that it spends on them.
const FIRST_KITTY_ID: u32 = 0x00c4_0001;
/// A question about putting pictures in cells, and its answer. Before 0.28, kitty says nothing to it.
const PLACEHOLDERS: [&str; 2] = ["\x1b_Gi=34,s=1,v=1,a=q,t=d,f=24,U=1;AAAA\x1b\\", "\x1b_Gi=34;OK"];
/// Kitty scales a picture to its cells, so it can do without their true size.
const USUAL_CELL: [usize; 2] = [20, 10];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Kitty { is_compressed: bool },
    Iterm2,
    Sixel,
}

#[derive(Debug, Clone, Copy)]
pub struct Support {
    encoding: Encoding,
    /// A cell's height and width in pixels, if the terminal has said.
    cell: Option<[usize; 2]>,
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// A multiplexer answers for itself, not for the terminal that shows it, so there pictures stay in cells.
pub fn may_be_shown(capabilities: Capabilities) -> bool {
    let is_multiplexed = ["tmux", "screen", "linux"].iter().any(|name| variable("TERM").starts_with(name));
    let is_off = crate::text::boolean(&variable("CNN_TUI_PIXELS")) == Some(false);
    capabilities.has_colour && !capabilities.is_ascii && !is_multiplexed && variable("TMUX").is_empty() && !is_off
}

pub fn question() -> String {
    PLACEHOLDERS[0].to_owned()
        + &Parser::query(false, QueryStdioOptions { kitty_compression: true, ..Default::default() })
}

impl Support {
    pub fn from_answer(answer: &str) -> Option<Self> {
        let mut parser = Parser::new();
        let responses: Vec<Response> = answer.chars().flat_map(|letter| parser.push(letter)).collect();
        let is_compressed = responses.contains(&Response::KittyCompression);
        let is_old_kitty = is_compressed && !answer.contains(PLACEHOLDERS[1]);
        // SSH passes on only `LC_` variables. So does a terminal that was started from iTerm2, but that names itself.
        let program = Some(variable("TERM_PROGRAM")).filter(|name| !name.is_empty()).unwrap_or(variable("LC_TERMINAL"));
        let is_iterm2 = ["iTerm.app", "iTerm2", "WezTerm"].contains(&program.as_str());
        // The terminals that have both sixels and kitty's protocol lack the part of it that puts pictures in cells.
        let encoding = if is_iterm2 {
            Encoding::Iterm2
        } else if responses.contains(&Response::Sixel) {
            Encoding::Sixel
        } else if responses.contains(&Response::Kitty) && !is_old_kitty {
            Encoding::Kitty { is_compressed }
        } else {
            return None;
        };
        let cell = responses.iter().find_map(|response| match *response {
            Response::CellSize(Some((width, height))) => Some([height, width].map(usize::from)),
            _ => None,
        });
        Some(Self { encoding, cell })
    }

    /// The window's own figures come first, since they follow a change of font.
    fn cell(self) -> Option<[usize; 2]> {
        let window = crossterm::terminal::window_size().ok();
        let measured = window.and_then(|it| Some([it.height.checked_div(it.rows)?, it.width.checked_div(it.columns)?]));
        let usual = matches!(self.encoding, Encoding::Kitty { .. }).then_some(USUAL_CELL);
        let is_likely = |cell: &[usize; 2]| cell.iter().all(|side| (2..=200).contains(side));
        [measured.map(|cell| cell.map(usize::from)), self.cell, usual].into_iter().flatten().find(is_likely)
    }
}

#[derive(Clone, Default, PartialEq)]
struct Request {
    pictures: Vec<PlacedPicture>,
    cell: [usize; 2],
    /// How often the screen has been cleared, which makes kitty forget its pictures.
    clearings: usize,
}

impl Request {
    fn has_same_screen(&self, other: &Self) -> bool {
        self.cell == other.cell && self.clearings == other.clearings
    }
}

/// Each picture of a request, unless it could not be encoded.
type Encoded = Vec<Option<Arc<Protocol>>>;

pub struct Pixels {
    support: Support,
    requests: Sender<Request>,
    latest: Request,
    clearings: usize,
    area: Rect,
    ready: Arc<Mutex<(Request, Encoded)>>,
}

impl Pixels {
    /// `wake` is called when there are new pictures to draw.
    pub fn new(support: Support, wake: impl Fn() + Send + 'static) -> Self {
        let (requests, queue) = mpsc::channel();
        let ready = Arc::default();
        let shared = Arc::clone(&ready);
        std::thread::spawn(move || serve(support.encoding, &queue, &shared, wake));
        Self { support, requests, latest: Request::default(), clearings: 0, area: Rect::ZERO, ready }
    }

    pub fn send_again(&mut self) {
        self.clearings += 1;
    }

    /// Covers the half blocks of `pictures` with what is ready. Until a new picture is, the last in its place stays.
    pub fn draw(&mut self, pictures: Vec<PlacedPicture>, buffer: &mut Buffer) {
        let Some(cell) = self.support.cell() else { return };
        if std::mem::replace(&mut self.area, buffer.area) != buffer.area {
            self.send_again();
        }
        let request = Request { pictures, cell, clearings: self.clearings };
        if request != self.latest {
            let _ = self.requests.send(request.clone());
            self.latest = request;
        }
        let (done, encoded) = &*self.ready.lock().unwrap_or_else(PoisonError::into_inner);
        for (wanted, old, protocol) in itertools::izip!(&self.latest.pictures, &done.pictures, encoded) {
            if let Some(protocol) = protocol
                && wanted.area == old.area
                && done.has_same_screen(&self.latest)
                && wanted.is_uncovered(buffer)
            {
                Clear.render(wanted.area, buffer);
                ratatui_image::Image::new(protocol).render(wanted.area, buffer);
            }
        }
    }
}

fn serve(encoding: Encoding, queue: &Receiver<Request>, ready: &Mutex<(Request, Encoded)>, wake: impl Fn()) {
    while let Ok(first) = queue.recv() {
        let request = queue.try_iter().last().unwrap_or(first);
        let (done, old) = ready.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut encoded = Vec::new();
        for (index, picture) in request.pictures.iter().enumerate() {
            let is_known = done.has_same_screen(&request) && done.pictures.get(index) == Some(picture);
            let anew = || encode(picture, index, request.cell, encoding).map(Arc::new);
            encoded.push(if is_known { old[index].clone() } else { anew() });
        }
        *ready.lock().unwrap_or_else(PoisonError::into_inner) = (request, encoded);
        wake();
    }
}

fn encode(placed: &PlacedPicture, index: usize, cell: [usize; 2], encoding: Encoding) -> Option<Protocol> {
    let cells = placed.area.as_size();
    let mut whole = [usize::from(cells.height) * cell[0], usize::from(cells.width) * cell[1]];
    if encoding == Encoding::Sixel {
        // Sixels come six rows at a time, and the last of those must not spill into the line below.
        whole[0] -= whole[0] % 6;
    }
    let room = [(placed.size[0] * cell[0] / 2).min(whole[0]), whole[1]];
    let picture = placed.at_size(Picture::fill(placed.picture.size, room));
    let image = RgbaImage::from_fn(whole[1] as u32, whole[0] as u32, |x, y| {
        let [x, y] = [x, y].map(|at| at as usize);
        if y >= picture.size[0] || x >= picture.size[1] {
            return Rgba([0; 4]);
        }
        let [red, green, blue] = picture.at(y, x).map(|part| (255.0 * part).round() as u8);
        Rgba([red, green, blue, 255])
    });
    let image = DynamicImage::from(image);
    let protocol = match encoding {
        Encoding::Kitty { is_compressed } => {
            Kitty::new(image, cells, FIRST_KITTY_ID + index as u32, false, is_compressed, false).map(Protocol::Kitty)
        }
        Encoding::Iterm2 => Iterm2::new(image, cells, false).map(Protocol::ITerm2),
        Encoding::Sixel => Sixel::new(image, cells, false).map(Protocol::Sixel),
    };
    protocol.ok()
}
