# Every `nodelife web` reports the same figures, so each rule takes the maximum and never the sum.
groups:
  - name: nodelife
    rules:
      - alert: NodelifeDrainStuck
        expr: max by (cluster_id, group, node, kind) (nodelife_blocked_seconds{stuck="true"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} of {{ $labels.node }} is stuck, and waiting alone will not end it.
          description: "`nodelife status {{ $labels.node }}` says what would unblock it."

      - alert: NodelifeRolloutHalted
        expr: max by (cluster_id, group) (nodelife_group_halted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.group }} has halted.
          description: "`nodelife status` names the node and the cause. Once it is mended, `nodelife retry` goes on."

      - alert: NodelifeNodeSkipped
        expr: max by (cluster_id, group, node) (nodelife_node_skipped)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is due to be updated, repaired or terminated, and is being skipped."
          description: "`nodelife status` says why, and `nodelife plan --group {{ $labels.group }}` gives the remedy."

      - alert: NodelifeNodeFailed
        expr: max by (cluster_id, group, node) (nodelife_node_failed) unless on (cluster_id, node) nodelife_node_preserved
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has failed, and has neither recovered nor been replaced."
          description: "`nodelife status {{ $labels.node }}` gives the cause, and what its repair waits for."

      - alert: NodelifeFailedNodePreserved
        expr: max by (cluster_id, group, node) (nodelife_node_failed) and on (cluster_id, node) nodelife_node_preserved
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has failed, and is kept for diagnosis."
          description: "Once you have looked at it, `nodelife preserve {{ $labels.node }} --stop` lets it be repaired."

      - alert: NodelifeWatcherSilent
        expr: max by (cluster_id) (nodelife_watch_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No watcher is current on the cluster, so changes go unrecorded and requests unanswered.
          description: Run `nodelife doctor`, and read the log of `nodelife watch`.

      - alert: NodelifeWorkersSilent
        expr: max by (cluster_id) (nodelife_queue_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Due work has waited more than a minute for a worker.
          description: Run `nodelife doctor`, and check Redis and the log of `nodelife worker`.

      - alert: NodelifeMetricsAbsent
        expr: absent(nodelife_watch_lag_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: nodelife reports nothing, so its other alerts cannot fire.
          description: Check `nodelife web`, its database, the token in the scrape job, and that a watcher has run.

      - alert: NodelifePassesFailing
        expr: max by (cluster_id) (nodelife_retrying_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Passes keep failing.
          description: The web page and `nodelife doctor` show the last error of each object.

      - alert: NodelifeAnnouncementsUndelivered
        expr: max by (cluster_id, channel) (nodelife_undelivered_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: Nothing has reached {{ $labels.channel }} for 15 minutes.
          description: See the log of `nodelife watch`. Delivery is retried for a day.
