# Amazon Linux 2, with a script that runs before the node joins. Its images end with Kubernetes 1.32, so start the
# sandbox with --eks-version 1.32.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: al2
spec:
  template:
    metadata:
      labels: {example.com/family: al2}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: al2}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: al2
spec:
  role: KarpenterNodeRole-demo
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  amiSelectorTerms:
    - alias: al2@latest
  kubelet:
    maxPods: 20
    evictionHard: {memory.available: 5%, nodefs.available: 10%}
  userData: |
    #!/bin/bash
    sysctl -w vm.max_map_count=262144
