"""Identities that cross between AWS and the cluster."""

from collections.abc import Sequence

from aws_cdk import Aws
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from constructs import Construct

from joiner.api.installation import CONTROLLERS_GROUP, NAMESPACE, SHIM_NAME
from joiner_stacks import permissions


def controller_entry(scope: Construct, cluster: str, name: str, role: iam.IRole) -> eks.CfnAccessEntry:
    """Puts a function in the group that `install` binds to Joiner's ClusterRole."""
    return eks.CfnAccessEntry(
        scope,
        f"{name.title()}Access",
        cluster_name=cluster,
        principal_arn=role.role_arn,
        type="STANDARD",
        username=f"joiner:{name}",
        kubernetes_groups=[CONTROLLERS_GROUP],
    )


def installer_entry(scope: Construct, cluster: str, role: iam.IRole) -> eks.CfnAccessEntry:
    # A fresh cluster has no RBAC of ours, and no narrower EKS access policy may write CRDs and ClusterRoles.
    administrator = eks.CfnAccessEntry.AccessPolicyProperty(
        policy_arn=f"arn:{Aws.PARTITION}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy",
        access_scope=eks.CfnAccessEntry.AccessScopeProperty(type="cluster"),
    )
    return eks.CfnAccessEntry(
        scope,
        "InstallAccess",
        cluster_name=cluster,
        principal_arn=role.role_arn,
        type="STANDARD",
        username="joiner:install",
        access_policies=[administrator],
    )


def shim_identity(scope: Construct, cluster: str, queue_arns: Sequence[str]) -> eks.CfnPodIdentityAssociation:
    only_the_shim = {
        "aws:RequestTag/eks-cluster-arn": permissions.cluster_arn(cluster),
        "aws:RequestTag/kubernetes-namespace": NAMESPACE,
        "aws:RequestTag/kubernetes-service-account": SHIM_NAME,
    }
    pods = iam.ServicePrincipal("pods.eks.amazonaws.com", conditions={"StringEquals": only_the_shim})
    role = iam.Role(
        scope,
        "ShimRole",
        assumed_by=pods.with_session_tags(),
        inline_policies={"joiner": iam.PolicyDocument(statements=permissions.send(queue_arns))},
    )
    return eks.CfnPodIdentityAssociation(
        scope,
        "ShimIdentity",
        cluster_name=cluster,
        namespace=NAMESPACE,
        service_account=SHIM_NAME,
        role_arn=role.role_arn,
    )
