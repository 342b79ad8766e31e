//! The headline ratios as an SVG bar chart.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::table::Ratio;

/// A row of the table in which a larger ratio is better, and what the chart calls it and its peer.
const HEADLINES: [(&str, &str, &str); 13] = [
    ("`emergency plan` to first write, zone killed, 10000 keys", "Recovery, zone killed", "etcd"),
    ("`emergency plan` to first write, zone frozen, 10000 keys", "Recovery, zone frozen", "etcd"),
    ("etcd's API, puts, 1 client", "Synced puts, 1 client", "etcd"),
    ("etcd's API, puts, 64 clients", "Synced puts, 64 clients", "etcd"),
    ("etcd's API, linearizable gets, 64 clients", "Linearizable gets, 64 clients", "etcd"),
    ("etcd's API, pages of 500 from 100,000 keys, 64 clients", "Pages of a list", "etcd"),
    ("etcd's API, events delivered to 1,000 watchers", "Events to 1,000 watchers", "etcd"),
    ("Driver in memory, 1 client", "Driver, 1 client", "openraft"),
    ("Driver in memory, 64 clients", "Driver, 64 clients", "openraft"),
    ("Driver in memory, 256 clients", "Driver, 256 clients", "openraft"),
    ("Driver in memory, 4096 clients", "Driver, 4096 clients", "openraft"),
    (
        "Nodes, 1 × 64 B a cycle, no `batch_append`, emergencies on",
        "Node, 1 entry at a time",
        "raft-rs",
    ),
    (
        "Nodes, 256 × 64 B a cycle, no `batch_append`, emergencies on",
        "Node, 256 entries at a time",
        "raft-rs",
    ),
];

const WIDTH: f64 = 640.0;
const TOP: f64 = 52.0;
const LINE: f64 = 24.0;
/// Where the shortest and the longest bar may end.
const LEFT: f64 = 300.0;
const RIGHT: f64 = 580.0;

/// The chart has a background of its own, since a page's theme need not be the system's.
const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.page{fill:#fff}.note{fill:#59636e}\
    .ahead{fill:#0969da}.behind{fill:#bc4c00}line{stroke:#59636e}\
    @media(prefers-color-scheme:dark){text{fill:#f0f6fc}.page{fill:#0d1117}.note{fill:#9198a1}\
    .ahead{fill:#4493f8}.behind{fill:#f0883e}line{stroke:#9198a1}}";

struct Bar {
    label: &'static str,
    peer: &'static str,
    ratio: f64,
}

/// Draws the headline rows that are among `measured`.
pub fn draw(measured: &[Ratio]) -> Result<String> {
    let bars = HEADLINES.into_iter().filter_map(|(work, label, peer)| {
        let row = measured.iter().find(|row| row.work == work)?;
        Some(Bar { label, peer, ratio: row.median })
    });
    let bars: Vec<_> = bars.collect();
    ensure!(!bars.is_empty(), "no headline row was measured, so there is nothing to chart");
    let (x, bottom) = (scale(&bars), TOP + LINE * bars.len() as f64);
    let (height, even) = (bottom + 26.0, x(1.0));
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>raft-ext's speed as a multiple of each peer's</title>
<style>{STYLE}</style>
<rect class="page" width="100%" height="100%" rx="6"/>
<text x="12" y="22" style="font-weight:bold">raft-ext's speed as a multiple of each peer's</text>
<text class="note" x="12" y="40">Medians, on a logarithmic scale</text>
<line x1="{even:.1}" x2="{even:.1}" y1="{TOP}" y2="{bottom}"/>
<text class="note" x="{even:.1}" y="{}" text-anchor="middle">1×</text>
"#,
        bottom + 16.0
    );
    for (row, Bar { label, peer, ratio }) in bars.iter().enumerate() {
        let (top, end) = (TOP + LINE * row as f64 + 4.0, x(*ratio));
        let (start, length, baseline) = (end.min(even), (end - even).abs(), top + 12.5);
        let class = if *ratio < 1.0 { "behind" } else { "ahead" };
        writeln!(
            svg,
            r#"<text x="12" y="{baseline}">{label}</text><text class="note" x="226" y="{baseline}">{peer}</text><rect class="{class}" x="{start:.1}" y="{top}" width="{length:.1}" height="16"/><text x="{:.1}" y="{baseline}">{}×</text>"#,
            start + length + 6.0,
            crate::samples::digits(*ratio)
        )?;
    }
    Ok(svg + "</svg>\n")
}

/// The position of a ratio, on a scale that has room for every bar and for parity.
fn scale(bars: &[Bar]) -> impl Fn(f64) -> f64 + use<> {
    let ratios = || bars.iter().map(|bar| bar.ratio);
    let (low, high) = (ratios().fold(1.0, f64::min), ratios().fold(2.0, f64::max));
    move |ratio| LEFT + (RIGHT - LEFT) * (ratio / low).ln() / (high / low).ln()
}

#[test]
fn only_measured_headlines_are_drawn_each_on_its_side_of_parity() {
    let row = |work: &str, median| Ratio { work: work.to_owned(), median };
    let rows = [row("etcd's API, puts, 1 client", 8.0), row("Driver in memory, 1 client", 0.5)];
    let svg = draw(&rows).unwrap();
    assert!(svg.contains(r#"class="ahead" x="370.0" y="56" width="210.0""#), "{svg}");
    assert!(svg.contains(r#"class="behind" x="300.0" y="80" width="70.0""#), "{svg}");
    assert!(svg.contains(">8.00×<") && !svg.contains("Recovery"));
    assert!(draw(&[row("Elections meanwhile", 1.0)]).is_err());
}
