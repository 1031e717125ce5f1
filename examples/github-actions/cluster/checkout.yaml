apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 4
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: checkout
          # Never pulled: simulated nodes only report that their pods run.
          image: registry.example.com/checkout:1.0
          resources:
            requests: {cpu: 900m, memory: 1536Mi}
