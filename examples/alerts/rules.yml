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

      # Two sides that cannot talk raise no alarm of their own. Rivals can share a number, so plans are
      # compared too. A member that is fenced, or has no log yet, belongs to no side.
      - alert: ZonekvEpochsDiffer
        expr: |
          count by (cluster) (count_values by (cluster) ("epoch",
            zonekv_epoch * on (job, instance) group_left (cluster) zonekv_info
            and on (job, instance) zonekv_mode{mode="fenced"} == 0
            and on (job, instance) zonekv_commit_index > 0
          )) > 1
          or
          count by (cluster) (count by (cluster, plan) (
            zonekv_epoch_info{plan!="none"} * on (job, instance) group_left (cluster) zonekv_info
            and on (job, instance) zonekv_mode{mode="fenced"} == 0
          )) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Members of cluster {{ $labels.cluster }} are in different epochs, and both sides may be serving. See `zonekv status`."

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

      # Leave this one out if you have chosen to run without emergencies.
      - alert: ZonekvEmergenciesOff
        expr: zonekv_emergencies_enabled == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has emergencies off. `zonekv doctor` says how to turn them on."

      - alert: ZonekvKeysDiffer
        expr: |
          count by (cluster, operator, fingerprint, state) (
            zonekv_operator_key_info * on (job, instance) group_left (cluster) zonekv_info
          ) < on (cluster) group_left ()
          count by (cluster) (zonekv_info and on (job, instance) zonekv_operator_key_info)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Only some members hold the key of {{ $labels.operator }} as {{ $labels.state }}. `zonekv doctor` names them."

      - alert: ZonekvCertificateDue
        expr: zonekv_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within 14 days. Renew it, and have the member reload it."

      # Links that are open outlive a certificate, so the cluster works until it next needs a new one.
      - alert: ZonekvCertificateExpiring
        expr: zonekv_certificate_expiry_timestamp_seconds - time() < 86400
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within a day, or has. The next failover may fail; renew it now."

      - alert: ZonekvQuarantineForgotten
        expr: zonekv_quarantined_writes > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} writes in quarantine. Replay or export them, and then delete them."

      # An autopilot inside a zone may reach only that zone, so one member's word is enough.
      - alert: ZonekvAutopilotSilent
        expr: |
          max by (cluster, operator) (
            zonekv_autopilot_running * on (job, instance) group_left (cluster) zonekv_info
          ) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No member hears from the autopilot with key {{ $labels.operator }}. Start it, or retire its key."

      - alert: ZonekvAutopilotCannotAct
        expr: zonekv_autopilot_concern == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The autopilot with key {{ $labels.operator }} cannot recover ({{ $labels.reason }}). `zonekv doctor` says why."

      - alert: ZonekvAutopilotUnready
        expr: zonekv_autopilot_running == 1 and ignoring (operator) zonekv_protocol_level < 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No autopilot acts on protocol level 1. `zonekv status` says what the level waits for."

      # Such an outage can be over before any other alert fires.
      - alert: ZonekvRecoveredAutomatically
        expr: |
          zonekv_automatic_emergencies > max_over_time(zonekv_automatic_emergencies[1h] offset 15m)
          and zonekv_is_leader == 1
        labels: { severity: warning }
        annotations:
          summary: "An autopilot gave up a zone, with no write lost. `zonekv audit` says which, and when."

      - alert: ZonekvGated
        expr: zonekv_gated == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} restarted and may not vote until it hears from the other members."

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
