# Nodes in a placement group, which must exist. Joiner keeps to the limits of its strategy.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: placement-group
spec:
  role: KarpenterNodeRole-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  placementGroupSelector:
    name: workers
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: placement-group
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: placement-group}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
