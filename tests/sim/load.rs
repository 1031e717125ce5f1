//! The `production` profile, patterns of load, and what the simulator does with users' manifests.

use itertools::Itertools;
use tenon_e2e::scenario::Scenario;

use super::Chaos;

#[test]
fn in_production_boots_are_uneven_and_pods_take_their_time() {
    let scenario = "
profile: production
steps:
  - deploy: {name: web, replicas: 40, requests: {cpu: 1}}
  - expect: {within: 3m, that: [pods: {state: running, count: 40}]}
  - deploy: {name: quick}
  - deploy: {name: job, kind: Job}
  - deploy:
      name: slow
      podSpec: {containers: [{name: main, readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 300}}]}
  - expect: {for: 19s, that: [pods: {state: running, count: 40}]}
  - expect: {within: 2s, that: [pods: {state: running, count: 43}]}
  - delete: deployment/quick
  - expect: {within: 1s, for: 4s, that: [pods: {state: terminating, count: 1}]}
  - expect: {within: 2s, that: [pods: {state: terminating, count: 0}]}
  - expect: {for: 4m30s, that: [pods: {labels: {app: slow}, condition: {type: Ready, status: false}}]}
  - expect: {within: 10s, that: [pods: {labels: {app: slow}, condition: {type: Ready, status: true}}]}
  - expect: {for: 10s, that: [pods: {state: finished, count: 0}]}
  - expect: {within: 15s, that: [pods: {state: finished, count: 1}, calls: {action: ReceiveMessage}]}
";
    let chaos = Chaos::play(scenario, "").exits(0).says("1 pod terminating after 100 ms, and for 4 s");
    let run = &chaos.records()[0];
    let times = |reason: &'static str| {
        run.events.iter().filter(move |it| it.object.starts_with("node") && it.reason == reason)
    };
    let launched = times("Launched").next().unwrap().at;
    let ready = times("Ready")
        .filter(|it| it.object.starts_with("node/") && it.source == tenon_e2e::record::EventSource::Watch);
    let boots = ready.map(|it| ((it.at - launched) / 5.0).floor() as u32 * 5).counts();
    assert!(
        boots.keys().count() >= 4 && boots.keys().min() <= Some(&40) && boots.keys().max() >= Some(&85),
        "{boots:?}"
    );
}

#[test]
fn load_ramps_swings_rolls_out_and_streams_jobs() {
    let scenario = "
steps:
  - deploy: {name: web, replicas: 0}
  - ramp: {object: deployment/web, to: 20, every: 10s}
  - wait: 95s
  - expect: {that: [pods: {count: 10}]}
  - wait: 2m
  - swing: {object: deployment/*, for: 1h, every: 5m, low: 0.25}
  - expect: {within: 5s, that: [pods: {count: 5}]}
  - wait: 31m
  - expect: {that: [pods: {count: 20}]}
  - wait: 30m
  - mark: rollouts
  - rollOut: {object: deployment/web, times: 2, for: 1h}
  - jobs: {name: batch, every: 1m, for: 30m, runFor: 5m, requests: {cpu: 10m}}
finally:
  - pods: {labels: {app: web}, since: rollouts, ever: true, count: 10}
  - pods: {labels: {app: batch}, ever: true, state: finished, count: 30}
  - requests: {request: ^POST .*/nodeclaims, count: {min: 1, max: 5}}
  - workloads: {name: ^job/default/batch$, maxWait: 1m}
";
    Chaos::play(scenario, "").exits(0);
}

#[test]
fn a_seed_draws_the_same_services_and_another_seed_others() {
    let pods = |seed: u32| {
        let scenario = "world: {catalog: [r6a.8xlarge]}\nmanifests: [cluster.yaml]\nsteps: [services: {count: 6}, wait: 1m]";
        let chaos =
            Chaos::run(&[("it.yaml", scenario), super::CLUSTER], &format!("it.yaml --seed={seed}")).exits(0);
        let run = chaos.records().remove(0);
        assert_eq!(run.workloads.len(), 6);
        run.pod_waits.into_iter().map(|wait| wait.workload).sorted().collect_vec()
    };
    let first = pods(1);
    assert!(first == pods(1) && first != pods(2));
}

#[test]
fn autoscalers_keep_their_bounds_cron_jobs_run_and_the_rest_is_noted() {
    let scenario = "
steps:
  - deploy: {name: web}
  - apply:
      - apiVersion: autoscaling/v1
        kind: HorizontalPodAutoscaler
        metadata: {name: web}
        spec: {minReplicas: 3, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
      - {apiVersion: v1, kind: ResourceQuota, metadata: {name: team}}
      - apiVersion: batch/v1
        kind: CronJob
        metadata: {name: report}
        spec:
          schedule: '*/10 * * * *'
          concurrencyPolicy: Forbid
          jobTemplate:
            spec:
              template:
                metadata: {labels: {app: report}, annotations: {fake-aws.test/run-for: 25m}}
                spec: {restartPolicy: Never, containers: [{name: main}]}
  - expect: {within: 1m, that: [pods: {state: running, count: 3}]}
  - scale: {object: deployment/web, replicas: 9}
  - wait: 65m
  - expect: {that: [pods: {labels: {app: web}, count: 5}, pods: {labels: {app: report}, count: 3}]}
";
    let chaos = Chaos::play(scenario, "").exits(0);
    let (_, result) = chaos.text.split_once("passed  it").unwrap();
    assert!(result.lines().nth(1).unwrap().contains("note: sim leaves out metrics"), "{result}");
    assert!(result.lines().nth(2).unwrap().contains("quotas: resourcequota/team"), "{result}");
    assert!(chaos.reports("it-0.html")[0].contains("resourcequota/team"));
}

#[test]
fn a_budget_that_the_api_server_refuses_is_refused() {
    for spec in [
        "{minAvailable: 1, maxUnavailable: 1}",
        "{minAvailable: 120%}",
        "{maxUnavailable: -1}",
        "{minAvailable: half}",
    ] {
        let budget = format!(
            "{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: web}}, spec: {spec}}}"
        );
        Chaos::play(&format!("steps: [apply: [{budget}]]"), "").exits(1).says("is invalid: spec");
    }
}

#[test]
fn the_production_workloads_load() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/scenarios/production");
    for name in ["burst", "scale-in", "drift", "day", "ramp", "jobs"] {
        let scenario = Scenario::load(&folder.join(name).with_extension("yaml")).unwrap();
        assert_eq!((scenario.profile.name(), scenario.manifests.len()), ("production", 7));
    }
}
