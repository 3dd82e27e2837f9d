# Joiner's alerts, for a Prometheus that scrapes every replica of one cluster. rules.test.yaml tests them.
# Series move between replicas with their pools, so each expression drops the scrape's own labels.
groups:
  - name: joiner-capacity
    rules:
      - alert: JoinerPodsPending
        expr: max(joiner_pods_longest_pending_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited {{ $value | humanizeDuration }} for a node.
          runbook_url: docs/runbooks.md#joinerpodspending

      # A sold-out offering is routine while other launches of the pool succeed.
      - alert: JoinerLaunchesFailing
        expr: |
          sum by (nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason=~"insufficient_capacity|launch_timeout|nodeclass_not_ready"}[20m])) >= 3
          unless sum by (nodepool) (increase(karpenter_nodes_created[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Launches fail in NodePool {{ $labels.nodepool }}, and no node has joined it.
          runbook_url: docs/runbooks.md#joinerlaunchesfailing

      # A claim that never registers is replaced after 15 minutes. The window keeps the alert on until the next is late.
      - alert: JoinerNodesNotRegistering
        expr: |
          max by (nodepool) (label_replace(
            max_over_time(operator_nodeclaim_status_condition_current_status_seconds{type=~"Registered|Initialized", status!="True"}[15m]),
            "nodepool", "$1", "karpenter_sh_nodepool", "(.*)"
          )) > 600
        labels: {severity: warning}
        annotations:
          summary: A node of NodePool {{ $labels.nodepool }} has taken over 10 minutes to join and become ready.
          runbook_url: docs/runbooks.md#joinernodesnotregistering

      # One miss usually teaches its own cure, and is not exported here.
      - alert: JoinerNodePoolBackingOff
        expr: max by (nodepool, cause) (joiner_nodepool_setbacks) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "NodePool {{ $labels.nodepool }} is backing off after {{ $value }} failed tries in a row: {{ $labels.cause }}."
          runbook_url: docs/runbooks.md#joinernodepoolbackingoff

      - alert: JoinerNodePoolNearLimit
        expr: |
          max by (nodepool, resource_type) (karpenter_nodepools_usage)
          / (max by (nodepool, resource_type) (karpenter_nodepools_limit) > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: NodePool {{ $labels.nodepool }} is at {{ $value | humanizePercentage }} of its {{ $labels.resource_type }} limit.
          runbook_url: docs/runbooks.md#joinernodepoolnearlimit

      - alert: JoinerNodeClassNotReady
        expr: |
          count by (name) (operator_ec2nodeclass_status_condition_count{type="Ready"})
          unless count by (name) (operator_ec2nodeclass_status_condition_count{type="Ready", status="True"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: EC2NodeClass {{ $labels.name }} is not ready, so its pools launch nothing.
          runbook_url: docs/runbooks.md#joinernodeclassnotready

      - alert: JoinerCloudCallsFailing
        expr: sum by (method) (increase(karpenter_cloudprovider_errors_total{error!="InsufficientCapacityError"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Joiner's {{ $labels.method }} calls to AWS keep failing.
          runbook_url: docs/runbooks.md#joinercloudcallsfailing

  - name: joiner-disruption
    rules:
      # A well-packed pool has nothing to consolidate, so time since the last move says nothing by itself.
      - alert: JoinerConsolidationStalled
        expr: |
          max by (nodepool) (
            sum by (nodepool, resource_type) (karpenter_nodes_total_pod_requests{managed="true", resource_type=~"cpu|memory|pods|.*gpu"})
            / sum by (nodepool, resource_type) (karpenter_nodes_allocatable{managed="true"})
          ) < 0.5
          and count by (nodepool) (label_replace(
            operator_nodeclaim_status_condition_count{type="Consolidatable", status="True"},
            "nodepool", "$1", "karpenter_sh_nodepool", "(.*)"
          )) >= 3
          unless sum by (nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason=~"empty|underutilized"}[1h])) > 0
        for: 3h
        labels: {severity: info}
        annotations:
          summary: NodePool {{ $labels.nodepool }} is {{ $value | humanizePercentage }} full, and no node has left it for hours.
          runbook_url: docs/runbooks.md#joinerconsolidationstalled

      # Empty nodes do not count: a batch pool sheds them all day and evicts nobody.
      - alert: JoinerConsolidationChurning
        expr: |
          sum by (nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason="underutilized"}[1h]))
          > clamp_min(max by (nodepool) (max_over_time(karpenter_nodepools_usage{resource_type="nodes"}[1h])), 10)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: In an hour, consolidation took more nodes from NodePool {{ $labels.nodepool }} than the pool holds.
          runbook_url: docs/runbooks.md#joinerconsolidationchurning

      - alert: JoinerDrainStuck
        expr: |
          max by (nodepool, name) (label_replace(
            operator_nodeclaim_termination_current_time_seconds, "nodepool", "$1", "karpenter_sh_nodepool", "(.*)"
          )) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: NodeClaim {{ $labels.name }} was deleted {{ $value | humanizeDuration }} ago, and is still there.
          runbook_url: docs/runbooks.md#joinerdrainstuck

      # A spot warning gives two minutes in all.
      - alert: JoinerInterruptionQueueLagging
        expr: histogram_quantile(0.9, sum by (le) (rate(karpenter_interruption_message_queue_duration_seconds_bucket[10m]))) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Interruption notices wait over 30 seconds before Joiner acts on them.
          runbook_url: docs/runbooks.md#joinerinterruptionqueuelagging

  - name: joiner-rolls
    rules:
      - alert: JoinerRollHalted
        expr: max by (nodepool) (joiner_roll_halted) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The roll of NodePool {{ $labels.nodepool }} has halted, because pods fail on new nodes.
          runbook_url: docs/runbooks.md#joinerrollhalted

      # A roll whose budget has just opened has been idle since it closed, and gets as long again as a node may take.
      - alert: JoinerRollStuck
        expr: max by (nodepool) (joiner_roll_idle_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The roll of NodePool {{ $labels.nodepool }} has finished no node for over an hour.
          runbook_url: docs/runbooks.md#joinerrollstuck

      - alert: JoinerPausedForLong
        expr: count(joiner_nodepool_paused == 1) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: Disruption has been paused for a day in {{ $value }} of the NodePools.
          runbook_url: docs/runbooks.md#joinerpausedforlong

  - name: joiner-replicas
    rules:
      # Only the replica that holds the leader's Lease exports this series, and no replica acts without such a one.
      - alert: JoinerDown
        expr: absent(joiner_replicas)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Joiner replica is working, or the leading one is not scraped.
          runbook_url: docs/runbooks.md#joinerdown

      - alert: JoinerNodePoolUnowned
        expr: max(joiner_nodepools_unowned) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica owns {{ $value }} of the NodePools.
          runbook_url: docs/runbooks.md#joinernodepoolunowned

      - alert: JoinerReplicaOutOfSync
        expr: min by (instance, pod) (joiner_replica_synced) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ or $labels.pod $labels.instance }} cannot follow the cluster.
          runbook_url: docs/runbooks.md#joinerreplicaoutofsync

      - alert: JoinerReplicaFlapping
        expr: sum by (instance, pod) (increase(joiner_membership_lapses_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Replica {{ or $labels.pod $labels.instance }} keeps losing its Lease, and its pools with it.
          runbook_url: docs/runbooks.md#joinerreplicaflapping
