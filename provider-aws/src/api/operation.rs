//! Every AWS call that the provider makes, with its limits.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Ec2,
    Eks,
    Iam,
    Pricing,
    Sqs,
    Ssm,
    ZonalShift,
}

impl Service {
    /// The service's name in metrics, and its prefix in IAM policies.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ec2 => ("EC2", "ec2"),
            Self::Eks => ("EKS", "eks"),
            Self::Iam => ("IAM", "iam"),
            Self::Pricing => ("Pricing", "pricing"),
            Self::Sqs => ("SQS", "sqs"),
            Self::Ssm => ("SSM", "ssm"),
            Self::ZonalShift => ("ARC Zonal Shift", "arc-zonal-shift"),
        }
    }
}

/// A token bucket's size and refill rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub burst: f64,
    pub per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operation {
    pub service: Service,
    pub action: &'static str,
    pub writes: bool,
    /// Only calls that change nothing are repeated here. The core repeats the rest.
    pub attempts: u32,
    /// For each attempt, from asking for credentials to the end of the reply.
    pub deadline: Duration,
    /// EC2's documented bucket for the action, or a cautious guess for other services.
    pub allowance: Allowance,
}

impl Operation {
    const fn read(service: Service, action: &'static str) -> Self {
        let allowance = Allowance { burst: 100.0, per_second: 20.0 };
        Self { service, action, writes: false, attempts: 3, deadline: Duration::from_secs(15), allowance }
    }

    const fn write(service: Service, action: &'static str) -> Self {
        Self { writes: true, attempts: 1, ..Self::read(service, action) }.paced(50.0, 5.0)
    }

    const fn paced(self, burst: f64, per_second: f64) -> Self {
        Self { allowance: Allowance { burst, per_second }, ..self }
    }

    const fn within(self, millis: u64) -> Self {
        Self { deadline: Duration::from_millis(millis), ..self }
    }

    const fn once(self) -> Self {
        Self { attempts: 1, ..self }
    }

    /// The action as an IAM policy names it.
    pub fn permission(&self) -> String {
        format!("{}:{}", self.service.names().1, self.action.trim_end_matches("Batch"))
    }
}

use Service::{Ec2, Eks, Iam, Pricing, Sqs, Ssm, ZonalShift};

pub const PROBE: Operation = DESCRIBE_INSTANCE_TYPES.within(3_800).once();
pub const DESCRIBE_INSTANCE_TYPES: Operation = Operation::read(Ec2, "DescribeInstanceTypes");
pub const DESCRIBE_OFFERINGS: Operation = Operation::read(Ec2, "DescribeInstanceTypeOfferings");
pub const DESCRIBE_SPOT_PRICES: Operation = Operation::read(Ec2, "DescribeSpotPriceHistory");
pub const DESCRIBE_SUBNETS: Operation = Operation::read(Ec2, "DescribeSubnets");
pub const DESCRIBE_SECURITY_GROUPS: Operation = Operation::read(Ec2, "DescribeSecurityGroups");
pub const DESCRIBE_IMAGES: Operation = Operation::read(Ec2, "DescribeImages").within(30_000);
pub const DESCRIBE_RESERVATIONS: Operation = Operation::read(Ec2, "DescribeCapacityReservations");
pub const DESCRIBE_PLACEMENT_GROUPS: Operation = Operation::read(Ec2, "DescribePlacementGroups");
pub const DESCRIBE_TEMPLATES: Operation = Operation::read(Ec2, "DescribeLaunchTemplates");
pub const DESCRIBE_INSTANCES: Operation = Operation::read(Ec2, "DescribeInstances");
pub const DESCRIBE_STATUS: Operation = Operation::read(Ec2, "DescribeInstanceStatus");
pub const CREATE_TEMPLATE: Operation = Operation::write(Ec2, "CreateLaunchTemplate");
pub const DELETE_TEMPLATE: Operation = Operation::write(Ec2, "DeleteLaunchTemplate");
pub const CREATE_FLEET: Operation = Operation::write(Ec2, "CreateFleet").within(30_000);
pub const RUN_INSTANCES: Operation = Operation::write(Ec2, "RunInstances").paced(5.0, 2.0);
pub const TERMINATE_INSTANCES: Operation = Operation::write(Ec2, "TerminateInstances").paced(100.0, 5.0);
pub const CREATE_TAGS: Operation = Operation::write(Ec2, "CreateTags").paced(100.0, 10.0);
pub const DESCRIBE_CLUSTER: Operation = Operation::read(Eks, "DescribeCluster");
pub const GET_PARAMETER: Operation = Operation::read(Ssm, "GetParameter");
pub const GET_PRODUCTS: Operation = Operation::read(Pricing, "GetProducts").within(30_000);
pub const GET_MANAGED_RESOURCE: Operation = Operation::read(ZonalShift, "GetManagedResource").within(5_000);
pub const GET_PROFILE: Operation = Operation::read(Iam, "GetInstanceProfile");
pub const LIST_PROFILES: Operation = Operation::read(Iam, "ListInstanceProfiles");
pub const CREATE_PROFILE: Operation = Operation::write(Iam, "CreateInstanceProfile");
pub const DELETE_PROFILE: Operation = Operation::write(Iam, "DeleteInstanceProfile");
pub const ADD_ROLE: Operation = Operation::write(Iam, "AddRoleToInstanceProfile");
pub const REMOVE_ROLE: Operation = Operation::write(Iam, "RemoveRoleFromInstanceProfile");
pub const GET_QUEUE_URL: Operation = Operation::read(Sqs, "GetQueueUrl");
pub const RECEIVE_MESSAGE: Operation = Operation::read(Sqs, "ReceiveMessage").within(30_000).once();
pub const DELETE_MESSAGES: Operation = Operation::write(Sqs, "DeleteMessageBatch").paced(1000.0, 300.0);

/// `TerminateInstances` also draws one token for each instance from this bucket.
pub const TERMINATED_INSTANCES: Allowance = Allowance { burst: 1000.0, per_second: 20.0 };
