apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector:
        kubernetes.io/arch: amd64
      tolerations:
        - {key: dedicated, operator: Exists}
      containers:
        - name: web
          image: web:${TAG}
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
