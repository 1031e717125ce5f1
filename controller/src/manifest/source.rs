//! Finds files and turns them into text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use walkdir::WalkDir;

use super::{Error, Location, Sink};

/// The most that one file, or standard input, may hold.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

pub(super) struct Source {
    pub name: String,
    pub text: String,
    /// Found by walking a folder, and not named by the user.
    pub from_folder: bool,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Source {
    pub fn new(name: &str, mut text: String) -> Self {
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Self { name: name.to_owned(), text, from_folder: false }
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        let (name, bytes) = if path == Path::new("-") {
            ("standard input".to_owned(), read_bounded(io::stdin().lock(), 0))
        } else {
            let bytes = File::open(path).and_then(|file| read_bounded(&file, file.metadata()?.len()));
            (path.display().to_string(), bytes)
        };
        let bytes = bytes.map_err(|error| Error::in_file(&name, error))?;
        // A byte-order mark overrides UTF-8, as in what PowerShell saves.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self::new(&name, text.into_owned());
        if malformed {
            let offset = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(source.error(offset, "not UTF-8 text; save the file as UTF-8"));
        }
        Ok(source)
    }

    pub fn location(&self, offset: usize) -> Location {
        let line = (!self.text.is_empty()).then(|| line_after(&self.text.as_bytes()[..offset]));
        Location { file: self.name.clone(), line }
    }

    pub fn error(&self, offset: usize, message: impl Into<String>) -> Error {
        Error { location: self.location(offset), message: message.into() }
    }
}

fn line_after(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn read_bounded(reader: impl Read, known_length: u64) -> io::Result<Vec<u8>> {
    if known_length <= MAX_FILE_BYTES {
        let mut bytes = Vec::with_capacity(known_length as usize);
        if reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE_BYTES {
            return Ok(bytes);
        }
    }
    Err(io::Error::other(format!("larger than the limit of {} GiB; split it", MAX_FILE_BYTES >> 30)))
}

/// Opens the file at `path`, or each manifest file under it in order of name.
pub(super) fn visit(path: &Path, each: Sink<Source>) -> Result<(), Error> {
    if !path.is_dir() {
        return each(Source::open(path)?);
    }
    let folder = path.display().to_string();
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut found = false;
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry.map_err(|error| Error::in_file(&folder, error))?;
        let extension = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_type().is_file() && matches!(extension.to_str(), Some("yaml" | "yml" | "json")) {
            found = true;
            each(Source { from_folder: true, ..Source::open(entry.path())? })?;
        }
    }
    if found { Ok(()) } else { Err(Error::in_file(&folder, "holds no .yaml, .yml or .json file")) }
}
