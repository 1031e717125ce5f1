//! Chart geometry. Every position is a percentage, so that the page lays charts out at any width.

use std::fmt::Write;

use itertools::Itertools;

use crate::record::{FaultWindow, RunRecord, Sample};
use crate::words::seconds;

/// Samples closer together than this share of the run are drawn as one column.
const COLUMNS: f64 = 1000.0;
const TIME_STEPS: [u32; 16] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];

pub struct Tick {
    pub position: f64,
    pub label: String,
}

pub struct Band<'a> {
    pub left: f64,
    pub width: f64,
    pub fault: &'a FaultWindow,
}

pub struct Series {
    pub name: String,
    /// A class of the style sheet.
    pub style: &'static str,
    pub path: String,
}

pub struct Chart {
    pub title: String,
    pub series: Vec<Series>,
    pub levels: Vec<Tick>,
}

/// Charts over one time axis.
pub struct Plots<'a> {
    pub charts: Vec<Chart>,
    pub times: Vec<Tick>,
    /// The fault windows, with overlaps joined.
    pub shades: Vec<Band<'a>>,
    /// When checks failed.
    pub marks: Vec<Tick>,
}

type Reading = fn(&Sample) -> f64;

fn sampled(run: &RunRecord, value: Reading) -> Vec<(f64, f64)> {
    run.samples.iter().map(|it| (it.at, value(it))).collect()
}

/// A name, a style, and values that each hold from their time until the next.
type Steps<'a> = (&'a str, &'static str, Vec<(f64, f64)>);

pub struct TimeAxis {
    duration: f64,
}

impl TimeAxis {
    pub fn of(runs: &[&RunRecord]) -> Self {
        Self { duration: runs.iter().map(|run| run.duration).fold(1.0, f64::max) }
    }

    fn position(&self, time: f64) -> f64 {
        ((time / self.duration).clamp(0.0, 1.0) * COLUMNS).round() * 100.0 / COLUMNS
    }

    /// The shortest round interval that divides the run into at most this many parts.
    fn interval(&self, parts: f64) -> f64 {
        let shortest = self.duration / parts;
        let step = TIME_STEPS.into_iter().map(f64::from).find(|&step| step >= shortest);
        step.unwrap_or((shortest / 86_400.0).ceil() * 86_400.0)
    }

    fn tick(&self, time: f64) -> Tick {
        Tick { position: self.position(time), label: seconds(time) }
    }

    fn ticks(&self) -> Vec<Tick> {
        let times = (0..).map(|index| f64::from(index) * self.interval(8.0));
        times.take_while(|&time| time <= self.duration).map(|time| self.tick(time)).collect()
    }

