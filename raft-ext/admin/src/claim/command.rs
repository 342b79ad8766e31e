//! A claim behind a command of the operator's.
//!
//! | Last argument | Standard input | It prints |
//! |---|---|---|
//! | `read` | nothing | The stored line, or nothing if there is none |
//! | `swap` | The line that is expected, empty for none; then the new line | `swapped`, or `differs` |
//!
//! A swap has to say its outcome in a word, so that a script that does nothing takes no claim.

use std::time::Instant;

use bytes::Bytes;

use super::{ClaimStore, from_line, to_line};
use crate::external::External;
use crate::failure::{Failure, Result};
use crate::text::plain_line;

pub(super) struct CommandClaim(pub External);

impl CommandClaim {
    fn run(&self, operation: &str, start: Instant, input: &str) -> Result<String> {
        self.0.run_from(start, input, |command| {
            command.arg(operation);
        })
    }

    fn misbehaves(&self, problem: &str) -> Failure {
        Failure::refused("command_failed", format!("{}: {problem}", plain_line(&self.0.program)))
    }
}

impl ClaimStore for CommandClaim {
    fn read(&self) -> Result<Option<Bytes>> {
        let claim = from_line(self.run("read", Instant::now(), "")?.as_bytes());
        let claim =
            claim.map_err(|why| self.misbehaves(&format!("what `read` printed is {why}")))?;
        Ok(Some(claim).filter(|claim| !claim.is_empty()))
    }

    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        self.swap_at(Instant::now(), expected, new)
    }

    /// Starting a program takes far longer than the gap in one that compares and then writes.
    fn swap_at(&self, start: Instant, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        match self
            .run("swap", start, &(to_line(expected.unwrap_or_default()) + &to_line(new)))?
            .trim()
        {
            "swapped" => Ok(true),
            "differs" => Ok(false),
            _ => Err(self.misbehaves("`swap` must print `swapped` or `differs`, and nothing else")),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::Duration;

    use super::*;

    fn script(text: &str, arguments: &[&str], timeout: Duration) -> CommandClaim {
        let words = ["-c", text, "script"].into_iter().chain(arguments.iter().copied());
        let (program, arguments) = ("sh".to_owned(), words.map(str::to_owned).collect());
        CommandClaim(External { directory: std::env::temp_dir(), program, arguments, timeout })
    }

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_script_keeps_the_claim_and_gets_its_arguments_as_they_are() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a b; $HOME");
        let text = r#"touch "$1"; [ "$2" = read ] && exec cat "$1"; read old; read new
            [ "$old" = "$(cat "$1")" ] || exec echo differs; echo "$new" > "$1"; echo swapped"#;
        let store = script(text, &[path.to_str().unwrap()], MINUTE);
        assert_eq!(store.read().unwrap(), None);
        assert!(store.swap(None, b"one").unwrap());
        assert!(!store.swap(None, b"two").unwrap());
        assert!(store.swap(Some(b"one"), b"three").unwrap());
        assert!(store.read().unwrap().unwrap() == "three" && path.exists());
    }

    #[test]
    fn a_script_that_fails_hangs_or_says_nothing_takes_no_claim() {
        for (text, timeout, cause) in [
            ("true", MINUTE, "must print"),
            ("echo swapped; echo no token >&2; exit 4", MINUTE, "4, saying \"no token\""),
            ("echo swapped; exec sleep 60", Duration::from_millis(50), "was killed"),
        ] {
            let failure = script(text, &[], timeout).swap(None, b"new").unwrap_err();
            assert!(failure.to_string().contains(cause), "{failure}");
        }
    }
}
