# A pinned Bottlerocket release, with settings of your own and pods' storage on the instance's local disks.
# Whoever may read the class or describe launch templates can read the registry password.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: bottlerocket
spec:
  template:
    metadata:
      labels: {example.com/family: bottlerocket}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: bottlerocket}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-local-nvme, operator: Gt, values: ["50"]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: bottlerocket
spec:
  role: KarpenterNodeRole-demo
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  amiSelectorTerms:
    - alias: bottlerocket@v1.50.0
  instanceStorePolicy: RAID0
  userData: |
    [settings.kernel.sysctl]
    "vm.max_map_count" = "262144"

    [[settings.container-registry.credentials]]
    registry = "registry.example.com"
    username = "puller"
    password = "replace-me"
