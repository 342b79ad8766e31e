//! The name under which an operator signs.

use std::str::FromStr;

const MAX_LEN: usize = 63;

/// A name that is safe in a file name, a header and a log line.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct OperatorName(String);

impl OperatorName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for OperatorName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if (1..=MAX_LEN).contains(&name.len()) && name.chars().all(allowed) {
            return Ok(Self(name));
        }
        Err(format!("an operator's name is 1 to {MAX_LEN} ASCII letters, digits or any of - _ . @"))
    }
}
