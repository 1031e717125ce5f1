//! Numbers and users' text as they are shown, in the terminal and in reports.

use std::borrow::Borrow;
use std::fmt::Display;

/// Seconds as `MM:SS`, or as `H:MM:SS` from an hour on.
pub fn stopwatch(seconds: f64) -> String {
    let seconds = seconds as u64;
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes:02}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// `850 ms`, `12.5 s`, `3m 20s`, `2h 5m`.
pub fn seconds(seconds: impl Borrow<f64>) -> String {
    let seconds = *seconds.borrow();
    let whole = seconds.round() as u64;
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match whole {
        _ if seconds == 0.0 => "0".into(),
        _ if seconds < 1.0 => format!("{:.0} ms", seconds * 1000.0),
        0..60 => format!("{} s", (seconds * 10.0).round() / 10.0),
        60..3600 => pair(whole / 60, 'm', whole % 60, 's'),
        _ => pair(whole / 3600, 'h', whole / 60 % 60, 'm'),
    }
}

/// A moment of the run: `1:02:03.4`.
pub fn elapsed(seconds: impl Borrow<f64>) -> String {
    let tenths = (seconds.borrow() * 10.0).round() as u64;
    format!("{}:{:02}:{:02}.{}", tenths / 36_000, tenths / 600 % 60, tenths / 10 % 60, tenths % 10)
}

pub fn dollars(amount: impl Borrow<f64>) -> String {
    format!("${:.2}", amount.borrow())
}

/// `1 pod`, `2 pods`.
pub fn count(number: impl Borrow<usize>, noun: &str) -> String {
    format!("{} {noun}{}", number.borrow(), if *number.borrow() == 1 { "" } else { "s" })
}

/// The text, with an escape such as `\u{1b}` for each character that a terminal would act on or that XML
/// forbids. Line feeds and tabs stay.
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for letter in text.to_string().chars() {
        let is_direction_override = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_control = letter.is_control() && !matches!(letter, '\n' | '\t');
        if is_control || is_direction_override || matches!(letter, '\u{fffe}' | '\u{ffff}') {
            shown.extend(letter.escape_unicode());
        } else {
            shown.push(letter);
        }
    }
    shown
}
