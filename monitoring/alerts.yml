# Prometheus alert rules. `promtool test rules alerts.test.yml` tests them.

groups:
  # These take their `code` and `severity` labels from the finding.
  - name: swarm-gpu-findings
    rules:
      - alert: SwarmGpuDrift
        # By exclusion, so that a code from a later agent alerts too.
        expr: |
          swarm_gpu_agent_findings{
            code!~"gpu-fault|breaker-open|evidence-missing|restart-pending|start-failing",
            code!~"idle-reservation|books-failing|gpu-awaited|eviction-risk|config-invalid",
            code!~"part-failing|gate-failing|cluster-cut-off|counts-unsafe",
            code!~"gpu-degraded|crash-looping",
            severity!="info"
          } > 0
        for: 1m
        annotations:
          summary: "{{ $labels.node }} has GPU drift: {{ $value }} {{ $labels.code }}."
          description: Run `swarm-gpu-agent status` there for the tasks and the fix.

      - alert: SwarmGpuFault
        expr: swarm_gpu_agent_findings{code="gpu-fault", severity!="info"} > 0
        annotations:
          summary: A GPU on {{ $labels.node }} has failed, and must not be used.
          description: Run `swarm-gpu-agent status` there for the GPU, the cause and the cure.

      - alert: SwarmGpuDegraded
        # The agent has already waited.
        expr: swarm_gpu_agent_findings{code="gpu-degraded", severity!="info"} > 0
        annotations:
          summary: A GPU on {{ $labels.node }} works badly, and slows its jobs.
          description: Run `swarm-gpu-agent status` there for the GPU, the cause and the cure.

      - alert: SwarmGpuCrashLooping
        expr: swarm_gpu_agent_findings{code="crash-looping"} > 0
        annotations:
          summary: GPU tasks on {{ $labels.node }} start and fail again and again.
          description: Run `swarm-gpu-agent status` there for the service and its exit code.

      - alert: SwarmGpuBreakerOpen
        expr: swarm_gpu_agent_findings{code="breaker-open"} > 0
        annotations:
          summary: The agent on {{ $labels.node }} has stopped replacing tasks.
          description: Fix the cause of the drift, then run `swarm-gpu-agent reset breaker`.

      - alert: SwarmGpuStartFailing
        expr: swarm_gpu_agent_findings{code="start-failing"} > 0
        for: 1m
        annotations:
          summary: Containers that ask for a GPU fail to start on {{ $labels.node }}.
          description: Run `swarm-gpu-agent status` there for the error and the fix.

      - alert: SwarmGpuAwaited
        expr: swarm_gpu_agent_findings{code="gpu-awaited"} > 0  # the agent has already waited
        annotations:
          summary: Tasks wait at the gate of {{ $labels.node }} for a GPU that Swarm counts.
          description: Run `swarm-gpu-agent status` there to see what they wait for.

      - alert: SwarmGpuEvictionRisk
        expr: swarm_gpu_agent_findings{code="eviction-risk"} > 0
        annotations:
          summary: Finished jobs would get tasks evicted at the next node update or election.
          description: Run `swarm-gpu-agent cluster status` for the services to remove.

      - alert: SwarmGpuConfigInvalid
        expr: swarm_gpu_agent_findings{code="config-invalid"} > 0
        for: 5m  # outlasts an edit
        annotations:
          summary: The agent on {{ $labels.node }} goes by its last good config.
          description: Run `swarm-gpu-agent config check` there.

      - alert: SwarmGpuPartFailing
        expr: swarm_gpu_agent_findings{code="part-failing"} > 0
        annotations:
          summary: A part of the agent on {{ $labels.node }} has failed or is stuck.
          description: Run `swarm-gpu-agent status` there, and look for part_failed in its log.

      - alert: SwarmGpuUnprotected
        expr: swarm_gpu_agent_findings{code=~"gate-failing|cluster-cut-off|counts-unsafe"} > 0
        for: 1m
        annotations:
          summary: "Jobs are at risk, says {{ $labels.node }}: {{ $labels.code }}."
          description: Run `swarm-gpu-agent status` there for the cause and the fix.

      - alert: SwarmGpuIdleReservation
        expr: swarm_gpu_agent_findings{code="idle-reservation"} > 0  # the agent has already waited
        annotations:
          summary: GPUs on {{ $labels.node }} are held and do no work.
          description: Run `swarm-gpu-agent status` there for the containers and their owners.

      - alert: SwarmGpuBooksFailing
        expr: swarm_gpu_agent_findings{code="books-failing"} > 0
        for: 5m
        annotations:
          summary: The agent on {{ $labels.node }} cannot record GPU-hours.
          description: Run `swarm-gpu-agent status` there for the cause and the fix.

      - alert: SwarmGpuDriverMismatch
        expr: swarm_gpu_agent_findings{code="evidence-missing", severity="critical"} > 0
        annotations:
          summary: No GPU container can start on {{ $labels.node }}.
          description: Its driver was upgraded under the loaded module. Drain the node and reboot.

      - alert: SwarmGpuEvidenceMissing
        # There is one finding for each source. In a pause, those of a stopped dockerd are excused.
        expr: |
          swarm_gpu_agent_findings{code="evidence-missing", severity!="critical"} > 0
          unless (
            swarm_gpu_agent_findings{code="evidence-missing"}
              <= ignoring (code, severity) group_left ()
                sum without (source) (1 - swarm_gpu_agent_source_up{source=~"docker|dockerd-config"})
            and ignoring (code, severity, source) swarm_gpu_agent_source_up{source="docker"} == 0
            and ignoring (code, severity) swarm_gpu_agent_paused == 1
          )
        for: 5m  # outlasts a restart of dockerd
        annotations:
          summary: The agent on {{ $labels.node }} cannot check everything.
          description: Run `swarm-gpu-agent status` there to see which source is missing.

      - alert: SwarmGpuRestartPending
        expr: swarm_gpu_agent_findings{code="restart-pending"} > 0
        for: 1h
        annotations:
          summary: dockerd on {{ $labels.node }} advertises other GPUs than its config lists.
          description: Drain the node, then run `swarm-gpu-agent sync --restart-docker`.

  - name: swarm-gpu-setup
    rules:
      - alert: SwarmGpuSetupFault
        expr: swarm_gpu_agent_setup_faults > 0
        for: 15m  # outlasts a rollout
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} is set up wrongly: {{ $labels.code }}."
          description: Run `swarm-gpu-agent doctor` there for the steps.

  # What an agent cannot say about itself.
  - name: swarm-gpu-agent
    rules:
      - alert: SwarmGpuAgentDown
        # A node that has not answered all week is taken for one without GPUs.
        expr: |
          up{job="swarm-gpu-agent"} == 0
          and max_over_time(up{job="swarm-gpu-agent"}[7d]) == 1
        for: 3m  # before the agent's own alerts expire, which takes 5m
        labels:
          severity: critical
        annotations:
          summary: The agent on {{ $labels.node }} does not answer.
          description: Check the node, then `systemctl status swarm-gpu-agent` there.

      - alert: SwarmGpuNoAgents
        expr: absent(up{job="swarm-gpu-agent"} == 1)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus reaches no agent at all.
          description: Check its access to a manager's Docker socket, and metrics.listen.

      - alert: SwarmGpuSweepStale
        expr: |
          time() - swarm_gpu_agent_last_good_sweep_timestamp_seconds > 300
          unless swarm_gpu_agent_paused == 1
        for: 5m  # the age is high for a moment after each start and each pause
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.node }} answers but completes no sweep.
          description: Run `swarm-gpu-agent status` there, and read the agent's log.

      - alert: SwarmGpuPausedLong
        expr: swarm_gpu_agent_paused == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.node }} has been paused for over 6 hours.
          description: If the maintenance is over, run `swarm-gpu-agent resume` there.

      - alert: SwarmGpuDeliveryFailing
        expr: increase(swarm_gpu_agent_delivery_failures_total[5m]) > 0
        for: 10m  # longer than the window, so that one burst of retries does not count
        labels:
          severity: warning
        annotations:
          summary: Deliveries from {{ $labels.node }} to {{ $labels.receiver }} keep failing.
          description: Look for delivery_failed in the agent's log.

      - alert: SwarmGpuDeliveryDropped
        expr: increase(swarm_gpu_agent_delivery_drops_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.receiver }} missed a message from {{ $labels.node }}."
          description: Run `swarm-gpu-agent status` there to see what is open.
