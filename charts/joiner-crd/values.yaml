# Added to every CRD.
additionalAnnotations: {}

provisioningRequests:
  # Installs the ProvisioningRequest CRD, through which Kueue asks for all-or-nothing capacity. Leave it off if
  # Cluster Autoscaler has brought its own.
  enabled: false
