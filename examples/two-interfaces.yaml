# Nodes with a second interface, for a CNI that keeps pod traffic off the first.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: two-interfaces
spec:
  role: KarpenterNodeRole-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  networkInterfaces:
    - description: node traffic
      associatePublicIPAddress: false
    - description: pod traffic
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: two-interfaces
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: two-interfaces}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
