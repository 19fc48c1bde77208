//! The results, as Markdown.

use std::collections::BTreeSet;

use crate::figures::{Figure, Figures, percentile};
use crate::plans::Target;

/// The runs of one column.
pub(crate) struct Runs {
    pub(crate) name: &'static str,
    /// `None` if it is not installed.
    pub(crate) version: Option<String>,
    pub(crate) runs: Vec<Figures>,
}

impl Runs {
    /// The least, the median and the greatest.
    fn spread(&self, figure: Figure) -> Option<[f64; 3]> {
        let values: Vec<f64> =
            self.runs.iter().filter_map(|run| run.get(&figure).copied()).collect();
        (!values.is_empty()).then(|| [0, 50, 100].map(|percent| percentile(&values, percent)))
    }

    pub(crate) fn median(&self, figure: Figure) -> Option<f64> {
        self.spread(figure).map(|[_, median, _]| median)
    }
}

/// Three digits, or all that come before the point.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.max(0.001).log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn figures_in(columns: &[Runs]) -> BTreeSet<Figure> {
    columns.iter().flat_map(|column| &column.runs).flat_map(Figures::keys).copied().collect()
}

pub(crate) fn print_figures(columns: &[Runs]) {
    let line = |label: &str, cell: &dyn Fn(&Runs) -> String| {
        println!("| {label} | {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    line("", &|column| column.name.into());
    println!("|---|{}", "--:|".repeat(columns.len()));
    line("Version", &|column| column.version.clone().unwrap_or("missing".into()));
    for figure in figures_in(columns) {
        line(figure.label(), &|column| {
            let texts = column.spread(figure).map(|spread| spread.map(rounded));
            texts.map_or_else(String::new, |[least, median, most]| {
                format!("{median} ({least}-{most})")
            })
        });
    }
}

pub(crate) fn print_targets(columns: &[Runs], targets: &[Target]) {
    println!("\n| | | Measured | Target | |\n|---|---|--:|--:|---|");
    for &Target { figure, of, over, bound } in targets {
        let median = |name| columns.iter().find(|column| column.name == name)?.median(figure);
        let value = median(of).zip(over.map_or(Some(1.0), median)).map(|(own, other)| own / other);
        let verdict = match value {
            None => "not measured",
            Some(value) if figure.is_rate() == (value >= bound) || value == bound => "met",
            Some(_) => "**missed**",
        };
        let subject = over.map_or(of.into(), |over| format!("{of} ÷ {over}"));
        let value = value.map(rounded).unwrap_or_default();
        let sign = if figure.is_rate() { '≥' } else { '≤' };
        println!("| {} | {subject} | {value} | {sign} {bound} | {verdict} |", figure.label());
    }
}
