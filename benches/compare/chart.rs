//! The medians as an SVG: a small bar chart for each figure that a peer shares.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use crate::report::{Runs, figures_in, rounded};

const PANEL: (u32, u32) = (300, 150);
const ACROSS: usize = 3;
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb2);
const THEIRS: RGBColor = RGBColor(0xb4, 0xb9, 0xbf);

/// The first `ours` columns are muster's.
pub(crate) fn draw(path: &Path, columns: &[Runs], ours: usize) -> Result<(), Box<dyn Error>> {
    let mut figures = figures_in(columns);
    figures.retain(|&figure| columns[ours..].iter().any(|peer| peer.median(figure).is_some()));
    let down = figures.len().div_ceil(ACROSS).max(1);
    let page =
        SVGBackend::new(path, (PANEL.0 * ACROSS as u32, PANEL.1 * down as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let font = |size| ("sans-serif", size).into_font();
    for (panel, figure) in page.split_evenly((down, ACROSS)).iter().zip(figures) {
        let better = if figure.is_rate() { "more is better" } else { "less is better" };
        panel.draw(&Text::new(figure.label(), (10, 8), font(16).style(FontStyle::Bold)))?;
        panel.draw(&Text::new(better, (10, 24), font(13)))?;
        let bars = columns
            .iter()
            .enumerate()
            .filter_map(|(at, column)| Some((at, column.name, column.median(figure)?)));
        let longest = bars.clone().map(|(.., value)| value).fold(0.0, f64::max);
        for (top, (at, name, value)) in (42..).step_by(20).zip(bars) {
            let end = 85 + (value / longest * 155.0).ceil() as i32;
            let colour = if at < ours { OURS } else { THEIRS };
            panel.draw(&Text::new(name, (10, top + 3), font(15)))?;
            panel.draw(&Rectangle::new([(85, top), (end, top + 15)], colour.filled()))?;
            panel.draw(&Text::new(rounded(value), (end + 5, top + 3), font(15)))?;
        }
    }
    Ok(page.present()?)
}
