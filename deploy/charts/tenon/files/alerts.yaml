# Prometheus rules for one cluster. docs/operations.md says what to do about each alert.
groups:
  - name: tenon
    rules:
      - alert: TenonHasNoLeader
        # Other controllers export the same metric.
        expr: absent(leader_election_master_status == 1 and on (job, instance) karpenter_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of Tenon leads, so no node is launched or removed.
      - alert: TenonCannotReachCloud
        expr: tenon_cloud_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the cloud. Its /readyz names the step that fails."
      - alert: TenonCannotReadCluster
        expr: karpenter_cluster_state_synced == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not been able to list the cluster's objects."
      - alert: TenonPodsGetNoNode
        expr: max(karpenter_scheduler_unschedulable_pods_count) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods can get no node. Their events say why."
      - alert: TenonNodeClassNotReady
        expr: max by (name) (operator_ec2nodeclass_status_condition_count{type="Ready", status!="True"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The EC2NodeClass {{ $labels.name }} can launch nothing.
      - alert: TenonNodePoolNotReady
        expr: max by (name) (operator_nodepool_status_condition_count{type="Ready", status!="True"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The NodePool {{ $labels.name }} can launch nothing.
      - alert: TenonNodePoolNearLimit
        expr: >-
          max by (nodepool, resource_type) (karpenter_nodepools_usage)
          / max by (nodepool, resource_type) (karpenter_nodepools_limit > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The NodePool {{ $labels.nodepool }} uses {{ $value | humanizePercentage }} of its
            {{ $labels.resource_type }} limit.
      - alert: TenonLaunchesKeepFailing
        # A sold-out offering is routine. If it leaves a pod waiting, TenonPodsGetNoNode fires.
        expr: sum by (kind) (increase(tenon_launch_failures_total{kind!="InsufficientCapacity"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Launches keep failing with {{ $labels.kind }}.
      - alert: TenonNodesDoNotJoin
        expr: >-
          max by (name) (operator_nodepool_status_condition_count{type="NodeRegistrationHealthy", status="False"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Instances of the NodePool {{ $labels.name }} start, and do not join the cluster.
      - alert: TenonNodeStuckTerminating
        expr: max by (name) (operator_nodeclaim_termination_current_time_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: The NodeClaim {{ $labels.name }} has been terminating for {{ $value | humanizeDuration }}.
