//! Files that plegwatch reads from people and keeps for itself. All of it blocks: in the agent, call it off the loop.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

/// Reads a UTF-8 file of at most `limit` bytes, without its byte order mark.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than the limit of {limit} bytes")));
    }
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line}: not UTF-8 text"))
    })?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// Reads YAML, of which an empty file is the default. The scanner's time grows with the square of the depth, into minutes.
pub fn parse_yaml<T: DeserializeOwned + Default>(yaml: &str) -> anyhow::Result<T> {
    const DEPTH: usize = 100;
    let mut depth = 0usize;
    for (line, number) in yaml.lines().zip(1..) {
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            ensure!(depth <= DEPTH, "more than {DEPTH} brackets are open at line {number}");
        }
    }
    Ok(serde_yaml::from_str::<Option<T>>(yaml)?.unwrap_or_default())
}

/// Reads JSON whose `format` is at most `newest`. A newer one is named as such, whether or not it happens to parse.
pub fn decode<T: DeserializeOwned>(json: &str, newest: u32, format_of: fn(&T) -> u32) -> anyhow::Result<T> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: u32,
    }
    let decoded = serde_json::from_str(json);
    let format = match &decoded {
        Ok(value) => format_of(value),
        Err(_) => serde_json::from_str(json).map_or(0, |header: Header| header.format),
    };
    ensure!(format <= newest, "its format {format} needs a newer plegwatch");
    decoded.context("damaged")
}

/// Replaces the file so that a crash or a full disk leaves the old content or the new, never a mix.
///
/// Each file must have one writer at a time: the scratch name is fixed, so that crashes cannot pile scratch files up.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    make_directory(directory)?;
    let scratch = path.with_added_extension("tmp");
    let written = File::create(&scratch).and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()));
    if let Err(error) = written.and_then(|()| std::fs::rename(&scratch, path)) {
        let _ = std::fs::remove_file(&scratch);
        return Err(error);
    }
    File::open(directory)?.sync_all()
}

/// Makes a directory, with its parents, that only its owner can enter.
pub fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
