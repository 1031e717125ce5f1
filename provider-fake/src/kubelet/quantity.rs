//! Kubernetes quantities.

pub(crate) const KI: f64 = 1024.0;
pub(crate) const MI: f64 = KI * KI;
pub(crate) const GI: f64 = MI * KI;

/// In cores, bytes or units.
pub(crate) fn parse(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "Ki" => KI,
        "Mi" => MI,
        "Gi" => GI,
        "Ti" => GI * KI,
        _ => return None,
    };
    number
        .parse::<f64>()
        .ok()
        .map(|number| number * scale)
        .filter(|amount| *amount >= 0.0 && amount.is_finite())
}
