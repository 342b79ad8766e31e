//! Prometheus's text format.
//!
//! The counting is done elsewhere, so there is no registry here, only a page that is written at each
//! scrape. The Prometheus crates are built around a registry, and filling one at each scrape takes
//! more code than writing the page does.

use std::fmt::{Display, Write};
use std::time::Duration;

use crate::program::Program;
use crate::text::joined;

type Labels<'a> = &'a [(&'a str, &'a dyn Display)];

pub(super) struct Page {
    pub text: String,
    prefix: String,
    /// The full name of the family that samples are added to.
    family: String,
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}

impl Page {
    pub fn new(program: Program) -> Self {
        Self { text: String::new(), prefix: program.metric_prefix(), family: String::new() }
    }

    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = format!("{}_{name}", self.prefix);
        let (name, help) = (&self.family, escaped(help));
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    pub fn sample(&mut self, labels: Labels<'_>, value: impl Display) {
        self.suffixed("", labels, value);
    }

    fn suffixed(&mut self, suffix: &str, labels: Labels<'_>, value: impl Display) {
        let pair = |(name, text): &(&str, &dyn Display)| {
            format!("{name}=\"{}\"", escaped(&text.to_string()).replace('"', "\\\""))
        };
        let pairs = joined(labels.iter().map(pair), ",");
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(&[], value);
    }

    pub fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.gauge(name, help, u8::from(value));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "counter", help);
        self.sample(&[], value);
    }

    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        buckets: &[(Duration, u64)],
        sum: Duration,
    ) {
        self.family(name, "histogram", help);
        let mut so_far = 0;
        for &(bound, count) in buckets {
            so_far += count;
            let bound = match bound {
                Duration::MAX => "+Inf".to_owned(),
                bound => bound.as_secs_f64().to_string(),
            };
            self.suffixed("_bucket", &[("le", &bound)], so_far);
        }
        self.suffixed("_sum", &[], sum.as_secs_f64());
        self.suffixed("_count", &[], so_far);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_break_out_of_its_line_and_buckets_add_up() {
        let mut page = Page::new(Program::new("my-store"));
        page.family("info", "gauge", "Two\nlines.");
        page.sample(&[("note", &"\"a\\b\"\n")], 1);
        let buckets = [(Duration::from_millis(500), 2), (Duration::MAX, 1)];
        page.histogram("wait", "Waits.", &buckets, Duration::from_secs(3));
        let expected = [
            r"# HELP my_store_info Two\nlines.",
            "# TYPE my_store_info gauge",
            r#"my_store_info{note="\"a\\b\"\n"} 1"#,
            "# HELP my_store_wait Waits.",
            "# TYPE my_store_wait histogram",
            r#"my_store_wait_bucket{le="0.5"} 2"#,
            r#"my_store_wait_bucket{le="+Inf"} 3"#,
            "my_store_wait_sum 3",
            "my_store_wait_count 3",
        ];
        assert_eq!(page.text.lines().collect::<Vec<_>>(), expected);
    }
}
