# The AWS side of a Tenon installation. A cluster that ran Karpenter needs none of it: Karpenter's
# policies, node role and queue work as they are.
#
#   aws cloudformation deploy --stack-name tenon-CLUSTER --template-file cloudformation.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides ClusterName=CLUSTER
#
# Then attach both policies to the controller's role, and let the node role join the cluster.
AWSTemplateFormatVersion: "2010-09-09"
Description: IAM policies, a node role and an interruption queue for the Tenon node autoscaler

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster's name, which also names the queue

Resources:
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      # The name that existing EC2NodeClasses have in spec.role.
      RoleName: {"Fn::Sub": "KarpenterNodeRole-${ClusterName}"}
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: {"Fn::Sub": "ec2.${AWS::URLSuffix}"}}
      ManagedPolicyArns:
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly

  # The documents are JSON text because CloudFormation cannot put the cluster's name in a key.
  # They are two because IAM limits a policy's size.
  InstancesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets Tenon create, tag and delete EC2 resources that carry its cluster's tags
      PolicyDocument:
        Fn::Sub: |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "LaunchWithExistingResources",
                "Effect": "Allow",
                "Action": ["ec2:CreateFleet", "ec2:RunInstances"],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}::image/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*"
                ]
              },
              {
                "Sid": "CreateTaggedResources",
                "Effect": "Allow",
                "Action": ["ec2:CreateFleet", "ec2:CreateLaunchTemplate", "ec2:RunInstances"],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned"
                  },
                  "StringLike": {"aws:RequestTag/karpenter.sh/nodepool": "*"}
                }
              },
              {
                "Sid": "TagResourcesAsTheyAreCreated",
                "Effect": "Allow",
                "Action": "ec2:CreateTags",
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*"
                ],
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "ec2:CreateAction": ["RunInstances", "CreateFleet", "CreateLaunchTemplate"]
                  },
                  "StringLike": {"aws:RequestTag/karpenter.sh/nodepool": "*"}
                }
              },
              {
                "Sid": "UseAndDeleteOwnLaunchTemplates",
                "Effect": "Allow",
                "Action": ["ec2:CreateFleet", "ec2:DeleteLaunchTemplate", "ec2:RunInstances"],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*",
                "Condition": {
                  "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                  "StringLike": {"aws:ResourceTag/karpenter.sh/nodepool": "*"}
                }
              },
              {
                "Sid": "NameOwnInstances",
                "Effect": "Allow",
                "Action": "ec2:CreateTags",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                  "StringLike": {"aws:ResourceTag/karpenter.sh/nodepool": "*"},
                  "StringEqualsIfExists": {"aws:RequestTag/eks:eks-cluster-name": "${ClusterName}"},
                  "ForAllValues:StringEquals": {"aws:TagKeys": ["Name", "karpenter.sh/nodeclaim"]}
                }
              },
              {
                "Sid": "TerminateOwnInstances",
                "Effect": "Allow",
                "Action": "ec2:TerminateInstances",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"},
                  "StringLike": {"aws:ResourceTag/karpenter.sh/nodepool": "*"}
                }
              }
            ]
          }

  SupportPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets Tenon discover resources, manage its instance profiles and read its queue
      PolicyDocument:
        Fn::Sub: |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "DescribeThisRegion",
                "Effect": "Allow",
                "Action": [
                  "ec2:DescribeCapacityReservations",
                  "ec2:DescribeImages",
                  "ec2:DescribeInstanceStatus",
                  "ec2:DescribeInstanceTypeOfferings",
                  "ec2:DescribeInstanceTypes",
                  "ec2:DescribeInstances",
                  "ec2:DescribeLaunchTemplates",
                  "ec2:DescribePlacementGroups",
                  "ec2:DescribeSecurityGroups",
                  "ec2:DescribeSpotPriceHistory",
                  "ec2:DescribeSubnets"
                ],
                "Resource": "*",
                "Condition": {"StringEquals": {"aws:RequestedRegion": "${AWS::Region}"}}
              },
              {
                "Sid": "ReadWhatHasNoResource",
                "Effect": "Allow",
                "Action": ["iam:ListInstanceProfiles", "pricing:GetProducts"],
                "Resource": "*"
              },
              {
                "Sid": "ResolveImageAliases",
                "Effect": "Allow",
                "Action": "ssm:GetParameter",
                "Resource": "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*"
              },
              {
                "Sid": "DescribeThisCluster",
                "Effect": "Allow",
                "Action": "eks:DescribeCluster",
                "Resource": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
              },
              {
                "Sid": "FollowZonalShifts",
                "Effect": "Allow",
                "Action": "arc-zonal-shift:GetManagedResource",
                "Resource": "*",
                "Condition": {
                  "StringEquals": {
                    "arc-zonal-shift:ResourceIdentifier": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
                  }
                }
              },
              {
                "Sid": "ReadInterruptions",
                "Effect": "Allow",
                "Action": ["sqs:DeleteMessage", "sqs:GetQueueUrl", "sqs:ReceiveMessage"],
                "Resource": "${InterruptionQueue.Arn}"
              },
              {
                "Sid": "GiveNodesTheirRole",
                "Effect": "Allow",
                "Action": "iam:PassRole",
                "Resource": "${NodeRole.Arn}",
                "Condition": {
                  "StringEquals": {"iam:PassedToService": ["ec2.amazonaws.com", "ec2.amazonaws.com.cn"]}
                }
              },
              {
                "Sid": "ReadInstanceProfiles",
                "Effect": "Allow",
                "Action": "iam:GetInstanceProfile",
                "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*"
              },
              {
                "Sid": "CreateTaggedInstanceProfiles",
                "Effect": "Allow",
                "Action": "iam:CreateInstanceProfile",
                "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:RequestTag/topology.kubernetes.io/region": "${AWS::Region}"
                  },
                  "StringLike": {"aws:RequestTag/karpenter.k8s.aws/ec2nodeclass": "*"}
                }
              },
              {
                "Sid": "TagInstanceProfilesAsTheyAreCreated",
                "Effect": "Allow",
                "Action": "iam:TagInstanceProfile",
                "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
                "Condition": {
                  "StringEquals": {
                    "aws:RequestTag/eks:eks-cluster-name": "${ClusterName}",
                    "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:RequestTag/topology.kubernetes.io/region": "${AWS::Region}",
                    "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:ResourceTag/topology.kubernetes.io/region": "${AWS::Region}"
                  },
                  "StringLike": {
                    "aws:RequestTag/karpenter.k8s.aws/ec2nodeclass": "*",
                    "aws:ResourceTag/karpenter.k8s.aws/ec2nodeclass": "*"
                  }
                }
              },
              {
                "Sid": "ManageOwnInstanceProfiles",
                "Effect": "Allow",
                "Action": [
                  "iam:AddRoleToInstanceProfile",
                  "iam:DeleteInstanceProfile",
                  "iam:RemoveRoleFromInstanceProfile"
                ],
                "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*",
                "Condition": {
                  "StringEquals": {
                    "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned",
                    "aws:ResourceTag/topology.kubernetes.io/region": "${AWS::Region}"
                  },
                  "StringLike": {"aws:ResourceTag/karpenter.k8s.aws/ec2nodeclass": "*"}
                }
              }
            ]
          }

  InterruptionQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: {Ref: ClusterName}
      # A spot warning is worthless after two minutes, and status checks repeat the rest.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  InterruptionQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [{Ref: InterruptionQueue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message drains a node, so only these two rules may send one.
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [InterruptionQueue, Arn]}
            Condition:
              ArnEquals:
                aws:SourceArn: [{"Fn::GetAtt": [InstanceEvents, Arn]}, {"Fn::GetAtt": [MaintenanceEvents, Arn]}]
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: {"Fn::GetAtt": [InterruptionQueue, Arn]}
            Condition: {Bool: {"aws:SecureTransport": false}}

  InstanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets: [{Id: queue, Arn: {"Fn::GetAtt": [InterruptionQueue, Arn]}}]

  MaintenanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
      Targets: [{Id: queue, Arn: {"Fn::GetAtt": [InterruptionQueue, Arn]}}]

Outputs:
  NodeRoleName:
    Description: For spec.role in EC2NodeClasses
    Value: {Ref: NodeRole}
  InstancesPolicyArn:
    Description: To attach to the controller's role
    Value: {Ref: InstancesPolicy}
  SupportPolicyArn:
    Description: To attach to the controller's role
    Value: {Ref: SupportPolicy}
  InterruptionQueueName:
    Description: For the chart's settings.interruptionQueue
    Value: {"Fn::GetAtt": [InterruptionQueue, QueueName]}
