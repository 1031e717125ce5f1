# Runs 100,000 monkey seeds in 20 shards. The simulator needs no credentials, API server or network.
#
#   docker build -f deploy/Dockerfile -t REGISTRY/tenon-harness:0.1.0 --target harness .
#   kubectl create -f deploy/sweep-job.yaml     (after setting the image below)
#   kubectl logs -l job-name=tenon-sweep --tail=-1
#
# A shard that finds a failure prints the seed and the shrunk scenario, and the other shards go on.
apiVersion: batch/v1
kind: Job
metadata:
  name: tenon-sweep
spec:
  completionMode: Indexed
  # Keep the number after the slash in --shard equal to this.
  completions: 20
  parallelism: 20
  # A seed that fails would fail again, but a pod that loses its node deserves another try.
  backoffLimitPerIndex: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sweep
          image: tenon-harness:0.1.0
          args: [chaos, run, monkey, --cluster=sim, --seeds=0..100000, --shard=$(SHARD)/20]
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          # A sweep runs one seed on each core that the limit allows.
          resources:
            requests: {cpu: 4, memory: 2Gi}
            limits: {cpu: 4, memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
