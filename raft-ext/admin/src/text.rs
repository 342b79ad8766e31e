//! Text for terminals and logs.

use std::fmt::Display;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Spells out every character that a terminal would obey or hide, line breaks included.
///
/// Pass users' text through it on the way to a log.
pub fn plain_line(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// As [`plain_line`], but keeps the line breaks.
pub fn plain(text: &str) -> String {
    joined(text.split('\n').map(plain_line), "\n")
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// Lines up the columns of `rows`, each row indented by two spaces.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned()
    };
    joined(rows.iter().map(line), "\n")
}

/// Quotes `word` if a shell would not take it as it stands.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    // Only a NUL cannot be quoted, and no argument of a command can hold one.
    shlex::try_quote(&word).map_or_else(|_| format!("{word:?}"), String::from)
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// RFC 3339, in UTC.
pub fn timestamp(unix_seconds: u64) -> String {
    const END_OF_YEAR_9999: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(unix_seconds.min(END_OF_YEAR_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A duration to the precision that an operator needs.
pub fn duration(milliseconds: u64) -> String {
    if milliseconds < 60_000 {
        return format!("{:.1}s", milliseconds as f64 / 1000.0);
    }
    humantime::format_duration(Duration::from_secs(milliseconds / 1000)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_marks_are_spelt_out() {
        assert_eq!(plain_line("é\x1b[2J\r\n\u{202e}"), r"é\u{1b}[2J\r\n\u{202e}");
        assert_eq!(plain("a\x07\nb"), "a\\u{7}\nb");
    }

    #[test]
    fn suggested_commands_can_be_pasted_into_a_shell() {
        assert_eq!(shell_word("dir/client.toml"), "dir/client.toml");
        assert_eq!(shell_word("it's $HOME"), r#""it's "'$HOME'"#);
    }
}
