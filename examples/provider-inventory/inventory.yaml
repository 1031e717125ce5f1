# Commands run in this file's folder, with a machine's name as their last argument.
commands:
  powerOn: [sh, simulated-rack.sh, "on"]
  powerOff: [sh, simulated-rack.sh, "off"]
  status: [sh, simulated-rack.sh, status]
# Records which machines are in use. It must outlive the controller, and replicas must share it.
stateFolder: state
types:
  small:
    capacity: {cpu: 4, memory: 16Gi, pods: 110, ephemeral-storage: 200Gi}
    reserved: {cpu: 100m, memory: 1Gi}
    pricePerHour: 0.05
  large:
    capacity: {cpu: 32, memory: 128Gi, pods: 110, ephemeral-storage: 900Gi}
    reserved: {cpu: 200m, memory: 3Gi}
    pricePerHour: 0.45
machines:
  r1-01: small
  r1-02: small
  r1-03: small
  r1-04: small
  r2-01: large
  r2-02: large
