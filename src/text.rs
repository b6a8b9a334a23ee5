//! Words for people, and the one place where foreign text is made safe to print.

use std::time::Duration;

/// Replaces control and direction-changing characters, so that foreign text cannot drive a terminal or forge a line.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_unsafe, "\u{fffd}")
}

/// At most `bytes` bytes of `text`, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The 12 digits by which docker and crictl show an id.
pub fn short_id(id: &str) -> &str {
    clip(id, 12)
}

/// A duration to the precision that a reader needs: `1.2 ms`, `17 s`, `4 min`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs_f64() {
        s if s < 0.01 => format!("{:.1} ms", s * 1e3),
        s if s < 1.0 => format!("{:.0} ms", s * 1e3),
        s if s < 10.0 => format!("{s:.1} s"),
        s if s < 120.0 => format!("{s:.0} s"),
        s if s < 7200.0 => format!("{:.0} min", s / 60.0),
        s if s < 172_800.0 => format!("{:.0} h", s / 3600.0),
        s => format!("{:.0} days", s / 86_400.0),
    }
}

/// As [`span`], for the seconds that a report holds.
pub fn seconds(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_do_not_survive() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\u{fffd}[2J\u{fffd}b\u{fffd}é");
    }

    #[test]
    fn clipping_never_splits_a_character() {
        assert_eq!((clip("aéb", 2), clip("aéb", 3), clip("a", 9)), ("a", "aé", "a"));
    }
}
