//! The map as a picture, for a ticket or a slide.

use super::map::{Core, Device, Domain, Map};
use crate::output::plain;

const WIDTH: usize = 940;
const CELL: usize = 24;
/// A cell holds its label, and its first CPU below that.
const ROW: usize = 32;
const PAD: usize = 8;
const LINE: usize = 22;
/// Light enough for dark text, and told apart with the common kinds of colour blindness.
const COLOURS: [&str; 8] = ["#8ecae6", "#ffc971", "#a8d5a2", "#f4a6c0", "#c5b3e6", "#f2e880", "#7fd6c8", "#e6b89c"];

fn escaped(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], "?")
}

pub fn rect(x: usize, y: usize, width: usize, height: usize, fill: &str, stroke: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="3" fill="{fill}" stroke="{stroke}"/>"#)
        + "\n"
}

pub fn label(x: usize, y: usize, style: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" {style}>{}</text>"#, escaped(text)) + "\n"
}

fn fill(rank: Option<usize>) -> &'static str {
    rank.map_or("#ffffff", |rank| COLOURS[rank % COLOURS.len()])
}

/// A drawing at its own origin.
struct Piece {
    width: usize,
    height: usize,
    body: String,
}

impl Piece {
    fn at(&self, x: usize, y: usize) -> String {
        format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", self.body)
    }

    /// Pieces from left to right, in as many rows as `limit` calls for.
    fn flow(pieces: impl Iterator<Item = Self>, limit: usize, gap: usize) -> Self {
        let (mut whole, mut x, mut y) = (Self { width: 0, height: 0, body: String::new() }, 0, 0);
        for piece in pieces {
            if x > 0 && x + piece.width > limit {
                (x, y) = (0, whole.height + gap);
            }
            whole.body += &piece.at(x, y);
            whole.width = whole.width.max(x + piece.width);
            whole.height = whole.height.max(y + piece.height);
            x += piece.width + gap;
        }
        whole
    }

    /// A box around `self`, with a title above and the devices below.
    fn boxed(self, title: &str, devices: &[Device], limit: usize, background: &str) -> Self {
        let chips = Self::flow(devices.iter().map(chip), self.width.max(limit.min(2 * 80)), PAD / 2);
        let below = LINE + self.height + PAD;
        let width = self.width.max(chips.width).max(title.len() * 8) + 2 * PAD;
        let height = if devices.is_empty() { below } else { below + chips.height + PAD };
        let frame = rect(0, 0, width, height, background, "#8a94a0") + &label(PAD, 15, r#"font-weight="bold""#, title);
        Self { width, height, body: frame + &self.at(PAD, LINE) + &chips.at(PAD, below) }
    }
}

fn chip(device: &Device) -> Piece {
    let width = plain(&device.label).chars().count() * 8 + 12;
    let body = rect(0, 0, width, 20, fill(device.rank), "#1f2933")
        + &label(width / 2, 14, r#"text-anchor="middle""#, &device.label);
    Piece { width, height: 20, body }
}

fn group(cores: &[Core], cell: usize) -> Piece {
    let columns = if cores.len() <= 8 { cores.len() } else { cores.len().div_ceil(cores.len().div_ceil(12)) };
    let (width, height) = (columns * cell + 6, cores.len().div_ceil(columns) * ROW + 6);
    let mut body = rect(0, 0, width, height, "#cfd6de", "none");
    for (place, core) in cores.iter().enumerate() {
        let (x, y) = (4 + place % columns * cell, 4 + place / columns * ROW);
        let text = if core.label == "o" { "" } else { &core.label };
        body += &format!("<g><title>CPU {}</title>\n", core.first_cpu);
        body += &rect(x, y, cell - 2, ROW - 2, if core.usable { fill(core.rank) } else { "#aab2bc" }, "none");
        body += &label(x + cell / 2 - 1, y + 14, r#"text-anchor="middle" font-size="11""#, text);
        body += &label(x + cell / 2 - 1, y + 26, r#"text-anchor="middle" font-size="8""#, &core.first_cpu.to_string());
        body += "</g>\n";
    }
    Piece { width, height, body }
}

pub fn draw(map: &Map) -> String {
    let cell = CELL.max(map.cores().map(|core| core.label.len()).max().unwrap_or(0) * 7 + 3);
    let domain = |domain: &Domain| {
        let groups = Piece::flow(domain.groups.iter().map(|cores| group(cores, cell)), WIDTH / 2 - 5 * PAD, PAD / 2);
        groups.boxed(&domain.title, &domain.devices, WIDTH / 2, "#ffffff")
    };
    let sockets = map.sockets.iter().map(|socket| {
        let domains = Piece::flow(socket.domains.iter().map(domain), WIDTH - 2 * PAD, PAD);
        domains.boxed(&format!("socket {}", socket.number), &socket.devices, WIDTH, "#eef1f5")
    });
    let node = Piece::flow(sockets.chain(map.devices.iter().map(chip)), WIDTH, PAD);
    let legend = [
        format!("{}.", map.legend),
        "The small number is its first CPU. Grey encloses an L3. A device has the colour of its first rank.".into(),
    ];
    let legend = [&legend[..], &map.roles].concat();
    let width = node.width.max(legend.iter().map(String::len).max().unwrap_or(0) * 13 / 2) + 2 * PAD;
    let height = node.height + 2 * PAD + legend.len() * 16;
    let lines =
        (1..).zip(&legend).map(|(line, text)| label(PAD, PAD + node.height + 2 + line * 16, r#"font-size="11""#, text));
    page(width, height, &(node.at(PAD, PAD) + &lines.collect::<String>()))
}

pub fn page(width: usize, height: usize, body: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
        font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2933\">\n{}{body}</svg>\n",
        rect(0, 0, width, height, "#ffffff", "none"),
    )
}
