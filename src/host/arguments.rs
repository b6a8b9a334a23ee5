//! Command lines of the runtime's own programs.

/// The value of a flag as Go programs accept it: one dash or two, `=` or a space. The last one counts.
pub fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(index, argument)| {
        let rest = argument.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name)?;
        match rest.strip_prefix('=') {
            None if rest.is_empty() => Some(arguments.get(index + 1).map_or("", String::as_str)),
            value => value,
        }
    })
}

pub fn variable<'a>(environment: &'a [String], name: &str) -> Option<&'a str> {
    environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// The container ids in a word or a path: runs of exactly 64 hexadecimal digits.
pub fn ids(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_hexdigit()).filter(|digits| digits.len() == 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_found_in_every_spelling_and_not_by_its_prefix() {
        let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
        for line in ["x -config a", "x --config=a", "x --config=b --config a", "x --config a --config-dir=b"] {
            assert_eq!(flag(&words(line), "config"), Some("a"), "{line}");
        }
        assert_eq!(flag(&words("x --config-dir=b config c"), "config"), None);
    }
}
