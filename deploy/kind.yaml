# The cluster of `--cluster kind`, unless --kind-config names another. Its one real node runs the
# controller and the fake cloud; every other Node is simulated.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # Each Node, simulated or not, is given a /24. This leaves room for 4,096.
  podSubnet: 10.240.0.0/12
nodes:
  - role: control-plane
kubeadmConfigPatches:
  # At the default rates, a thousand pods take a minute to be created and bound.
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        kube-api-qps: "500"
        kube-api-burst: "500"
