# Alert rules for a job named glovebox that scrapes every worker. docs/console.md has the set-up.
groups:
  - name: glovebox
    rules:
      - alert: GloveboxWorkerDown
        expr: up{job="glovebox"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check the worker, and the token."

      - alert: GloveboxExecutorDown
        expr: glovebox_executor_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No executor answers, so no command can run. Run glovebox doctor on its host.

      - alert: GloveboxExecutorAlert
        expr: increase(glovebox_alerts_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: An executor suspects that a boundary was crossed. Read the alert in its log.

      - alert: GloveboxSandboxNotDestroyed
        expr: increase(glovebox_destroy_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: An executor could not destroy a sandbox. Its log says why.

      - alert: GloveboxServerErrors
        expr: sum(rate(glovebox_request_failures_total{code=~"internal|store_unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Requests keep failing on the server's side. Check the database and the log.

      - alert: GloveboxExecutorUnreachable
        expr: max(glovebox_executors{state="unreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One of the cluster's executors does not answer. glovebox ps shows which.

      - alert: GloveboxOrphansReaped
        expr: increase(glovebox_orphans_reaped_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Sandboxes were destroyed because their worker died or hung. Read its log.

      - alert: GloveboxNearlyFull
        expr: max(glovebox_sandboxes) / max(glovebox_sandboxes_max) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nine tenths of the sandboxes are taken. Look for idle runs with glovebox top.

      - alert: GloveboxSlowStarts
        expr: histogram_quantile(0.95, sum by (le) (rate(glovebox_provision_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs wait over 2.5 seconds for a sandbox. Raise sandbox.pool, or add a host.

      - alert: GloveboxTenantsRefused
        expr: sum by (limit) (rate(glovebox_tenant_refusals_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests keep running into the limit {{ $labels.limit }}. The log names the tenant."

      - alert: GloveboxPrivateAddressRefused
        expr: sum(increase(glovebox_egress_refusals_total{reason="private_address"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A listed name led to a private address. See glovebox egress log --refused.

      - alert: GloveboxApprovalsWaiting
        expr: max by (tenant) (glovebox_approvals_pending) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has been waiting for an approval. Decide it in the console."
