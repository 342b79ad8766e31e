# Prometheus alerts for zonekv. They expect every member to be scraped under the job "zonekv".
# The first group holds for any store with raft-ext's operator's tools, with its name in place of this one.
#
# Targets may have labels of their own, even `cluster` and `zone`, and two may share an `instance`. So
# a cluster goes by `cluster_id`, and two series of a member are matched by all labels but their own.
groups:
  - name: zonekv
    rules:
      # This also holds if no target is left, when no rule on a member's own metrics can fire.
      - alert: ZonekvAllDown
        expr: absent(up{job="zonekv"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No member answers, or none is scraped. Run `zonekv status`."
          runbook_url: docs/operating/troubleshooting.md#members-are-down-or-not-scraped

      # The same for one cluster among several.
      - alert: ZonekvClusterGone
        expr: |
          group by (cluster_id) (last_over_time(zonekv_cluster_info[1d]))
          unless group by (cluster_id) (zonekv_cluster_info)
          and on () up{job="zonekv"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No member of cluster {{ $labels.cluster_id }} answers, or none is scraped. Run `zonekv status`."
          runbook_url: docs/operating/troubleshooting.md#members-are-down-or-not-scraped

      # Service discovery drops a target that is down, and its `up` with it. The others still list
      # it, with one series of `member_disk_stalled` for each member.
      - alert: ZonekvMembersMissing
        expr: |
          max by (cluster_id) (
            count without (member) (zonekv_member_disk_stalled)
            * ignoring (cluster_id) group_left (cluster_id) zonekv_cluster_info
          ) - count by (cluster_id) (zonekv_cluster_info) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} members of cluster {{ $labels.cluster_id }} are down or not scraped. `zonekv status` names any that are down."
          runbook_url: docs/operating/troubleshooting.md#members-are-down-or-not-scraped

      - alert: ZonekvMemberDown
        expr: up{job="zonekv"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it as it is; wipe nothing."
          runbook_url: docs/operating/troubleshooting.md#members-are-down-or-not-scraped

      - alert: ZonekvUnavailable
        expr: zonekv_available == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot serve. `zonekv status` says why, and what to do."
          runbook_url: docs/operating/outage.md#1-look

      - alert: ZonekvConflict
        expr: zonekv_mode{mode="conflict"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Rival emergencies: two histories are taking writes. Choose the side to keep."
          runbook_url: docs/operating/troubleshooting.md#both-sides-recovered

      - alert: ZonekvAlarm
        expr: zonekv_alarm{reason!~"state_full|state_mismatch"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.reason }} about member {{ $labels.member }}. There may be two histories; see `zonekv status`."
          runbook_url: docs/operating/troubleshooting.md#two-histories

      # Two sides that cannot talk raise no alarm of their own. Rivals can share a number, so plans are
      # compared too. A member that is fenced, or has no log yet, belongs to no side.
      - alert: ZonekvEpochsDiffer
        expr: |
          count by (cluster_id) (count_values by (cluster_id) ("epoch",
            zonekv_epoch * ignoring (cluster_id) group_left (cluster_id) zonekv_cluster_info
            and ignoring (cluster_id, mode) zonekv_mode{mode="fenced"} == 0
            and ignoring (cluster_id) zonekv_commit_index > 0
          )) > 1
          or
          count by (cluster_id) (count by (cluster_id, plan) (
            (zonekv_epoch_info{plan!="none"} and ignoring (plan, mode) zonekv_mode{mode="fenced"} == 0)
            * ignoring (cluster_id, plan) group_left (cluster_id) zonekv_cluster_info
          )) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Members of cluster {{ $labels.cluster_id }} are in different epochs, and both sides may be serving. See `zonekv status`."
          runbook_url: docs/operating/troubleshooting.md#two-histories

      - alert: ZonekvSealed
        expr: zonekv_mode{mode="sealed"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "An emergency was interrupted. Start its coordinator, or make a new plan."
          runbook_url: docs/operating/troubleshooting.md#a-member-stays-sealed

      - alert: ZonekvFenced
        expr: zonekv_mode{mode="fenced"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is fenced and has not rejoined. Its status says why."
          runbook_url: docs/operating/troubleshooting.md#after-an-emergency

      - alert: ZonekvDegraded
        expr: zonekv_mode{mode="degraded"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An emergency fenced members. Bring them back and promote them, or remove them."
          runbook_url: docs/operating/outage.md#5-when-the-zone-returns

      # Both counts outlast degraded mode, so the alerts end with it and not with them.
      - alert: ZonekvLossUnknown
        expr: zonekv_entries_potentially_lost == +Inf and ignoring (mode) zonekv_mode{mode="degraded"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Acknowledged writes may be lost. Keep the fenced members' disks."
          runbook_url: docs/operating/lost-writes.md#how-many-were-lost

      - alert: ZonekvWritesLost
        expr: zonekv_entries_potentially_lost > 0 < +Inf and ignoring (mode) zonekv_mode{mode="degraded"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Up to {{ $value }} writes were lost. Run `quarantine export` on each returned member."
          runbook_url: docs/operating/lost-writes.md#bringing-them-back

      - alert: ZonekvUnprotected
        expr: zonekv_protected == 0 and zonekv_cross_zone_rule == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The cross-zone rule is set, yet one zone commits alone. Promote a member in another."
          runbook_url: docs/operating/outage.md#5-when-the-zone-returns

      # A key is rotated one member at a time, so they differ for a while.
      - alert: ZonekvMemberUnready
        expr: zonekv_member_unready == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An emergency could fail on member {{ $labels.member }} ({{ $labels.reason }}). Give it the same operators as the rest."
          runbook_url: docs/operating/maintenance.md#operators-keys

      # Leave this one out if you have chosen to run without emergencies.
      - alert: ZonekvEmergenciesOff
        expr: zonekv_emergencies_enabled == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has emergencies off. `zonekv doctor` says how to turn them on."
          runbook_url: docs/operating/deployment.md#be-ready-for-an-outage

      - alert: ZonekvKeysDiffer
        expr: |
          count by (cluster_id, operator, fingerprint, state) (
            zonekv_operator_key_info
            * ignoring (cluster_id, operator, fingerprint, state) group_left (cluster_id) zonekv_cluster_info
          ) < on (cluster_id) group_left ()
          count by (cluster_id) (
            zonekv_cluster_info and ignoring (cluster_id, operator, fingerprint, state) zonekv_operator_key_info
          )
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Only some members hold the key of {{ $labels.operator }} as {{ $labels.state }}. `zonekv doctor` names them."
          runbook_url: docs/operating/maintenance.md#operators-keys

      - alert: ZonekvCertificateDue
        expr: zonekv_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within 14 days. Renew it, and have the member reload it."
          runbook_url: docs/operating/maintenance.md#certificates

      # Links that are open outlive a certificate, so the cluster works until it next needs a new one.
      - alert: ZonekvCertificateExpiring
        expr: zonekv_certificate_expiry_timestamp_seconds - time() < 86400
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within a day, or has. The next failover may fail; renew it now."
          runbook_url: docs/operating/maintenance.md#certificates

      - alert: ZonekvQuarantineForgotten
        expr: zonekv_quarantined_writes > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} writes in quarantine. Replay or export them, and then delete them."
          runbook_url: docs/operating/lost-writes.md#bringing-them-back

      # An autopilot inside a zone may reach only that zone, so one member's word is enough.
      - alert: ZonekvAutopilotSilent
        expr: |
          max by (cluster_id, operator) (
            zonekv_autopilot_running * ignoring (cluster_id, operator) group_left (cluster_id) zonekv_cluster_info
          ) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No member hears from the autopilot with key {{ $labels.operator }}. Start it, or retire its key."
          runbook_url: docs/operating/autopilot.md

      # A member knows only of the autopilots that reach it. A target's `zone` displaces the metric's own.
      - alert: ZonekvZoneUncovered
        expr: |
          max by (cluster_id, zone) (label_replace(
            zonekv_zone_covered * ignoring (cluster_id, zone, exported_zone) group_left (cluster_id) zonekv_cluster_info,
            "zone", "$1", "exported_zone", "(.+)"
          )) == 0
          and min by (cluster_id, zone) (label_replace(
            zonekv_zone_cover_expected * ignoring (cluster_id, zone, exported_zone) group_left (cluster_id) zonekv_cluster_info,
            "zone", "$1", "exported_zone", "(.+)"
          )) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The loss of zone {{ $labels.zone }} would not be recovered unattended. `zonekv doctor` names the step that fails."
          runbook_url: docs/operating/autopilot.md#cover

      - alert: ZonekvAutopilotCannotAct
        expr: zonekv_autopilot_concern == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The autopilot with key {{ $labels.operator }} cannot recover ({{ $labels.reason }}). `zonekv doctor` says why."
          runbook_url: docs/operating/autopilot.md#when-it-does-not-act

      - alert: ZonekvAutopilotUnready
        expr: zonekv_autopilot_running == 1 and ignoring (operator) zonekv_protocol_level < 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No autopilot acts on protocol level 1. `zonekv status` says what the level waits for."
          runbook_url: docs/operating/versions.md#upgrade

      # Such an outage can be over before any other alert fires.
      - alert: ZonekvRecoveredAutomatically
        expr: |
          zonekv_automatic_emergencies > max_over_time(zonekv_automatic_emergencies[1h] offset 15m)
          and zonekv_is_leader == 1
        labels: { severity: warning }
        annotations:
          summary: "An autopilot gave up a zone, with no write lost. `zonekv audit` says which, and when."
          runbook_url: docs/operating/outage.md#5-when-the-zone-returns

      - alert: ZonekvGated
        expr: zonekv_gated == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} restarted and may not vote until it hears from the other members."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      - alert: ZonekvDiskStalled
        expr: zonekv_sync_stalled_seconds > 2
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A write on {{ $labels.instance }} is stuck on its disk."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      # The others still hear a member whose own metrics cannot be read.
      - alert: ZonekvMemberDiskStalled
        expr: zonekv_member_disk_stalled == 1 and ignoring (member) zonekv_is_leader == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The leader does not count on member {{ $labels.member }}, whose disk has stalled. Repair it, or replace the member."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      - alert: ZonekvNotCommitting
        expr: zonekv_unavailable{reason="not_committing"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The leader is answered, but its entries reach no quorum. Check the speed of its links, or move the lead."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      - alert: ZonekvUnheard
        expr: zonekv_unavailable{reason="unheard"} == 1
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "The leader gets nothing that {{ $labels.instance }} sends. Repair the link in that direction."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      - alert: ZonekvLosingGround
        expr: zonekv_unavailable{reason="losing_ground"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is falling further behind. Give it a faster link or disk, or write less."
          runbook_url: docs/operating/troubleshooting.md#members-run-but-do-not-serve

      - alert: ZonekvSlowSync
        expr: histogram_quantile(0.99, rate(zonekv_sync_latency_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow, and so are the writes and elections that need it."
          runbook_url: docs/operating/troubleshooting.md#members-are-slow-or-turn-clients-away

      - alert: ZonekvMemberLagging
        expr: zonekv_replication_lag_entries > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Member {{ $labels.member }} is far behind the leader."
          runbook_url: docs/operating/troubleshooting.md#members-are-slow-or-turn-clients-away

      - alert: ZonekvLeaderUnstable
        expr: increase(zonekv_leader_changes_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Leadership keeps moving. Check disks and links, or lengthen the tick."
          runbook_url: docs/operating/troubleshooting.md#members-are-slow-or-turn-clients-away

      - alert: ZonekvOverloaded
        expr: rate(zonekv_refusals_total{reason=~"overloaded|too_many_connections"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is turning clients away."
          runbook_url: docs/operating/troubleshooting.md#members-are-slow-or-turn-clients-away

      - alert: ZonekvLogDropped
        expr: increase(zonekv_log_lines_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Nothing reads the log of {{ $labels.instance }}, so lines of it are lost."
          runbook_url: docs/operating/troubleshooting.md#members-are-slow-or-turn-clients-away

      - alert: ZonekvLevelBehind
        expr: zonekv_protocol_level < zonekv_max_protocol_level and zonekv_version_held == 0 and zonekv_downgrade_active == 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "An upgrade is unfinished, so the newer protocol is not in use. `zonekv status` names what it waits for."
          runbook_url: docs/operating/versions.md#upgrade

      - alert: ZonekvDowngradeStuck
        expr: zonekv_downgrade_active == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "A downgrade is unfinished. `zonekv status` names what it waits for."
          runbook_url: docs/operating/versions.md#downgrade

  # These are about zonekv's own state. With another store they never fire.
  - name: zonekv-state
    rules:
      - alert: ZonekvSpaceExceeded
        expr: zonekv_space_exceeded == 1
        labels: { severity: critical }
        annotations:
          summary: "Writes that add to the state are refused. Delete keys, or give it more room."
          runbook_url: docs/operating/troubleshooting.md#space-runs-out

      - alert: ZonekvSpaceLow
        expr: zonekv_state_bytes > 0.8 * zonekv_state_limit_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The state takes over 80% of what the smallest quota or disk allows."
          runbook_url: docs/operating/troubleshooting.md#space-runs-out

      - alert: ZonekvDiskLow
        expr: zonekv_disk_free_bytes < 2 * zonekv_disk_reserve_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is filling up. Free some of it, or enlarge it."
          runbook_url: docs/operating/troubleshooting.md#space-runs-out

      - alert: ZonekvStateMismatch
        expr: zonekv_state_mismatch == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} and another member hold different data. Replace the one that differs from the rest."
          runbook_url: docs/operating/troubleshooting.md#members-hold-different-data
