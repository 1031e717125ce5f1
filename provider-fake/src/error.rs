//! What can go wrong in setting up or steering the cloud.

use std::{io, net::SocketAddr, path::PathBuf};

use serde::de::IgnoredAny;

/// Why the cloud refused a world, a fault or an address.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("invalid world: {0}")]
    World(String),
    #[error("invalid fault: {0}")]
    Fault(String),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is empty", .0.display())]
    Empty(PathBuf),
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Error> },
    #[error("cannot listen for {purpose} on {address}: {cause}")]
    Listen { purpose: &'static str, address: SocketAddr, cause: io::Error },
    /// The refusal of a call made through [`FakeCloud::call`](crate::FakeCloud::call).
    #[error("{code}: {message}")]
    Call { code: String, message: String },
}

/// Reads a YAML or JSON file and parses it, naming the file in any error.
pub(crate) fn load<T>(path: &std::path::Path, parse: fn(&str) -> Result<T, Error>) -> Result<T, Error> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    // As when the command that should have written it failed.
    if crate::world::documents::<IgnoredAny>(&text).is_ok_and(|documents| documents.is_empty()) {
        return Err(Error::Empty(path.into()));
    }
    parse(&text).map_err(|cause| Error::InFile { path: path.into(), cause: Box::new(cause) })
}

/// "; did you mean ...?" if `word` is a near miss of a known word, or its start, and otherwise nothing.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let near = known.into_iter().filter_map(|candidate| {
        let lowered = candidate.to_lowercase();
        let distance = strsim::damerau_levenshtein(&word, &lowered);
        (distance <= 2 || lowered.starts_with(&word)).then_some((distance, candidate))
    });
    near.min().map(|(_, nearest)| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
