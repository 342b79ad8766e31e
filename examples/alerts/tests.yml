# promtool test rules examples/alerts/tests.yml
rule_files: [rules.yml]
tests:
  - name: an emergency that loses writes, from outage to failback
    interval: 1m
    input_series:
      - &scraped { series: 'up{job="zonekv", instance="other"}', values: "1x800" }
      - series: 'zonekv_available{instance="b1"}'
        values: "1 0 0 1x20"
      - series: 'zonekv_mode{instance="b1", mode="degraded"}'
        values: "0 0 0 1x9 0x10"
      - series: 'zonekv_entries_potentially_lost{instance="b1"}'
        values: "0 0 0 +Inf +Inf +Inf 5x17"
      - series: 'zonekv_cross_zone_rule{instance="b1"}'
        values: "0x23"
      - series: 'zonekv_protected{instance="b1"}'
        values: "0x23"
    promql_expr_test:
      - { eval_time: 0m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', exp_samples: [] }
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvUnavailable"}', value: 1 }
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvLossUnknown"}', value: 1 }
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvDegraded"}', value: 1 }
          - { labels: '{alertname="ZonekvWritesLost"}', value: 1 }
      - { eval_time: 20m, expr: *firing, exp_samples: [] }

  - name: an alarm fires at once, and keys that differ only during a rotation do not
    interval: 10m
    input_series:
      - *scraped
      - { series: 'zonekv_alarm{member="1", reason="other_history"}', values: "1 stale" }
      - { series: 'zonekv_member_unready{member="2", reason="lacks_key"}', values: "_ 1 1 stale" }
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAlarm"}', value: 1 }
      - { eval_time: 21m, expr: *firing, exp_samples: [] }

  - name: a protocol level that stays behind is reported unless the version is held
    interval: 1m
    input_series:
      - *scraped
      - { series: zonekv_protocol_level, values: "1x800" }
      - { series: zonekv_max_protocol_level, values: "2x800" }
      - { series: zonekv_downgrade_active, values: "0x800" }
      - { series: zonekv_version_held, values: "1x400 0x399" }
    promql_expr_test:
      - { eval_time: 390m, expr: *firing, exp_samples: [] }
      - eval_time: 790m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvLevelBehind"}', value: 1 }

  - name: each lasting fault raises its alert
    interval: 1m
    input_series:
      - *scraped
      - { series: 'up{job="zonekv"}', values: "0x400" }
      - { series: 'zonekv_mode{mode="conflict"}', values: "1x400" }
      - { series: 'zonekv_mode{mode="sealed"}', values: "1x400" }
      - { series: 'zonekv_mode{mode="fenced"}', values: "1x400" }
      - { series: zonekv_protected, values: "0x400" }
      - { series: zonekv_cross_zone_rule, values: "1x400" }
      - { series: 'zonekv_member_unready{member="2", reason="lacks_key"}', values: "1x400" }
      - { series: zonekv_gated, values: "1x400" }
      - { series: zonekv_sync_stalled_seconds, values: "0+60x400" }
      - { series: 'zonekv_sync_latency_seconds_bucket{le="0.25"}', values: "0x400" }
      - { series: 'zonekv_sync_latency_seconds_bucket{le="1"}', values: "0+9x400" }
      - { series: 'zonekv_sync_latency_seconds_bucket{le="+Inf"}', values: "0+9x400" }
      - { series: 'zonekv_replication_lag_entries{member="2"}', values: "20000x400" }
      - { series: zonekv_leader_changes_total, values: "0+1x400" }
      - { series: 'zonekv_refusals_total{reason="overloaded"}', values: "0+9x400" }
      - { series: zonekv_downgrade_active, values: "1x400" }
      - { series: zonekv_log_lines_dropped_total, values: "0+1x400" }
    promql_expr_test:
      - eval_time: 390m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvMemberDown"}', value: 1 }
          - { labels: '{alertname="ZonekvConflict"}', value: 1 }
          - { labels: '{alertname="ZonekvSealed"}', value: 1 }
          - { labels: '{alertname="ZonekvFenced"}', value: 1 }
          - { labels: '{alertname="ZonekvUnprotected"}', value: 1 }
          - { labels: '{alertname="ZonekvMemberUnready"}', value: 1 }
          - { labels: '{alertname="ZonekvGated"}', value: 1 }
          - { labels: '{alertname="ZonekvDiskStalled"}', value: 1 }
          - { labels: '{alertname="ZonekvSlowSync"}', value: 1 }
          - { labels: '{alertname="ZonekvMemberLagging"}', value: 1 }
          - { labels: '{alertname="ZonekvLeaderUnstable"}', value: 1 }
          - { labels: '{alertname="ZonekvOverloaded"}', value: 1 }
          - { labels: '{alertname="ZonekvDowngradeStuck"}', value: 1 }
          - { labels: '{alertname="ZonekvLogDropped"}', value: 1 }

  - name: a partial failure is named if it lasts, and a stalled disk only by the leader
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_unavailable{instance="a1", reason="not_committing"}', values: "1 1 1 stale" }
      - { series: 'zonekv_unavailable{instance="a2", reason="unheard"}', values: "1 1 1 stale" }
      - { series: 'zonekv_unavailable{instance="b1", reason="losing_ground"}', values: "1 1 1 stale" }
      - { series: 'zonekv_is_leader{instance="a1"}', values: "1x4" }
      - { series: 'zonekv_is_leader{instance="a2"}', values: "0x4" }
      - { series: 'zonekv_member_disk_stalled{instance="a1", member="4"}', values: "1 1 1 0 0" }
      - { series: 'zonekv_member_disk_stalled{instance="a2", member="4"}', values: "1x4" }
    promql_expr_test:
      - { eval_time: 0m, expr: *firing, exp_samples: [] }
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvLosingGround"}', value: 1 }
          - { labels: '{alertname="ZonekvMemberDiskStalled"}', value: 1 }
          - { labels: '{alertname="ZonekvNotCommitting"}', value: 1 }
          - { labels: '{alertname="ZonekvUnheard"}', value: 1 }
      - { eval_time: 4m, expr: *firing, exp_samples: [] }

  - name: a zone that was given up differs in its epoch until it is fenced, and a new member never does
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="a1"}', values: "0x9" }
      - { series: 'zonekv_mode{instance="a1", mode="fenced"}', values: "0x4 1x4" }
      - { series: 'zonekv_commit_index{instance="a1"}', values: "9x9" }
      - { series: 'zonekv_cluster_info{instance="b1", cluster_id="c"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="b1"}', values: "1x9" }
      - { series: 'zonekv_epoch_info{instance="b1", plan="p"}', values: "1x9" }
      - { series: 'zonekv_mode{instance="b1", mode="fenced"}', values: "0x9" }
      - { series: 'zonekv_commit_index{instance="b1"}', values: "9x9" }
      - { series: 'zonekv_cluster_info{instance="b2", cluster_id="c"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="b2"}', values: "0x9" }
      - { series: 'zonekv_epoch_info{instance="b2", plan="none"}', values: "1x9" }
      - { series: 'zonekv_mode{instance="b2", mode="fenced"}', values: "0x9" }
      - { series: 'zonekv_commit_index{instance="b2"}', values: "0x9" }
    promql_expr_test:
      - { eval_time: 0m, expr: *firing, exp_samples: [] }
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvEpochsDiffer"}', value: 1 }
      - { eval_time: 6m, expr: *firing, exp_samples: [] }

  - name: rivals differ though their numbers agree, and two clusters are not compared
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="a1"}', values: "1x9" }
      - { series: 'zonekv_epoch_info{instance="a1", plan="p"}', values: "1x9" }
      - { series: 'zonekv_mode{instance="a1", mode="fenced"}', values: "0x9" }
      - { series: 'zonekv_commit_index{instance="a1"}', values: "9x9" }
      - { series: 'zonekv_cluster_info{instance="b1", cluster_id="c"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="b1"}', values: "1x9" }
      - { series: 'zonekv_epoch_info{instance="b1", plan="q"}', values: "1x4 stale" }
      - { series: 'zonekv_epoch_info{instance="b1", plan="p"}', values: "_x5 1x4" }
      - { series: 'zonekv_mode{instance="b1", mode="fenced"}', values: "0x9" }
      - { series: 'zonekv_commit_index{instance="b1"}', values: "9x9" }
      - { series: 'zonekv_cluster_info{instance="x1", cluster_id="d"}', values: "1x9" }
      - { series: 'zonekv_epoch{instance="x1"}', values: "2x9" }
      - { series: 'zonekv_epoch_info{instance="x1", plan="r"}', values: "1x9" }
      - { series: 'zonekv_mode{instance="x1", mode="fenced"}', values: "0x9" }
      - { series: 'zonekv_commit_index{instance="x1"}', values: "9x9" }
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvEpochsDiffer"}', value: 1 }
      - { eval_time: 6m, expr: *firing, exp_samples: [] }

  - name: what doctor calls a fault raises an alert until it is put right
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x130" }
      - { series: 'zonekv_cluster_info{instance="a2", cluster_id="c"}', values: "1x130" }
      - { series: 'zonekv_cluster_info{instance="b1", cluster_id="c"}', values: "1x130" }
      - { series: 'zonekv_operator_key_info{instance="a1", operator="ops", fingerprint="f", state="active"}', values: "1x130" }
      - { series: 'zonekv_operator_key_info{instance="b1", operator="ops", fingerprint="f", state="retired"}', values: "1x100 stale" }
      - { series: 'zonekv_operator_key_info{instance="b1", operator="ops", fingerprint="f", state="active"}', values: "_x101 1x29" }
      - { series: 'zonekv_emergencies_enabled{instance="a2"}', values: "0x100 1x29" }
      - { series: 'zonekv_quarantined_writes{instance="a1"}', values: "3x100 0x29" }
      - { series: 'zonekv_certificate_expiry_timestamp_seconds{instance="a1"}', values: "88200x100 9000000x29" }
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvCertificateDue"}', value: 1 }
      - eval_time: 90m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvCertificateDue"}', value: 1 }
          - { labels: '{alertname="ZonekvCertificateExpiring"}', value: 1 }
          - { labels: '{alertname="ZonekvEmergenciesOff"}', value: 1 }
          - { labels: '{alertname="ZonekvKeysDiffer"}', value: 2 }
          - { labels: '{alertname="ZonekvQuarantineForgotten"}', value: 1 }
      - { eval_time: 110m, expr: *firing, exp_samples: [] }

  - name: an autopilot waits for the level, recovers, cannot act, and falls silent
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x90" }
      - { series: 'zonekv_cluster_info{instance="b1", cluster_id="c"}', values: "1x90" }
      - { series: 'zonekv_is_leader{instance="a1"}', values: "0x90" }
      - { series: 'zonekv_is_leader{instance="b1"}', values: "1x90" }
      - { series: 'zonekv_autopilot_running{instance="a1", operator="pilot"}', values: "0x90" }
      - { series: 'zonekv_autopilot_running{instance="b1", operator="pilot"}', values: "1x70 0x19" }
      - { series: 'zonekv_automatic_emergencies{instance="a1"}', values: "0x30 1x59" }
      - { series: 'zonekv_automatic_emergencies{instance="b1"}', values: "0x30 1x59" }
      - { series: 'zonekv_protocol_level{instance="b1"}', values: "1x20 2x69" }
      - { series: 'zonekv_autopilot_concern{instance="b1", operator="pilot", reason="claim_missing"}', values: "_x60 1x10 stale" }
    promql_expr_test:
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAutopilotUnready"}', value: 1 }
      - { eval_time: 25m, expr: *firing, exp_samples: [] }
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvRecoveredAutomatically"}', value: 1 }
      - { eval_time: 55m, expr: *firing, exp_samples: [] }
      - eval_time: 65m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAutopilotCannotAct"}', value: 1 }
      - eval_time: 80m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAutopilotSilent"}', value: 1 }

  - name: a member leaves the targets, then its whole cluster does, and then all that is left goes down and leaves
    interval: 1m
    input_series:
      - { series: 'up{job="zonekv", instance="x1"}', values: "1x29 0x9 stale" }
      - { series: 'zonekv_cluster_info{instance="x1", cluster_id="d"}', values: "1x29 stale" }
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x19 stale" }
      - { series: 'zonekv_cluster_info{instance="b1", cluster_id="c"}', values: "1x9 stale" }
      - { series: 'zonekv_member_disk_stalled{instance="a1", member="1"}', values: "0x19 stale" }
      - { series: 'zonekv_member_disk_stalled{instance="a1", member="2"}', values: "0x19 stale" }
    promql_expr_test:
      - { eval_time: 9m, expr: *firing, exp_samples: [] }
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvMembersMissing"}', value: 1 }
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvClusterGone"}', value: 1 }
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAllDown"}', value: 1 }
          - { labels: '{alertname="ZonekvMemberDown"}', value: 1 }
      - eval_time: 48h
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvAllDown"}', value: 1 }

  - name: members are compared although each zone labels its targets with a cluster, and both use one instance name
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="zonekv-0", cluster="east", zone="east", cluster_id="c"}', values: "1x70" }
      - { series: 'zonekv_epoch{instance="zonekv-0", cluster="east", zone="east"}', values: "0x70" }
      - { series: 'zonekv_mode{instance="zonekv-0", cluster="east", zone="east", mode="fenced"}', values: "0x70" }
      - { series: 'zonekv_commit_index{instance="zonekv-0", cluster="east", zone="east"}', values: "9x70" }
      - { series: 'zonekv_autopilot_running{instance="zonekv-0", cluster="east", zone="east", operator="pilot"}', values: "0x70" }
      - { series: 'zonekv_operator_key_info{instance="zonekv-0", cluster="east", zone="east", operator="ops", fingerprint="f", state="active"}', values: "1x70" }
      - { series: 'zonekv_cluster_info{instance="zonekv-0", cluster="west", zone="west", cluster_id="c"}', values: "1x70" }
      - { series: 'zonekv_epoch{instance="zonekv-0", cluster="west", zone="west"}', values: "1x70" }
      - { series: 'zonekv_mode{instance="zonekv-0", cluster="west", zone="west", mode="fenced"}', values: "0x70" }
      - { series: 'zonekv_commit_index{instance="zonekv-0", cluster="west", zone="west"}', values: "9x70" }
      - { series: 'zonekv_autopilot_running{instance="zonekv-0", cluster="west", zone="west", operator="pilot"}', values: "1x70" }
      - { series: 'zonekv_operator_key_info{instance="zonekv-0", cluster="west", zone="west", operator="ops", fingerprint="f", state="active"}', values: "1x70" }
    promql_expr_test:
      - eval_time: 65m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvEpochsDiffer"}', value: 1 }

  - name: a zone is covered on one member's word, also if that member's target has a zone label
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_cluster_info{instance="a1", cluster_id="c"}', values: "1x20" }
      - { series: 'zonekv_zone_covered{instance="a1", zone="a"}', values: "0x20" }
      - { series: 'zonekv_zone_cover_expected{instance="a1", zone="a"}', values: "1x20" }
      - { series: 'zonekv_zone_covered{instance="a1", zone="b"}', values: "0x20" }
      - { series: 'zonekv_zone_cover_expected{instance="a1", zone="b"}', values: "1x20" }
      - { series: 'zonekv_cluster_info{instance="b1", zone="west", cluster_id="c"}', values: "1x20" }
      - { series: 'zonekv_zone_covered{instance="b1", zone="west", exported_zone="a"}', values: "1x9 0x10" }
      - { series: 'zonekv_zone_cover_expected{instance="b1", zone="west", exported_zone="a"}', values: "1x20" }
      - { series: 'zonekv_zone_covered{instance="b1", zone="west", exported_zone="b"}', values: "0x20" }
      - { series: 'zonekv_zone_cover_expected{instance="b1", zone="west", exported_zone="b"}', values: "0x20" }
    promql_expr_test:
      - { eval_time: 9m, expr: *firing, exp_samples: [] }
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvZoneUncovered"}', value: 1 }

  - name: space runs low and then out, and the state's alarms are not taken for two histories
    interval: 1m
    input_series:
      - *scraped
      - { series: 'zonekv_state_bytes{instance="a1"}', values: "10x4 90x15" }
      - { series: 'zonekv_state_limit_bytes{instance="a1"}', values: "100x20" }
      - { series: 'zonekv_disk_free_bytes{instance="a1"}', values: "900x4 150x15" }
      - { series: 'zonekv_disk_reserve_bytes{instance="a1"}', values: "100x20" }
      - { series: 'zonekv_space_exceeded{instance="a1"}', values: "0x14 1x5" }
      - { series: 'zonekv_state_mismatch{instance="a1"}', values: "0x14 1x5" }
      - { series: 'zonekv_alarm{instance="a1", member="1", reason="state_full"}', values: "_x15 1x5" }
    promql_expr_test:
      - { eval_time: 4m, expr: *firing, exp_samples: [] }
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvDiskLow"}', value: 1 }
          - { labels: '{alertname="ZonekvSpaceLow"}', value: 1 }
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="ZonekvDiskLow"}', value: 1 }
          - { labels: '{alertname="ZonekvSpaceExceeded"}', value: 1 }
          - { labels: '{alertname="ZonekvSpaceLow"}', value: 1 }
          - { labels: '{alertname="ZonekvStateMismatch"}', value: 1 }
