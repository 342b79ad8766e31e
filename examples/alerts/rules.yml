# Prometheus alerts for zonekv. They expect every member to be scraped under the job "zonekv".
# They hold for any store with raft-ext's operator's tools, once its name is put in place of this one.
groups:
  - name: zonekv
    rules:
      - alert: ZonekvMemberDown
        expr: up{job="zonekv"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it as it is; wipe nothing."

      - alert: ZonekvUnavailable
        expr: zonekv_available == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot serve. `zonekv status` says why, and what to do."

      - alert: ZonekvConflict
        expr: zonekv_mode{mode="conflict"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Rival emergencies: two histories are taking writes. Choose the side to keep."

      - alert: ZonekvAlarm
        expr: zonekv_alarm == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.reason }} about member {{ $labels.member }}. There may be two histories; see `zonekv status`."

      - alert: ZonekvSealed
        expr: zonekv_mode{mode="sealed"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "An emergency was interrupted. Start its coordinator, or make a new plan."

      - alert: ZonekvFenced
        expr: zonekv_mode{mode="fenced"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is fenced and has not rejoined. Its status says why."

      - alert: ZonekvDegraded
        expr: zonekv_mode{mode="degraded"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An emergency fenced members. Bring them back and promote them, or remove them."

      # Both counts outlast degraded mode, so the alerts end with it and not with them.
      - alert: ZonekvLossUnknown
        expr: zonekv_entries_potentially_lost == +Inf and ignoring (mode) zonekv_mode{mode="degraded"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Acknowledged writes may be lost. Keep the fenced members' disks."

      - alert: ZonekvWritesLost
        expr: zonekv_entries_potentially_lost > 0 < +Inf and ignoring (mode) zonekv_mode{mode="degraded"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Up to {{ $value }} writes were lost. Run `quarantine export` on each returned member."

      - alert: ZonekvUnprotected
        expr: zonekv_protected == 0 and zonekv_cross_zone_rule == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The cross-zone rule is set, yet one zone commits alone. Promote a member in another."

      # A key is rotated one member at a time, so they differ for a while.
      - alert: ZonekvMemberUnready
        expr: zonekv_member_unready == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An emergency could fail on member {{ $labels.member }} ({{ $labels.reason }}). Give it the same operators as the rest."

      - alert: ZonekvGated
        expr: zonekv_gated == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} restarted and may not vote until it hears from another zone."

      - alert: ZonekvDiskStalled
        expr: zonekv_sync_stalled_seconds > 2
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A write on {{ $labels.instance }} is stuck on its disk."

      # The others still hear a member whose own metrics cannot be read.
      - alert: ZonekvMemberDiskStalled
        expr: zonekv_member_disk_stalled == 1 and ignoring (member) zonekv_is_leader == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The leader does not count on member {{ $labels.member }}, whose disk has stalled. Repair it, or replace the member."

      - alert: ZonekvNotCommitting
        expr: zonekv_unavailable{reason="not_committing"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The leader is answered, but its entries reach no quorum. Check the speed of its links, or move the lead."

      - alert: ZonekvUnheard
        expr: zonekv_unavailable{reason="unheard"} == 1
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "The leader gets nothing that {{ $labels.instance }} sends. Repair the link in that direction."

      - alert: ZonekvLosingGround
        expr: zonekv_unavailable{reason="losing_ground"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is falling further behind. Give it a faster link or disk, or write less."

      - alert: ZonekvSlowSync
        expr: histogram_quantile(0.99, rate(zonekv_sync_latency_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow, and so are the writes and elections that need it."

      - alert: ZonekvMemberLagging
        expr: zonekv_replication_lag_entries > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Member {{ $labels.member }} is far behind the leader."

      - alert: ZonekvLeaderUnstable
        expr: increase(zonekv_leader_changes_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Leadership keeps moving. Check disks and links, or lengthen the tick."

      - alert: ZonekvOverloaded
        expr: rate(zonekv_refusals_total{reason=~"overloaded|too_many_connections"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is turning clients away."

      - alert: ZonekvLevelBehind
        expr: zonekv_protocol_level < zonekv_max_protocol_level and zonekv_version_held == 0 and zonekv_downgrade_active == 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "An upgrade is unfinished, so the newer protocol is not in use. `zonekv status` names what it waits for."

      - alert: ZonekvDowngradeStuck
        expr: zonekv_downgrade_active == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "A downgrade is unfinished. `zonekv status` names what it waits for."
