# /etc/metewand/dask.yaml. Dask runs any code sent to it, so every connection needs a certificate.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /etc/metewand/tls/ca.pem
      scheduler: &ours
        cert: /etc/metewand/tls/cluster.pem
        key: /etc/metewand/tls/cluster.key
      worker: *ours
      client: *ours
  # Dask wakes for these while a benchmark is being measured.
  admin:
    tick: {interval: 1s}
    system-monitor: {interval: 5s}
  worker:
    profile: {enabled: false}
