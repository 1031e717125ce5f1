# yaml-language-server: $schema=../../scenario.schema.json
description: A Job of about five minutes arrives every second, for 40 minutes.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - jobs: {name: batch, every: 1s, for: 40m, runFor: 5m}
