//! The Grafana dashboard asks only for what a member serves, and each alert leads into the manual.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

/// Prometheus adds this to every series.
const SCRAPE_LABEL: &str = "instance";

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// What stands between each `open` and the next `close`.
fn enclosed<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split(close).next().unwrap())
}

/// The names in lists such as `a, b` and `a="x",b!="y"`.
fn labels<'a>(lists: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let items = lists.flat_map(|list| list.split(','));
    items.map(|item| item.trim().split(|c| !is_name(c)).next().unwrap()).collect()
}

/// The labels of `metric`. One that has samples only in times of trouble has them from the manual.
fn labels_of<'a>(page: &'a str, metric: &str) -> BTreeSet<&'a str> {
    let has_samples = page.lines().any(|line| line.split(['{', ' ']).next() == Some(metric));
    let source =
        if has_samples { page } else { include_str!("../../../docs/reference/metrics.md") };
    let lists = source.split(metric).skip(1).filter_map(|rest| rest.strip_prefix('{'));
    labels(lists.map(|rest| rest.split('}').next().unwrap()))
}

/// What is wrong with a query and its legend, given a member's metrics.
fn check(page: &str, query: &str, legend: &str) -> Result<(), String> {
    let mut words = query.split(|c| !is_name(c)).filter(|word| word.starts_with("zonekv_"));
    let (Some(metric), None) = (words.next(), words.next()) else {
        return Err("name one metric in each query".into());
    };
    let family = metric.strip_suffix("_bucket").unwrap_or(metric);
    let kind = page.lines().find_map(|line| line.strip_prefix(&format!("# TYPE {family} ")));
    let kind = kind.ok_or(format!("there is no {metric}"))?;
    if query.contains("rate(") == (kind == "gauge") || (kind == "histogram") == (family == metric) {
        return Err(format!("{family} is a {kind}"));
    }
    let mut known = labels_of(page, metric);
    known.insert(SCRAPE_LABEL);
    let grouped = labels(enclosed(query, "by (", ')'));
    let (matched, shown) = (labels(enclosed(query, "{", '}')), labels(enclosed(legend, "{{", '}')));
    let kept = if grouped.is_empty() { &known } else { &grouped };
    let mut unknown =
        matched.difference(&known).chain(grouped.difference(&known)).chain(shown.difference(kept));
    unknown.next().map_or(Ok(()), |label| Err(format!("there is no label {label}")))
}

#[test]
fn every_query_fits_the_names_types_and_labels_of_the_real_metrics() {
    let cluster = Cluster::init("--member 1:a --member 2:b:learner", "--autopilot --tls").running();
    let page = cluster.http.ask(1, "GET /metrics", &[]).text();
    let dashboard: Value =
        serde_json::from_str(include_str!("../../alerts/dashboard.json")).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets: Vec<_> =
        list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])).collect();
    // Only Prometheus's own series shows a member that gives none.
    let (up, targets): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|target| target["expr"] == r#"up{job="zonekv"}"#);
    assert!(!up.is_empty() && !targets.is_empty());
    for target in targets {
        let [query, legend] = ["expr", "legendFormat"].map(|key| target[key].as_str().unwrap());
        assert_eq!(check(&page, query, legend), Ok(()), "{query}");
    }
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|v| v["type"] == "query") {
        let (query, label) = variable["query"].as_str().unwrap().rsplit_once(", ").unwrap();
        assert_eq!(check(&page, query, &format!("{{{{{label}}}}}")), Ok(()), "{query}");
    }

    for (query, legend) in [
        ("zonekv_epochs", ""),
        ("rate(zonekv_epoch[1m])", ""),
        ("zonekv_writes_total", ""),
        ("rate(zonekv_sync_latency_seconds[1m])", ""),
        ("zonekv_mode{state=\"fenced\"}", ""),
        ("zonekv_alarm", "{{code}}"),
        ("max by (operator) (zonekv_autopilot_running)", "{{instance}}"),
    ] {
        assert!(check(&page, query, legend).is_err(), "{query} {legend}");
    }
}

#[test]
fn every_alert_links_to_a_place_in_the_runbook() {
    let alerts: Vec<_> =
        include_str!("../../alerts/rules.yml").split("- alert: ").skip(1).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        let link =
            enclosed(alert, "runbook_url: ", '\n').next().unwrap_or_else(|| panic!("{alert}"));
        let (page, anchor) = link.split_once('#').unwrap_or((link, ""));
        let page = std::fs::read_to_string(format!("{}/../{page}", env!("CARGO_MANIFEST_DIR")));
        let anchor_of = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|c| !is_name(c) && c != '-', "")
        };
        let page = page.unwrap_or_else(|error| panic!("{link}: {error}"));
        let mut headings = page.lines().filter(|line| line.starts_with('#'));
        assert!(anchor.is_empty() || headings.any(|one| anchor_of(one) == anchor), "{link}");
    }
}
