//! The program that embeds the tools.

/// The store that the tools speak for.
///
/// Its name is part of several formats, so choose it once. For `my-store` they are:
///
/// | Where | Form |
/// |---|---|
/// | Commands that the operator is told to type | `my-store -c client.toml status` |
/// | Metrics | `my_store_epoch` |
/// | Key files | `my-store-operator-key-v1 NAME SECRET` |
/// | Credentials | `My-store-v1 NAME CHALLENGE SIGNATURE` |
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{name}")]
pub struct Program {
    name: &'static str,
    emergency_switch: Option<&'static str>,
}

impl Program {
    /// The program that an operator runs as `name`.
    ///
    /// # Panics
    ///
    /// Unless the name is a lower-case ASCII letter, followed by such letters, digits, `-` or `_`.
    /// In a `const`, that is an error at compile time.
    pub const fn new(name: &'static str) -> Self {
        assert!(is_plain_name(name.as_bytes()), "a program's name must match [a-z][a-z0-9_-]*");
        Self { name, emergency_switch: None }
    }

    /// Has advice name the setting that turns emergencies on, such as `emergencies = true`, if the
    /// program's members need one besides an operator's key.
    pub const fn with_emergency_switch(self, setting: &'static str) -> Self {
        Self { emergency_switch: Some(setting), ..self }
    }

    /// The first word of a credential.
    pub(crate) fn scheme(self) -> String {
        let (initial, rest) = self.name.split_at(1);
        format!("{}{rest}-v1", initial.to_ascii_uppercase())
    }

    pub(crate) fn metric_prefix(self) -> String {
        self.name.replace('-', "_")
    }

    /// What a member needs in order to take part in an emergency: `keys`, and any switch.
    pub(crate) fn and_switch(self, keys: &str) -> String {
        match self.emergency_switch {
            Some(setting) => format!("{keys} and `{setting}`"),
            None => keys.to_owned(),
        }
    }
}

const fn is_plain_name(name: &[u8]) -> bool {
    let [b'a'..=b'z', ..] = name else { return false };
    let mut unchecked = name;
    while let [b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_', rest @ ..] = unchecked {
        unchecked = rest;
    }
    unchecked.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_every_format_that_holds_it() {
        let program = Program::new("my-store2");
        assert_eq!([program.scheme(), program.metric_prefix()], ["My-store2-v1", "my_store2"]);
        for name in ["", "2store", "Store", "my store", "störe", "store\n"] {
            assert!(!is_plain_name(name.as_bytes()), "{name:?}");
        }
    }
}
