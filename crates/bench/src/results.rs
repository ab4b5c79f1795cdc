//! The figures, as a table and as a chart.

use std::fmt::Write;

/// Debezium's title in the results, by which the chart selects its rows.
pub const DEBEZIUM: &str = "Debezium";

/// A quantity that a workload measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Rate,
    Time,
    Cpu,
    BrokerCpu,
    Memory,
    Median,
    Tail,
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "records a second",
            Self::Time => "seconds",
            Self::Cpu => "own CPU for a record, µs",
            Self::BrokerCpu => "the broker's CPU for a record, µs",
            Self::Memory => "peak resident memory, MiB",
            Self::Median => "median, ms",
            Self::Tail => "99th percentile, ms",
        }
    }
}

/// What one tool measured in one round.
pub type Figures = Vec<(Measure, f64)>;

/// One measure of one workload.
pub struct Row {
    pub workload: String,
    pub measure: Measure,
    /// waybill's figure from each round.
    pub own: Vec<f64>,
    /// The title and the figures of the tool that waybill is compared with.
    pub peer: Option<(&'static str, Vec<f64>)>,
}

fn sorted(figures: &[f64]) -> Vec<f64> {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

fn median(figures: &[f64]) -> f64 {
    let all = sorted(figures);
    all[(all.len() - 1) / 2].midpoint(all[all.len() / 2])
}

/// Formats the median of the figures, followed by their range if there are several.
fn cell(figures: &[f64]) -> String {
    let all = sorted(figures);
    let (least, median, most) = (all[0], median(figures), all[all.len() - 1]);
    let digits = usize::from(median < 100.0);
    let range = if all.len() > 1 {
        format!(" ({least:.digits$} to {most:.digits$})")
    } else {
        String::new()
    };
    format!("{median:.digits$}{range}")
}

impl Row {
    fn title(&self) -> String {
        format!("`{}`, {}", self.workload, self.measure.unit())
    }

    /// The ratio of the two medians, oriented so that more than 1 means waybill is better.
    fn times_better(&self, other: &[f64]) -> f64 {
        let [own, other] = [&self.own[..], other].map(median);
        if self.measure == Measure::Rate { own / other } else { other / own }
    }
}

/// The results as a Markdown table.
pub fn table(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let beside = row.peer.as_ref().map(|(name, other)| {
            format!("{name} | {} | {:.2}", cell(other), row.times_better(other))
        });
        format!(
            "| {} | {} | {} |\n",
            row.title(),
            cell(&row.own),
            beside.as_deref().unwrap_or("| |")
        )
    };
    format!(
        "| Measure | waybill | Beside | Its figure | Times better |\n|---|---|---|---|---|\n{}",
        String::from_iter(rows.iter().map(line))
    )
}

/// The ratios to Debezium, in SVG. The scale is logarithmic, since the ratios run from about 1 to
/// 20.
pub fn chart(rows: &[Row]) -> Result<String, std::fmt::Error> {
    let bars = Vec::from_iter(rows.iter().filter_map(|row| {
        let (_, other) = row.peer.as_ref().filter(|(name, _)| *name == DEBEZIUM)?;
        Some((row.title().replace('`', ""), row.times_better(other)))
    }));
    let x = |ratio: f64| 330.0 + 75.0 * ratio.log2();
    let height = 24 * bars.len() + 56;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\">"
    );
    writeln!(
        svg,
        "<rect width=\"760\" height=\"{height}\" fill=\"white\"/>\
             <text x=\"330\" y=\"18\" font-weight=\"bold\">Times better than Debezium</text>"
    )?;
    for tick in [1, 2, 4, 8, 16, 32] {
        let at = x(tick.into());
        writeln!(
            svg,
            "<path d=\"M{at} 28V{}\" stroke=\"lightgray\"/>\
             <text x=\"{at}\" y=\"{}\" text-anchor=\"middle\">{tick}</text>",
            height - 22,
            height - 6
        )?;
    }
    for (y, (title, ratio)) in (32..).step_by(24).zip(bars) {
        let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        let line = y + 13;
        write!(
            svg,
            "<text x=\"300\" y=\"{line}\" text-anchor=\"end\">{title}</text>\
             <rect x=\"{left:.0}\" y=\"{y}\" width=\"{:.0}\" height=\"17\" fill=\"steelblue\"/>",
            right - left
        )?;
        writeln!(svg, r#"<text x="{:.0}" y="{line}">{ratio:.1}</text>"#, right + 6.0)?;
    }
    Ok(svg + "</svg>\n")
}
