# yaml-language-server: $schema=../../scenario.schema.json
description: The load of 80 services swings from half to full and back in a day, and each is rolled out twice.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - services: {count: 80}
  - swing: {object: deployment/*, for: 24h, every: 5m, low: 0.5, noise: 0.1, above: 3}
  - rollOut: {object: deployment/*, times: 2, for: 24h}
