# Built from docker/Dockerfile, and pushed to where the cluster can pull it.
image: frazil:0.1.0

# Required: a Secret whose keys become variables. It must have FRAZIL_ROOT_PASSWORD, and may have
# FRAZIL_SECRET_KEY and cloud keys.
secret: ""

# With more than one, the Secret must also have FRAZIL_CLUSTER_KEY. A change of this or of the image
# takes effect when all the pods are deleted, at once.
nodes: 1
# To shrink, lower `nodes` and set this to the difference, until those pods have handed over their state.
leaving: 0

# A Secret of type kubernetes.io/tls, for both ports and between the nodes.
tlsSecret: ""

# Flags of `frazil serve`, by their names.
settings:
  memory-limit: 4GiB
  log-format: json
  # checkpoints: s3://bucket/frazil

storage:
  size: 100Gi
  className: ""

# Leave room above memory-limit, which bounds each part of the server and not their sum.
resources:
  requests: { cpu: 2, memory: 6Gi }
  limits: { memory: 6Gi }
