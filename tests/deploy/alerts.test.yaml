# For `promtool test rules`.
rule_files: [../../deploy/charts/tenon/files/alerts.yaml]
tests:
  - name: a healthy cluster is quiet
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="tenon", instance="a"}', values: 1+0x90}
      - {series: 'leader_election_master_status{job="tenon", instance="b"}', values: 0+0x90}
      - {series: 'karpenter_build_info{job="tenon", instance="a", version="1"}', values: 1+0x90}
      - {series: 'tenon_cloud_reachable{instance="a"}', values: 1+0x40 0 0 1+0x50}
      - {series: 'karpenter_cluster_state_synced{instance="a"}', values: 0 1+0x90}
      - {series: 'karpenter_nodepools_usage{nodepool="p", resource_type="cpu"}', values: 50+0x90}
      - {series: 'karpenter_nodepools_limit{nodepool="p", resource_type="cpu"}', values: 100+0x90}
      - {series: 'karpenter_nodepools_usage{nodepool="off", resource_type="cpu"}', values: 4+0x90}
      - {series: 'karpenter_nodepools_limit{nodepool="off", resource_type="cpu"}', values: 0+0x90}
      - {series: 'tenon_launch_failures_total{kind="InsufficientCapacity"}', values: 0+1x90}
      - {series: 'operator_nodepool_status_condition_count{name="p", type="NodeRegistrationHealthy", status="Unknown"}', values: 1+0x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 80m, exp_samples: []}

  - name: each alert can fire
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="another", instance="z"}', values: 1+0x90}
      - {series: 'leader_election_master_status{job="tenon", instance="a"}', values: 0+0x90}
      - {series: 'karpenter_build_info{job="tenon", instance="a", version="1"}', values: 1+0x90}
      - {series: 'tenon_cloud_reachable{instance="a"}', values: 0+0x90}
      - {series: 'karpenter_cluster_state_synced{instance="a"}', values: 0+0x90}
      - {series: 'karpenter_scheduler_unschedulable_pods_count', values: 2+0x90}
      - {series: 'operator_ec2nodeclass_status_condition_count{name="c", type="Ready", status="False"}', values: 1+0x90}
      - {series: 'operator_nodepool_status_condition_count{name="p", type="Ready", status="Unknown"}', values: 1+0x90}
      - {series: 'operator_nodepool_status_condition_count{name="p", type="NodeRegistrationHealthy", status="False"}', values: 1+0x90}
      - {series: 'karpenter_nodepools_usage{nodepool="p", resource_type="cpu"}', values: 95+0x90}
      - {series: 'karpenter_nodepools_limit{nodepool="p", resource_type="cpu"}', values: 100+0x90}
      - {series: 'tenon_launch_failures_total{kind="Unauthorized"}', values: 0+1x90}
      - {series: 'operator_nodeclaim_termination_current_time_seconds{name="n"}', values: 0+60x90}
    promql_expr_test:
      - expr: 'count(count by (alertname) (ALERTS{alertstate="firing"}))'
        eval_time: 80m
        exp_samples: [{labels: "{}", value: 10}]
