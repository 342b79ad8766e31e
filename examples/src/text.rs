//! Text for the commands that zonekv tells an operator to type.

use std::fmt::Display;

/// Quotes `word` if a shell would not take it as it stands.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    // Only a NUL cannot be quoted, and no argument of a command can hold one.
    shlex::try_quote(&word).map_or_else(|_| format!("{word:?}"), String::from)
}
