//! JSON logs.

use std::fs::OpenOptions;
use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::StartError;
use crate::{LogLevel, Options};

pub fn start(options: &Options) -> Result<(), StartError> {
    let level = match options.log_level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // Libraries log requests and credentials when they are verbose, so they never are.
    let targets = Targets::new().with_target("tenon", level).with_default(Level::ERROR);
    let mut layers = Vec::new();
    for path in &options.log_output_paths {
        let writer = match path.as_str() {
            "stdout" | "" => BoxMakeWriter::new(io::stdout),
            "stderr" => BoxMakeWriter::new(io::stderr),
            file => {
                let opened = OpenOptions::new().create(true).append(true).open(file);
                BoxMakeWriter::new(
                    opened.map_err(|source| StartError::LogFile { path: path.clone(), source })?,
                )
            }
        };
        layers.push(
            fmt::layer()
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .with_current_span(false)
                .with_writer(writer)
                .boxed(),
        );
    }
    // A program that has set up its own logging keeps it.
    _ = tracing_subscriber::registry().with(layers).with(targets).try_init();
    Ok(())
}
