apiVersion: v2
name: nodelife
description: Runs nodelife in the cluster that it looks after.
type: application
version: 0.2.0
appVersion: 0.2.0