    pub fn band<'a>(&self, fault: &'a FaultWindow) -> Band<'a> {
        let left = self.position(fault.from);
        Band { left, width: (self.position(fault.to) - left).max(0.0), fault }
    }

    fn shades<'a>(&self, faults: &'a [FaultWindow]) -> Vec<Band<'a>> {
        let bands = faults.iter().map(|fault| self.band(fault)).sorted_by(|a, b| a.left.total_cmp(&b.left));
        let join = |first: Band<'a>, next: Band<'a>| {
            if next.left > first.left + first.width {
                return Err((first, next));
            }
            Ok(Band { width: first.width.max(next.left + next.width - first.left), ..first })
        };
        bands.coalesce(join).collect()
    }

    pub fn plots<'a>(&self, run: &'a RunRecord) -> Plots<'a> {
        let marks = run.failures().map(|check| self.tick(check.at)).collect();
        Plots { charts: self.charts(run), times: self.ticks(), shades: self.shades(&run.faults), marks }
    }

    /// Each chart has a line for each run. The faults are those of the first.
    pub fn plots_of_both<'a>(&self, runs: [&'a RunRecord; 2], names: &[String; 2]) -> Plots<'a> {
        let readings: [(&str, bool, Reading); 3] = [
            ("Pending pods", false, |it| it.pending_pods as f64),
            ("Ready nodes", false, |it| it.ready_nodes as f64),
            ("Cost per hour", true, |it| it.cost_per_hour),
        ];
        let chart = |(title, is_money, value)| {
            let sides = itertools::izip!(names, ["blue area", "orange dashed"], runs);
            self.chart(
                title,
                is_money,
                sides.map(|(name, style, run)| (&**name, style, sampled(run, value))).collect(),
            )
        };
        let (times, shades) = (self.ticks(), self.shades(&runs[0].faults));
        Plots { charts: readings.map(chart).into(), times, shades, marks: Vec::new() }
    }

    fn charts(&self, run: &RunRecord) -> Vec<Chart> {
        let sampled = |value: Reading| sampled(run, value);
        let pending = ("pending", "orange area", sampled(|it| it.pending_pods as f64));
        let claims = ("claims", "grey dashed", sampled(|it| it.claims as f64));
        let instances = ("instances", "orange", sampled(|it| it.instances as f64));
        let nodes = ("ready nodes", "blue area", sampled(|it| it.ready_nodes as f64));
        let mut charts = vec![
            self.chart("Pending pods", false, vec![pending]),
            self.chart("Nodes", false, vec![claims, instances, nodes]),
        ];
        if run.calls.is_empty() {
            return charts;
        }
        let interval = self.interval(120.0);
        let counted = |only_errors: bool| {
            let calls =
                run.calls.iter().filter(|call| if only_errors { call.failed() } else { call.counts() });
            let counts = calls.counts_by(|call| (call.at / interval) as u32);
            let count =
                |index| (f64::from(index) * interval, counts.get(&index).copied().unwrap_or(0) as f64);
            (0..=(self.duration / interval) as u32).map(count).collect_vec()
        };
        let cost = ("estimated", "green area", sampled(|it| it.cost_per_hour));
        let calls = vec![("all", "grey area", counted(false)), ("failed", "red area", counted(true))];
        charts.push(self.chart("Cost per hour", true, vec![cost]));
        charts.push(self.chart(&format!("Cloud calls per {}", seconds(interval)), false, calls));
        charts
    }

    fn chart(&self, title: &str, is_money: bool, series: Vec<Steps>) -> Chart {
        let highest =
            series.iter().flat_map(|(.., steps)| steps).map(|&(_, value)| value).fold(0.0, f64::max);
        let step = round_up((highest / 3.0).max(if is_money { 0.01 } else { 1.0 }));
        let steps = (highest / step).ceil().max(1.0);
        let level = |index: u32| {
            let value = f64::from(index) * step;
            let label = if is_money { format!("${value:.2}") } else { format!("{value:.0}") };
            Tick { position: f64::from(index) / steps * 100.0, label }
        };
        let draw = |(name, style, points): Steps| Series {
            name: name.to_owned(),
            style,
            path: self.path(&points, steps * step),
        };
        Chart {
            title: title.into(),
            levels: (0..=steps as u32).map(level).collect(),
            series: series.into_iter().map(draw).collect(),
        }
    }

    /// A staircase from the bottom left corner to past the right edge, where it drops out of sight.
    /// Each column keeps its extremes, so that no spike is lost.
    fn path(&self, points: &[(f64, f64)], top: f64) -> String {
        let height = |value: f64| 100.0 - (value / top * 1000.0).round() / 10.0;
        let (mut path, mut level) = (String::from("M0 100"), 100.0);
        for (position, column) in &points.iter().chunk_by(|(time, _)| self.position(*time)) {
            let heights = column.map(|&(_, value)| height(value)).collect_vec();
            let extremes =
                [heights.iter().copied().reduce(f64::min), heights.iter().copied().reduce(f64::max)];
            for height in extremes.into_iter().chain([heights.last().copied()]).flatten() {
                if height != level {
                    let _ = write!(path, "H{position:.1}V{height:.1}");
                    level = height;
                }
            }
        }
        path + "H110V100"
    }
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|&round| round >= value)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_within_one_column_is_drawn() {
        let axis = TimeAxis { duration: 86_400.0 };
        let path = axis.path(&[(43_200.0, 1.0), (43_201.0, 10.0), (43_202.0, 1.0)], 10.0);
        assert_eq!(path, "M0 100H50.0V0.0H50.0V90.0H110V100");
    }
}
