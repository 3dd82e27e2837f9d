# promtool test rules config/prometheus/rules.test.yaml
# A check with no exp_alerts says that the alert is quiet, and so does each series that
# exp_alerts leaves out.
rule_files: [rules.yaml]
tests:
  - name: a pod waits too long, and the alert outlives a change of leader
    interval: 1m
    input_series:
      - {series: 'joiner_pods_longest_pending_seconds{instance="a"}', values: 0+60x11 stale}
      - {series: 'joiner_pods_longest_pending_seconds{instance="b"}', values: _x12 720+60x3 0x5}
    alert_rule_test:
      - {alertname: JoinerPodsPending, eval_time: 10m}
      - alertname: JoinerPodsPending
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A pod has waited 12m 0s for a node.
              runbook_url: docs/runbooks.md#joinerpodspending
      - {alertname: JoinerPodsPending, eval_time: 17m}

  - name: launches fail with nothing to show, unlike in a pool that falls back or fails once
    interval: 1m
    input_series:
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="stuck", reason="launch_timeout"}', values: 0+1x30}
      - {series: 'karpenter_nodes_created{nodepool="stuck"}', values: 4x30}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="spot", reason="insufficient_capacity"}', values: 0+1x30}
      - {series: 'karpenter_nodes_created{nodepool="spot"}', values: 0+1x30}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="once", reason="insufficient_capacity"}', values: 0 1x30}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="shrinking", reason="empty"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: JoinerLaunchesFailing, eval_time: 5m}
      - alertname: JoinerLaunchesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: stuck}
            exp_annotations:
              summary: Launches fail in NodePool stuck, and no node has joined it.
              runbook_url: docs/runbooks.md#joinerlaunchesfailing

  - name: a pool keeps backing off, unlike one whose next try works
    interval: 1m
    input_series:
      - {series: 'joiner_nodepool_setbacks{nodepool="web", cause="unfit"}', values: 2 4 5 5 6x10}
      - {series: 'joiner_nodepool_setbacks{nodepool="cured", cause="unfit"}', values: 2 2 stale}
    alert_rule_test:
      - {alertname: JoinerNodePoolBackingOff, eval_time: 4m}
      - alertname: JoinerNodePoolBackingOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: web, cause: unfit}
            exp_annotations:
              summary: "NodePool web is backing off after 6 failed tries in a row: unfit."
              runbook_url: docs/runbooks.md#joinernodepoolbackingoff

  - name: a node never joins, and the alert lasts a while after its claim is deleted
    interval: 1m
    input_series:
      - series: operator_nodeclaim_status_condition_current_status_seconds{karpenter_sh_nodepool="lost", type="Registered", status="Unknown"}
        values: 0+60x15 stale
      - series: operator_nodeclaim_status_condition_current_status_seconds{karpenter_sh_nodepool="quick", type="Registered", status="Unknown"}
        values: 0 60 stale
      - series: operator_nodeclaim_status_condition_current_status_seconds{karpenter_sh_nodepool="quick", type="Registered", status="True"}
        values: _x2 0+60x40
    alert_rule_test:
      - {alertname: JoinerNodesNotRegistering, eval_time: 9m}
      - alertname: JoinerNodesNotRegistering
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: lost}
            exp_annotations:
              summary: A node of NodePool lost has taken over 10 minutes to join and become ready.
              runbook_url: docs/runbooks.md#joinernodesnotregistering
      - {alertname: JoinerNodesNotRegistering, eval_time: 35m}

  - name: a pool is near its limit, unlike one with room or one that is switched off by a limit of zero
    interval: 1m
    input_series:
      - {series: 'karpenter_nodepools_usage{nodepool="full", resource_type="cpu"}', values: 95x20}
      - {series: 'karpenter_nodepools_limit{nodepool="full", resource_type="cpu"}', values: 100x20}
      - {series: 'karpenter_nodepools_usage{nodepool="full", resource_type="memory"}', values: 900x20}
      - {series: 'karpenter_nodepools_usage{nodepool="roomy", resource_type="cpu"}', values: 90x20}
      - {series: 'karpenter_nodepools_limit{nodepool="roomy", resource_type="cpu"}', values: 100x20}
      - {series: 'karpenter_nodepools_usage{nodepool="off", resource_type="cpu"}', values: 8x20}
      - {series: 'karpenter_nodepools_limit{nodepool="off", resource_type="cpu"}', values: 0x20}
    alert_rule_test:
      - {alertname: JoinerNodePoolNearLimit, eval_time: 14m}
      - alertname: JoinerNodePoolNearLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: full, resource_type: cpu}
            exp_annotations:
              summary: NodePool full is at 95% of its cpu limit.
              runbook_url: docs/runbooks.md#joinernodepoolnearlimit

  - name: a class stays unready, whatever its reason
    interval: 1m
    input_series:
      - {series: 'operator_ec2nodeclass_status_condition_count{name="bad", type="Ready", status="Unknown"}', values: 1x4 stale}
      - {series: 'operator_ec2nodeclass_status_condition_count{name="bad", type="Ready", status="False"}', values: _x5 1x10}
      - {series: 'operator_ec2nodeclass_status_condition_count{name="good", type="Ready", status="True"}', values: 1x15}
    alert_rule_test:
      - {alertname: JoinerNodeClassNotReady, eval_time: 9m}
      - alertname: JoinerNodeClassNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, name: bad}
            exp_annotations:
              summary: EC2NodeClass bad is not ready, so its pools launch nothing.
              runbook_url: docs/runbooks.md#joinernodeclassnotready

  - name: calls keep failing, unlike a blip or a shortage
    interval: 1m
    input_series:
      - {series: 'karpenter_cloudprovider_errors_total{method="Delete"}', values: 0+1x20}
      - {series: 'karpenter_cloudprovider_errors_total{method="List"}', values: 0 5x20}
      - {series: 'karpenter_cloudprovider_errors_total{method="Create", error="InsufficientCapacityError"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: JoinerCloudCallsFailing, eval_time: 10m}
      - alertname: JoinerCloudCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, method: Delete}
            exp_annotations:
              summary: Joiner's Delete calls to AWS keep failing.
              runbook_url: docs/runbooks.md#joinercloudcallsfailing

  - name: a half-empty pool does not shrink, unlike one that is full of memory, shrinking, or never consolidated
    interval: 1m
    input_series:
      - {series: 'karpenter_nodes_allocatable{nodepool="idle", managed="true", resource_type="cpu"}', values: 100x200}
      - {series: 'karpenter_nodes_total_pod_requests{nodepool="idle", managed="true", resource_type="cpu"}', values: 20x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="idle", name="a", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="idle", name="b", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="idle", name="c", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'karpenter_nodes_allocatable{nodepool="cache", managed="true", resource_type="cpu"}', values: 100x200}
      - {series: 'karpenter_nodes_total_pod_requests{nodepool="cache", managed="true", resource_type="cpu"}', values: 20x200}
      - {series: 'karpenter_nodes_allocatable{nodepool="cache", managed="true", resource_type="memory"}', values: 100x200}
      - {series: 'karpenter_nodes_total_pod_requests{nodepool="cache", managed="true", resource_type="memory"}', values: 90x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="cache", name="d", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="cache", name="e", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="cache", name="f", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'karpenter_nodes_allocatable{nodepool="shrinking", managed="true", resource_type="cpu"}', values: 100x200}
      - {series: 'karpenter_nodes_total_pod_requests{nodepool="shrinking", managed="true", resource_type="cpu"}', values: 20x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="shrinking", name="g", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="shrinking", name="h", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'operator_nodeclaim_status_condition_count{karpenter_sh_nodepool="shrinking", name="i", type="Consolidatable", status="True"}', values: 1x200}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="shrinking", reason="empty"}', values: 0x100 1x100}
      - {series: 'karpenter_nodes_allocatable{nodepool="static", managed="true", resource_type="cpu"}', values: 100x200}
      - {series: 'karpenter_nodes_total_pod_requests{nodepool="static", managed="true", resource_type="cpu"}', values: 20x200}
    alert_rule_test:
      - {alertname: JoinerConsolidationStalled, eval_time: 170m}
      - alertname: JoinerConsolidationStalled
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: info, nodepool: idle}
            exp_annotations:
              summary: NodePool idle is 20% full, and no node has left it for hours.
              runbook_url: docs/runbooks.md#joinerconsolidationstalled

  - name: a pool turns over, unlike one that shrinks fast or sheds empty nodes
    interval: 1m
    input_series:
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="restless", reason="underutilized"}', values: 0+1x60}
      - {series: 'karpenter_nodepools_usage{nodepool="restless", resource_type="nodes"}', values: 20x60}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="evening", reason="underutilized"}', values: 0+1x60}
      - {series: 'karpenter_nodepools_usage{nodepool="evening", resource_type="nodes"}', values: 70-1x60}
      - {series: 'karpenter_nodeclaims_disrupted_total{nodepool="batch", reason="empty"}', values: 0+5x60}
      - {series: 'karpenter_nodepools_usage{nodepool="batch", resource_type="nodes"}', values: 20x60}
    alert_rule_test:
      - {alertname: JoinerConsolidationChurning, eval_time: 40m}
      - alertname: JoinerConsolidationChurning
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: restless}
            exp_annotations:
              summary: In an hour, consolidation took more nodes from NodePool restless than the pool holds.
              runbook_url: docs/runbooks.md#joinerconsolidationchurning

  - name: a drain never ends, unlike a slow one
    interval: 1m
    input_series:
      - {series: 'operator_nodeclaim_termination_current_time_seconds{karpenter_sh_nodepool="web", name="web-a"}', values: 0+60x70}
      - {series: 'operator_nodeclaim_termination_current_time_seconds{karpenter_sh_nodepool="web", name="web-b"}', values: 0+60x50 stale}
    alert_rule_test:
      - {alertname: JoinerDrainStuck, eval_time: 59m}
      - alertname: JoinerDrainStuck
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: web, name: web-a}
            exp_annotations:
              summary: NodeClaim web-a was deleted 1h 5m 0s ago, and is still there.
              runbook_url: docs/runbooks.md#joinerdrainstuck

  - name: notices are prompt, then late, then there are none
    interval: 1m
    input_series:
      - {series: 'karpenter_interruption_message_queue_duration_seconds_bucket{le="1"}', values: 0+1x10 10x30}
      - {series: 'karpenter_interruption_message_queue_duration_seconds_bucket{le="30"}', values: 0+1x10 10x30}
      - {series: 'karpenter_interruption_message_queue_duration_seconds_bucket{le="120"}', values: 0+1x20 20x20}
      - {series: 'karpenter_interruption_message_queue_duration_seconds_bucket{le="+Inf"}', values: 0+1x20 20x20}
    alert_rule_test:
      - {alertname: JoinerInterruptionQueueLagging, eval_time: 10m}
      - alertname: JoinerInterruptionQueueLagging
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Interruption notices wait over 30 seconds before Joiner acts on them.
              runbook_url: docs/runbooks.md#joinerinterruptionqueuelagging
      - {alertname: JoinerInterruptionQueueLagging, eval_time: 35m}

  - name: the leader changes, and later there is none
    interval: 1m
    input_series:
      - {series: 'joiner_replicas{instance="a"}', values: 2x5 stale}
      - {series: 'joiner_replicas{instance="b"}', values: _x7 1x5 stale}
    alert_rule_test:
      - {alertname: JoinerDown, eval_time: 12m}
      - alertname: JoinerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Joiner replica is working, or the leading one is not scraped.
              runbook_url: docs/runbooks.md#joinerdown

  - name: pools are between owners for a moment, and later for good
    interval: 1m
    input_series:
      - {series: joiner_nodepools_unowned, values: 0 3 0 0 0 2x5}
    alert_rule_test:
      - {alertname: JoinerNodePoolUnowned, eval_time: 1m}
      - alertname: JoinerNodePoolUnowned
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica owns 2 of the NodePools.
              runbook_url: docs/runbooks.md#joinernodepoolunowned

  - name: one replica never catches up, and one is slow to start
    interval: 1m
    input_series:
      - {series: 'joiner_replica_synced{instance="a", pod="joiner-a"}', values: 1 0x10}
      - {series: 'joiner_replica_synced{instance="b", pod="joiner-b"}', values: 0 0 1x10}
    alert_rule_test:
      - {alertname: JoinerReplicaOutOfSync, eval_time: 4m}
      - alertname: JoinerReplicaOutOfSync
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pod: joiner-a}
            exp_annotations:
              summary: Replica joiner-a cannot follow the cluster.
              runbook_url: docs/runbooks.md#joinerreplicaoutofsync

  - name: one replica lapses again and again, and one once
    interval: 1m
    input_series:
      - {series: 'joiner_membership_lapses_total{instance="a"}', values: 0x4 1x4 2x4 3x4 4x4}
      - {series: 'joiner_membership_lapses_total{instance="b"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: JoinerReplicaFlapping, eval_time: 12m}
      - alertname: JoinerReplicaFlapping
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Replica a keeps losing its Lease, and its pools with it.
              runbook_url: docs/runbooks.md#joinerreplicaflapping

  - name: one roll halts, and one has a pod that is only slow to start
    interval: 1m
    input_series:
      - {series: 'joiner_roll_halted{nodepool="bad"}', values: 0 1x10}
      - {series: 'joiner_roll_halted{nodepool="slow"}', values: 0 1 0x10}
    alert_rule_test:
      - {alertname: JoinerRollHalted, eval_time: 2m}
      - alertname: JoinerRollHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, nodepool: bad}
            exp_annotations:
              summary: The roll of NodePool bad has halted, because pods fail on new nodes.
              runbook_url: docs/runbooks.md#joinerrollhalted

  - name: one roll stands still, and one goes on after a closed night
    interval: 5m
    input_series:
      - {series: 'joiner_roll_idle_seconds{nodepool="stuck"}', values: 0+300x30}
      - {series: 'joiner_roll_idle_seconds{nodepool="night"}', values: 0x16 40000 40300 60x12}
    alert_rule_test:
      - {alertname: JoinerRollStuck, eval_time: 90m}
      - alertname: JoinerRollStuck
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: stuck}
            exp_annotations:
              summary: The roll of NodePool stuck has finished no node for over an hour.
              runbook_url: docs/runbooks.md#joinerrollstuck

  - name: a pause is forgotten
    interval: 5m
    input_series:
      - {series: 'joiner_nodepool_paused{nodepool="web"}', values: 1x300}
      - {series: 'joiner_nodepool_paused{nodepool="batch"}', values: 0x300}
    alert_rule_test:
      - {alertname: JoinerPausedForLong, eval_time: 23h}
      - alertname: JoinerPausedForLong
        eval_time: 24h30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Disruption has been paused for a day in 1 of the NodePools.
              runbook_url: docs/runbooks.md#joinerpausedforlong
