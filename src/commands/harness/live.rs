//! Shows a run in the terminal as it goes.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use console::{measure_text_width, style};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use parking_lot::Mutex;
use tenon_e2e::observe::Machine;
use tenon_e2e::record::{CallRecord, Check, CheckKind, LogLine, Sample, Verdict};
use tenon_e2e::runner::{Progress, Update};
use tenon_e2e::scenario::{Scenario, Step};
use tenon_e2e::words::{count, printable, seconds, stopwatch};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A call is worth a line when it takes this many seconds.
const SLOW: f64 = 1.0;
const LOG_WIDTH: usize = 300;
/// The room that a line's time takes.
const MARGIN: &str = "         ";

pub struct Live {
    bar: ProgressBar,
    /// Prints each step and what comes of it, and not only the line that moves.
    narrate: bool,
    interrupt: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    status: Sample,
    step_began: f64,
    /// When the `expect` that is under way came true, if it has to last.
    holds_since: Option<f64>,
    heading_began: f64,
    /// The time on the last line. News from the cloud and the log is polled, so it can come late.
    clock: f64,
    /// What has been said since the last heading, so that retries do not fill the screen.
    said: BTreeSet<String>,
    /// The status as it was last printed.
    shown: Option<Sample>,
}

/// A token that SIGINT, SIGTERM and SIGHUP cancel. A second signal ends the process.
pub fn on_signal() -> anyhow::Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() && !token.is_cancelled() {
                token.cancel();
            }
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    Ok(token)
}

impl Live {
    pub fn new(starting: &str, narrate: bool, interrupt: CancellationToken) -> Self {
        let look = ProgressStyle::with_template("{spinner:.cyan} {prefix}{wide_msg:.dim}");
        let bar =
            ProgressBar::new_spinner().with_style(look.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.set_message(printable(starting));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self { bar, narrate, interrupt, state: Mutex::default() }
    }

    /// For one of several runs, which it names first if it narrates.
    pub fn announcing(scenario: &Scenario, narrate: bool, interrupt: CancellationToken) -> Self {
        let live = Self::new(&format!("starting {}", scenario.name), narrate, interrupt);
        live.print(format_args!(
            "{} {}",
            style(printable(&scenario.name)).bold(),
            style(printable(scenario.description.trim_end())).dim()
        ));
        live
    }

    fn print(&self, line: impl std::fmt::Display) {
        if self.narrate {
            // A closed pipe must not end the run halfway.
            let _ = self.bar.suspend(|| writeln!(std::io::stdout(), "{line}"));
        }
    }

    fn line(&self, at: f64, text: impl std::fmt::Display, state: &mut State) {
        state.clock = state.clock.max(at);
        self.print(format_args!("  {}  {}", style(stopwatch(state.clock)).dim(), wrap(&text.to_string())));
    }

    fn heading(&self, text: &str, state: &mut State) {
        self.show_status(state);
        state.said.clear();
        state.heading_began = state.step_began;
        self.print(format_args!("\n{}", style(printable(text)).bold()));
    }

    fn show_status(&self, state: &mut State) {
        let status = Sample { at: 0.0, ..state.status };
        if state.shown.replace(status).is_some_and(|shown| shown != status) {
            self.print(format_args!("{MARGIN}{}", style(in_words(status)).cyan()));
        }
    }

    fn check(&self, check: &Check, state: &mut State) {
        let name = printable(&check.name);
        match (check.verdict, check.kind) {
            (Verdict::Passed, CheckKind::Expectation) => {
                let after = |at: f64| format!("after {}", seconds(at - state.step_began));
                let text = match (name.rsplit_once(" within "), state.holds_since) {
                    (Some((wanted, _)), None) => format!("{wanted} {}", style(after(check.at)).dim()),
                    (Some((wanted, _)), Some(since)) => {
                        format!(
                            "{wanted} {}",
                            style(format!("{}, and for {}", after(since), seconds(check.at - since))).dim()
                        )
                    }
                    (None, _) => name,
                };
                self.line(check.at, format_args!("{} {text}", style("✓").green()), state);
            }
            (Verdict::Untested, _) => {
                self.line(check.at, style(format!("! {name}: {}", check.detail)).yellow(), state)
            }
            (Verdict::Failed, _) => self.line(check.at, style(format!("✗ {name}")).red(), state),
            _ => {}
        }
    }

    fn cloud(&self, calls: &[CallRecord], launched: &[Machine], state: &mut State) {
        for call in calls {
            let (topic, text) = match &call.error {
                Some(error) if call.service == "dns" => {
                    (error.clone(), format!("DNS fails for {}: {error}", call.action))
                }
                Some(error) if call.failed() && call.message.is_none() => {
                    (error.clone(), format!("AWS does not answer {}: {error}", call.action))
                }
                Some(error) if call.failed() => {
                    (error.clone(), format!("AWS answers {} with {error}", call.action))
                }
                None if let Some(pools) = call.refused.first() => (
                    pools.code.clone(),
                    format!("AWS refuses {} in {}: {}", pools.capacity_type, pools.zone, pools.code),
                ),
                _ if call.latency >= SLOW && call.at - call.latency >= state.heading_began => {
                    (call.action.clone(), format!("AWS takes {:.1} s over {}", call.latency, call.action))
                }
                _ => continue,
            };
            if state.said.insert(topic) {
                self.line(call.at, style(printable(text)).yellow(), state);
            }
        }
        if let Some(last) = launched.last() {
            self.line(
                last.launched,
                launches(launched.iter().map(|machine| (&machine.instance_type, &machine.zone))),
                state,
            );
        }
    }

    fn log(&self, line: &LogLine, state: &mut State) {
        let (at, entry) = (line.at, line.entry());
        if entry.is_warning() {
            let message = printable(entry.message);
            // Lines that begin alike report the same thing, and lines that end alike have the same cause.
            let letters: String = message.chars().filter(char::is_ascii_alphabetic).collect();
            let length = letters.len().min(24);
            let ends = [&letters[..length], &letters[letters.len() - length..]];
            if ends.iter().all(|end| !state.said.contains(*end)) {
                let message = console::truncate_str(&message, LOG_WIDTH, "…");
                self.line(at, format_args!("{} {message}", style("the controller logs:").magenta()), state);
            }
            state.said.extend(ends.map(str::to_owned));
        }
    }
}

impl Progress for Live {
    fn update(&self, update: Update<'_>) {
        let state = &mut *self.state.lock();
        match update {
            Update::Started => self.bar.set_message("starting the controller"),
            Update::Step { at, step } => {
                (state.step_began, state.holds_since) = (at, None);
                self.bar.set_message(printable(step));
                match step {
                    Step::Say(text) => self.heading(text, state),
                    Step::Expect(_) | Step::Mark(_) => {}
                    Step::Fault(_) | Step::ApiFault(_) => self.line(at, style(printable(step)).red(), state),
                    _ => self.line(at, printable(step), state),
                }
            }
            Update::Holding { at } => state.holds_since = Some(at),
            Update::Settling { .. } => {
                self.show_status(state);
                self.bar.set_message("waiting for the cluster to come to rest");
            }
            Update::Check(check) => self.check(check, state),
            Update::Status(status) => {
                state.status = status;
                self.bar.set_prefix(format!("{}  {}  ", stopwatch(status.at), in_words(status)));
            }
            Update::Cloud { calls, launched } => self.cloud(calls, launched, state),
            Update::Log(line) if self.narrate => self.log(line, state),
            Update::Log(_) => {}
        }
    }

