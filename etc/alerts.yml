# Prometheus alert rules for slurm-gpucheck. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: gpucheck-sweeper
    rules:
      - alert: GpucheckSweeperStalled
        expr: time() - gpucheck_sweeper_last_pass_timestamp_seconds > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sweeper has finished no pass for {{ $value | humanizeDuration }}.
          description: No drained node returns meanwhile. See `systemctl status gpucheck-sweeper` and `scontrol ping`.

      - alert: GpucheckSweeperAbsent
        expr: absent(gpucheck_sweeper_last_pass_timestamp_seconds)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no metrics from the sweeper.
          description: It is stopped, or `[metrics]` does not match what Prometheus scrapes.

      - alert: GpucheckStorm
        expr: gpucheck_storm > 0
        labels: {severity: critical}
        annotations:
          summary: Many nodes fail {{ $labels.cause }} at once, and hooks have stopped draining for it.
          description: Look for a shared cause, such as a switch, the subnet manager or a changed profile.

      - alert: GpucheckManyNodesOut
        # At least three, so that one node of eight is no emergency.
        expr: >
          (sum without (cause, state) (gpucheck_drained_nodes{state!="other"}) >= 3) / gpucheck_nodes > 0.05
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: gpucheck keeps {{ $value | humanizePercentage }} of the nodes out of service.
          description: "`gpucheck status` groups them by cause."

      - alert: GpucheckNodesNeedAPerson
        expr: gpucheck_nodes_needing_repair > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that wait for a person because of {{ $labels.cause }}: {{ $value }}."
          description: "`gpucheck status` names them, and `gpucheck why NODE` says what to do."

      - alert: GpucheckFaultsWithheld
        # Observe mode withholds by design.
        expr: gpucheck_withheld_nodes{why!="observe"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodes that fail {{ $labels.cause }} but still take jobs: {{ $value }} ({{ $labels.why }})."
          description: "`gpucheck status` lists them."

      - alert: GpucheckPausedForLong
        expr: gpucheck_paused > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Automatic action has been paused for 12 hours.
          description: "`gpucheck status` shows who paused it, and why."

      - alert: GpucheckSweepsWithoutVerdict
        expr: increase(gpucheck_sweeps_total{status="unknown"}[2h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Deep tests keep ending without a verdict, so their nodes stay drained.
          description: A tool or an extra is probably missing. See `gpucheck why NODE` and `gpucheck doctor`.

      - alert: GpucheckNotificationsLost
        expr: increase(gpucheck_notifications_total{result="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The sweeper could not deliver a notification.
          description: Its log has the message and the error.

  - name: gpucheck-hooks
    rules:
      - alert: GpucheckHookBlind
        expr: gpucheck_hook_status{status="unknown"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Checks on {{ $labels.node }} give no verdict, so its jobs are not fully gated.
          description: Run `gpucheck check` and `gpucheck doctor` there.

      - alert: GpucheckHookSlow
        expr: max without (phase) (gpucheck_hook_duration_seconds) > 5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Hooks on {{ $labels.node }} take {{ $value | humanizeDuration }}.
          description: Persistence mode is probably off, or the driver is slow to answer.
