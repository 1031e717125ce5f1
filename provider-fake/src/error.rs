//! What can go wrong in setting up or steering the cloud.

use std::{io, net::SocketAddr, path::PathBuf};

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
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Error> },
    #[error("cannot listen for {purpose} on {address}: {cause}")]
    Listen { purpose: &'static str, address: SocketAddr, cause: io::Error },
    /// The refusal of a call made through [`FakeCloud::call`](crate::FakeCloud::call).
    #[error("{code}: {message}")]
    Call { code: String, message: String },
}

/// Reads a text file and parses it, naming the file in any error.
pub(crate) fn load<T>(path: &std::path::Path, parse: fn(&str) -> Result<T, Error>) -> Result<T, Error> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    parse(&text).map_err(|cause| Error::InFile { path: path.into(), cause: Box::new(cause) })
}

/// "; did you mean ...?" if `word` is a near miss of a known word, and otherwise nothing.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= 2)
        .min()
        .map(|(_, nearest)| format!("; did you mean `{nearest}`?"))
        .unwrap_or_default()
}
