//! Picking names out of other programs' messages, and putting them into ours.

use jiff::Timestamp;

use crate::text;

/// Room for the longest cloud errors, which put their cause last.
const QUOTE_BYTES: usize = 900;
/// More names than this hide the sentence that they are in.
const NAMES_SHOWN: usize = 8;

/// What lies between the first `start` and the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0).filter(|found| !found.is_empty())
}

/// The word that follows `start`, without quotes or closing punctuation.
pub fn word_after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let word = text.split_once(start)?.1.split_whitespace().next()?;
    Some(word.trim_matches(['"', '\'', ',', '.', ':'])).filter(|word| !word.is_empty())
}

/// Clouds write a disk as a path that ends in its name.
pub fn disk_name(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(path)
}

/// Another program's message, on one line and of a readable length.
pub fn quote(message: &str) -> String {
    shorten(&message.split_whitespace().collect::<Vec<_>>().join(" "), QUOTE_BYTES)
}

pub fn shorten(line: &str, bytes: usize) -> String {
    if line.len() > bytes { format!("{}...", text::clip(line, bytes)) } else { line.to_owned() }
}

/// A foreign name for a suggested command. One that a shell or a flag parser would interpret becomes the placeholder.
pub fn argument<'a>(name: &'a str, placeholder: &'a str) -> &'a str {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if plain { name } else { placeholder }
}

/// How long ago `then` was. Clocks differ between machines, so the future counts as now.
pub fn age(then: Timestamp, now: Timestamp) -> String {
    match now.duration_since(then).as_secs().max(0) {
        seconds @ 0..10 => format!("{seconds} s"),
        seconds => text::seconds(seconds as f64),
    }
}

pub fn names(names: &[String]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
