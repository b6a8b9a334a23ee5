//! Condenses Go's dump of all goroutines, which can run to many megabytes of copies of a few stacks.

use std::collections::BTreeMap;

use crate::text;

/// Several times the distinct stacks of a busy dockerd.
const GROUP_LIMIT: usize = 1000;
/// These two keep a dump under a third of a record's size limit.
const STACKS_KEPT: usize = 100;
const STACK_BYTES: usize = 3000;

#[derive(Default)]
struct Group {
    goroutines: usize,
    longest_minutes: u64,
}

/// Each distinct stack once, those that wait for a lock first. Argument values and any other text are left out.
pub fn condense(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut groups = BTreeMap::<(String, String), Group>::new();
    let mut lines = lines.peekable();
    while let Some(line) = lines.next() {
        let Some((state, minutes)) = header(&line) else { continue };
        let mut frames = String::new();
        while let Some(call) = lines.next_if(|line| !line.is_empty()) {
            // A frame is a function, then its file on an indented line.
            let Some(place) = lines.next_if(|line| line.starts_with('\t')) else { continue };
            if let Some(function) = function(&call).filter(|_| frames.len() < STACK_BYTES) {
                frames += &format!("\n{function}\n    {}", place.split_whitespace().next().unwrap_or(""));
            }
        }
        let key = (state.to_owned(), frames);
        if groups.len() < GROUP_LIMIT || groups.contains_key(&key) {
            let group = groups.entry(key).or_default();
            group.goroutines += 1;
            group.longest_minutes = group.longest_minutes.max(minutes);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    // An idle daemon's goroutines have waited longest, so the recent ones say more.
    groups.sort_by_key(|((state, _), group)| {
        (!state.contains("semacquire") && !state.contains("Mutex"), group.longest_minutes)
    });
    let describe = |((state, frames), group): ((String, String), Group)| {
        let waited =
            if group.longest_minutes > 0 { format!(", {} minutes", group.longest_minutes) } else { String::new() };
        format!("{} [{state}{waited}]:{}", text::count(group.goroutines, "goroutine"), text::clip(&frames, STACK_BYTES))
    };
    groups.into_iter().take(STACKS_KEPT).map(describe).collect()
}

/// The state and the minutes in `goroutine 12 [semacquire, 3 minutes]:`.
fn header(line: &str) -> Option<(&str, u64)> {
    let (_, status) = line.strip_prefix("goroutine ")?.strip_suffix(':')?.split_once('[')?;
    let mut parts = status.split([',', ']']);
    // Newer releases of Go can add the goroutine's labels, which are the program's data.
    let state = parts.next()?.split(" labels:").next()?;
    let minutes = parts.find_map(|part| part.trim().strip_suffix(" minutes")?.parse().ok());
    Some((state, minutes.unwrap_or(0)))
}

fn function(call: &str) -> Option<&str> {
    match call.strip_suffix(')').and_then(|call| call.rsplit_once('(')) {
        Some((name, _arguments)) => Some(name),
        None => call.split(" in goroutine ").next().filter(|creator| creator.starts_with("created by ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn lines_in_any_order_never_bring_arguments_or_labels_along(
            lines in prop::collection::vec(
                "goroutine 1 \\[select(, [0-9]{1,30} minutes| labels:SECRET)?\\]:|f\\(SECRET\\)|\t/é\\.go:1 SECRET||\\PC{0,9}",
                0..30,
            ),
        ) {
            prop_assert!(!condense(lines.into_iter()).concat().contains("SECRET"));
        }
    }

    #[test]
    fn copies_of_a_stack_become_one_without_arguments_and_lock_waits_come_first() {
        let waiter = |id, wait| {
            format!(
                "goroutine {id} [semacquire{wait}]:\nsync.(*Mutex).Lock(0xc000{id}, {{0x70617373, 0x4}})\n\t/go/mutex.go:81 \
                 +0x2{id}\ncreated by net/http.(*Server).Serve in goroutine {id}\n\t/go/server.go:3102 +0x4db\n\n"
            )
        };
        let idle = "goroutine 1 [chan receive]:\nmain.main()\n\t/src/main.go:9 +0x1\nPASSWORD=x\n\n";
        let dump = format!("TOKEN=x\n{idle}{}{}", waiter(7, ", 3 minutes"), waiter(8, ""));
        assert_eq!(
            condense(dump.lines().map(str::to_owned)),
            [
                "2 goroutines [semacquire, 3 minutes]:\nsync.(*Mutex).Lock\n    /go/mutex.go:81\n\
                 created by net/http.(*Server).Serve\n    /go/server.go:3102",
                "1 goroutine [chan receive]:\nmain.main\n    /src/main.go:9"
            ]
        );
    }
}
