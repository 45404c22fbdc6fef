# The AL2023 images, started by user data that Joiner leaves untouched. Fill in the three values from
# `aws eks describe-cluster --name demo`.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: custom
spec:
  template:
    metadata:
      labels: {example.com/family: custom}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: custom}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: custom
spec:
  role: KarpenterNodeRole-demo
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  amiFamily: Custom
  amiSelectorTerms:
    - alias: al2023@latest
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 40Gi, volumeType: gp3, encrypted: true}
  userData: |
    apiVersion: node.eks.aws/v1alpha1
    kind: NodeConfig
    spec:
      cluster:
        name: demo
        apiServerEndpoint: CLUSTER_ENDPOINT
        certificateAuthority: CLUSTER_CERTIFICATE
        cidr: SERVICE_CIDR
      kubelet:
        config:
          # Keeps pods off the node until Joiner has given it the pool's labels and taints.
          registerWithTaints:
            - {key: karpenter.sh/unregistered, effect: NoExecute}