    fn interrupt(&self) -> CancellationToken {
        self.interrupt.clone()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Breaks a line at the terminal's edge, and keeps the margin clear.
fn wrap(text: &str) -> String {
    let Some((_, columns)) = console::Term::stdout().size_checked() else { return text.to_owned() };
    let room = usize::from(columns).saturating_sub(MARGIN.len());
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) < room => {
                line.extend([" ", word])
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join(&format!("\n{MARGIN}"))
}

fn in_words(status: Sample) -> String {
    let Sample { running_pods, pending_pods, ready_nodes, cost_per_hour, .. } = status;
    let (pods, nodes) = (count(running_pods, "pod"), count(ready_nodes, "node"));
    format!("{pods} running, {pending_pods} waiting · {nodes} · estimated ${cost_per_hour:.2} an hour")
}

/// `launched 2 × m6a.large in us-east-1a`, from instance types and their zones.
pub fn launches<'a>(instances: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    const MOST: usize = 4;
    let (kinds, zones): (Vec<_>, BTreeSet<_>) = instances.unzip();
    let counts = kinds.iter().sorted().dedup_with_count().collect_vec();
    let what = match counts.len() {
        ..=MOST => counts.iter().map(|(number, kind)| format!("{number} × {kind}")).join(", "),
        types => format!("{} instances of {types} types", kinds.len()),
    };
    printable(format_args!("launched {what} in {}", zones.iter().join(", ")))
}

pub fn note(text: impl std::fmt::Display) {
    eprintln!("{} {}", style("note:").yellow(), printable(text));
}
