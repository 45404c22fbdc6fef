# Amazon Linux 2023 with a NodeConfig of your own. The pool waits three days before it takes a new image.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: al2023
  annotations:
    joiner/min-image-age: 72h
spec:
  template:
    metadata:
      labels: {example.com/family: al2023}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: al2023}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: al2023
spec:
  role: KarpenterNodeRole-demo
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  amiSelectorTerms:
    - alias: al2023@latest
  kubelet:
    systemReserved: {cpu: 100m, memory: 200Mi}
  userData: |
    apiVersion: node.eks.aws/v1alpha1
    kind: NodeConfig
    spec:
      kubelet:
        config:
          shutdownGracePeriod: 45s
