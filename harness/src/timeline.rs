//! The story of a run, for whoever has to explain a failure.

use std::fmt::{Arguments, Write};

/// How much a cluster writes in its timeline. It never changes what happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Detail {
    /// Nothing, which is fastest.
    Silent,
    /// Faults, operator actions, elections and events.
    Story,
    /// Client operations too.
    Clients,
    /// Every disk write and delivered message too.
    Messages,
}

pub(crate) struct Timeline {
    detail: Detail,
    text: String,
}

impl Timeline {
    pub fn new(detail: Detail) -> Self {
        let text = String::new();
        Self { detail, text }
    }

    pub fn shows(&self, detail: Detail) -> bool {
        detail <= self.detail
    }

    pub fn note(&mut self, detail: Detail, tick: u64, what: Arguments) {
        if self.shows(detail) {
            writeln!(self.text, "{tick:>5}  {what}").expect("writing to a string");
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}
