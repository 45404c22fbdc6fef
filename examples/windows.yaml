# Windows Server 2022. For another release, change the alias to windows2019@latest or windows2025@latest; 2025 needs
# Kubernetes 1.35.
# The taint keeps away Linux pods that name no operating system.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: windows
spec:
  template:
    metadata:
      labels: {example.com/family: windows}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: windows}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
      taints:
        - {key: os, value: windows, effect: NoSchedule}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: windows
spec:
  role: KarpenterNodeRole-demo
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  amiSelectorTerms:
    - alias: windows2022@latest
  userData: |
    New-Item -Path 'C:\logs' -ItemType Directory
