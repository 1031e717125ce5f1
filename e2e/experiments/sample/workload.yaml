apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample
spec:
  replicas: 12
  selector:
    matchLabels: {app: sample}
  template:
    metadata:
      labels: {app: sample}
    spec:
      containers:
        - name: main
          image: pause
          resources:
            requests: {cpu: 900m, memory: 2Gi}
