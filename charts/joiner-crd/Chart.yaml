apiVersion: v2
name: joiner-crd
description: Joiner's custom resource definitions, as a release that Helm can upgrade
type: application
version: 0.1.0
appVersion: 0.1.0
