# Nodes on dedicated hosts, counted against a licence. The group and the licence must exist.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: dedicated-hosts
spec:
  role: KarpenterNodeRole-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  hostResourceGroup:
    name: licensed-hosts
  licenseSelector:
    name: database-cores
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: dedicated-hosts
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: dedicated-hosts}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}
