# Added to every CRD.
additionalAnnotations: {}
