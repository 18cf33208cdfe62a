# One sample a minute. Most cases read ALERTS, so that they also fail if another rule fires.

rule_files:
  - alerts.yml

tests:
  - name: drift keeps its code and severity, and info, zero and a blip stay quiet
    interval: 1m
    input_series:
      - series: swarm_gpu_agent_findings{node="a", code="wrong-gpu", severity="critical"}
        values: 2x3 0
      - series: swarm_gpu_agent_findings{node="a", code="over-exposed", severity="warning"}
        values: 0 1 0 0 0
      - series: swarm_gpu_agent_findings{node="a", code="unreachable", severity="critical"}
        values: 0x4
      - series: swarm_gpu_agent_findings{node="a", code="poor-placement", severity="info"}
        values: 1x4
    alert_rule_test:
      - {alertname: SwarmGpuDrift, eval_time: 4m}
      - alertname: SwarmGpuDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {node: a, code: wrong-gpu, severity: critical}
            exp_annotations:
              summary: "a has GPU drift: 2 wrong-gpu."
              description: Run `swarm-gpu-agent status` there for the tasks and the fix.

  - name: each finding about the node fires its own rule, after its own wait
    interval: 1m
    input_series:
      - &healthy
        series: up{job="swarm-gpu-agent", node="healthy"}
        values: 1x1440
      - series: swarm_gpu_agent_findings{code="gpu-fault"}
        values: 1x60
      - series: swarm_gpu_agent_findings{code="gpu-fault", severity="info"}  # it is cordoned
        values: 1x60
      - series: swarm_gpu_agent_findings{code="breaker-open"}
        values: 1x60
      - series: swarm_gpu_agent_findings{code="evidence-missing"}
        values: 1x60
      - series: swarm_gpu_agent_findings{code="restart-pending"}
        values: 1x60
    promql_expr_test:
      - expr: &by_code count by (alertname, code) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - &fault {labels: '{alertname="SwarmGpuFault", code="gpu-fault"}', value: 1}
          - &breaker {labels: '{alertname="SwarmGpuBreakerOpen", code="breaker-open"}', value: 1}
      - {expr: *by_code, eval_time: 4m, exp_samples: [*fault, *breaker]}
      - expr: *by_code
        eval_time: 1h
        exp_samples:
          - *fault
          - *breaker
          - {labels: '{alertname="SwarmGpuEvidenceMissing", code="evidence-missing"}', value: 1}
          - {labels: '{alertname="SwarmGpuRestartPending", code="restart-pending"}', value: 1}

  - name: neither an idle reservation nor failing books are called drift
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_findings{code="idle-reservation", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="books-failing", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="gpu-awaited", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="eviction-risk", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="part-failing", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="config-invalid", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="gate-failing", severity="warning"}
        values: 1x10
    promql_expr_test:
      - expr: *by_code
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SwarmGpuIdleReservation", code="idle-reservation"}', value: 1}
          - {labels: '{alertname="SwarmGpuBooksFailing", code="books-failing"}', value: 1}
          - {labels: '{alertname="SwarmGpuPartFailing", code="part-failing"}', value: 1}
          - {labels: '{alertname="SwarmGpuAwaited", code="gpu-awaited"}', value: 1}
          - {labels: '{alertname="SwarmGpuEvictionRisk", code="eviction-risk"}', value: 1}
          - {labels: '{alertname="SwarmGpuConfigInvalid", code="config-invalid"}', value: 1}
          - {labels: '{alertname="SwarmGpuUnprotected", code="gate-failing"}', value: 1}

  - name: a degraded GPU and a crash loop are not called drift
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_findings{code="gpu-degraded", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="gpu-degraded", severity="info"}  # it is cordoned
        values: 1x10
      - series: swarm_gpu_agent_findings{code="crash-looping", severity="warning"}
        values: 1x10
    promql_expr_test:
      - expr: *by_code
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SwarmGpuDegraded", code="gpu-degraded"}', value: 1}
          - {labels: '{alertname="SwarmGpuCrashLooping", code="crash-looping"}', value: 1}

  - name: failing starts are not called drift, and a driver mismatch is critical at once
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_findings{code="start-failing", severity="warning"}
        values: 1x10
      - series: swarm_gpu_agent_findings{code="evidence-missing", severity="critical"}
        values: 1x10
    promql_expr_test:
      - expr: &by_severity count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - &mismatch {labels: '{alertname="SwarmGpuDriverMismatch", severity="critical"}', value: 1}
      - expr: *by_severity
        eval_time: 10m
        exp_samples:
          - *mismatch
          - {labels: '{alertname="SwarmGpuStartFailing", severity="warning"}', value: 1}

  - name: a pause excuses a stopped dockerd and its hidden flags, nothing else, and not for longer
    interval: 1m
    input_series:
      - *healthy
      - {series: 'swarm_gpu_agent_findings{node="resumed", code="evidence-missing", severity="warning"}', values: 2x30}
      - {series: 'swarm_gpu_agent_findings{node="resumed", code="evidence-missing", severity="critical"}', values: 0x30}
      - {series: 'swarm_gpu_agent_paused{node="resumed"}', values: 1x19 0x10}
      - {series: 'swarm_gpu_agent_source_up{node="resumed", source="docker"}', values: 0x30}
      - {series: 'swarm_gpu_agent_source_up{node="resumed", source="dockerd-config"}', values: 0x30}
      - {series: 'swarm_gpu_agent_source_up{node="resumed", source="kernel-log"}', values: 0x30}
      - {series: 'swarm_gpu_agent_findings{node="bad-state", code="evidence-missing", severity="warning"}', values: 2x30}
      - {series: 'swarm_gpu_agent_paused{node="bad-state"}', values: 1x30}
      - {series: 'swarm_gpu_agent_source_up{node="bad-state", source="docker"}', values: 0x30}
      - {series: 'swarm_gpu_agent_source_up{node="bad-state", source="dockerd-config"}', values: 1x30}
      - {series: 'swarm_gpu_agent_source_up{node="bad-state", source="state"}', values: 0x30}
      - {series: 'swarm_gpu_agent_findings{node="bad-config", code="evidence-missing", severity="warning"}', values: 1x30}
      - {series: 'swarm_gpu_agent_paused{node="bad-config"}', values: 1x30}
      - {series: 'swarm_gpu_agent_source_up{node="bad-config", source="docker"}', values: 1x30}
      - {series: 'swarm_gpu_agent_source_up{node="bad-config", source="dockerd-config"}', values: 0x30}
    promql_expr_test:
      - expr: &nodes count by (node) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - &state {labels: '{node="bad-state"}', value: 1}
          - &config {labels: '{node="bad-config"}', value: 1}
      - expr: *nodes
        eval_time: 25m
        exp_samples: [*state, *config, {labels: '{node="resumed"}', value: 1}]

  - name: an agent that stops answering is down, but a node that never had one is not
    interval: 1m
    input_series:
      - *healthy
      - series: up{job="swarm-gpu-agent", node="dead"}
        values: 1 0x1440
      - series: up{job="swarm-gpu-agent", node="restarted"}
        values: 1 1 1 0 0 1x1440
      - series: up{job="swarm-gpu-agent", node="no-gpus"}
        values: 0x1440
      - series: up{job="another", node="dead"}
        values: 1 0x1440
    promql_expr_test:
      - expr: &by_node count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 3m
      - expr: *by_node
        eval_time: 4m
        exp_samples: &down
          - {labels: '{alertname="SwarmGpuAgentDown", node="dead"}', value: 1}
      - {expr: *by_node, eval_time: 1d, exp_samples: *down}

  - name: reaching no agent at all is not mistaken for a swarm without GPUs
    interval: 1m
    input_series:
      - series: up{job="swarm-gpu-agent", node="a"}
        values: 0x10
    promql_expr_test:
      - expr: *by_node
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SwarmGpuNoAgents"}', value: 1}

  - name: an old sweep fires, but not during a pause nor just after one
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_last_good_sweep_timestamp_seconds{node="healthy"}
        values: 0+60x20
      - series: swarm_gpu_agent_last_good_sweep_timestamp_seconds{node="stuck"}
        values: 0 60x19
      - series: swarm_gpu_agent_paused{node="stuck"}
        values: 0x20
      # With no first sweep, there is no `paused` series either.
      - series: swarm_gpu_agent_last_good_sweep_timestamp_seconds{node="never-swept"}
        values: 0x20
      - series: swarm_gpu_agent_last_good_sweep_timestamp_seconds{node="paused"}
        values: 0x20
      - series: swarm_gpu_agent_paused{node="paused"}
        values: 1x20
      - series: swarm_gpu_agent_last_good_sweep_timestamp_seconds{node="resumed"}
        values: 0x20
      - series: swarm_gpu_agent_paused{node="resumed"}
        values: 1x19 0
    promql_expr_test:
      - {expr: *by_node, eval_time: 10m}
      - expr: *by_node
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SwarmGpuSweepStale", node="stuck"}', value: 1}
          - {labels: '{alertname="SwarmGpuSweepStale", node="never-swept"}', value: 1}

  - name: a pause fires only when it is very long
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_paused{node="forgotten"}
        values: 1x360
      - series: swarm_gpu_agent_paused{node="healthy"}
        values: 0x360
    promql_expr_test:
      - {expr: *by_node, eval_time: 5h59m}
      - expr: *by_node
        eval_time: 6h
        exp_samples:
          - {labels: '{alertname="SwarmGpuPausedLong", node="forgotten"}', value: 1}

  - name: failures fire when they go on, and a drop fires at once
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_delivery_failures_total{receiver="dead"}
        values: 0+5x40
      - series: swarm_gpu_agent_delivery_failures_total{receiver="flaky"}
        values: 0 2 4x38
      - series: swarm_gpu_agent_delivery_drops_total{receiver="refusing"}
        values: 0 1x39
    promql_expr_test:
      - expr: &by_receiver count by (alertname, receiver) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - &dropped {labels: '{alertname="SwarmGpuDeliveryDropped", receiver="refusing"}', value: 1}
      - {expr: *by_receiver, eval_time: 5m, exp_samples: [*dropped]}
      - expr: *by_receiver
        eval_time: 11m
        exp_samples:
          - *dropped
          - &failing {labels: '{alertname="SwarmGpuDeliveryFailing", receiver="dead"}', value: 1}
      - {expr: *by_receiver, eval_time: 40m, exp_samples: [*failing]}

  - name: a fault in the set-up fires once it has lasted
    interval: 1m
    input_series:
      - *healthy
      - series: swarm_gpu_agent_setup_faults{node="rewritten", code="runtime-missing"}
        values: 1x20
    promql_expr_test:
      - {expr: *by_node, eval_time: 14m}
      - expr: *by_node
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SwarmGpuSetupFault", node="rewritten"}', value: 1}
