//! AWS's errors, and their form on the wire for each protocol.

use bytes::Bytes;
use http::Response;
use serde_json::json;

use super::{Protocol, xml::Xml};
use crate::{Effect, Fault, Service, fault::active::Subject};

pub(crate) type Outcome<T> = Result<T, ApiError>;

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub code: String,
    pub message: String,
    /// Overrides the code's usual status.
    status: Option<u16>,
}

/// The codes that say a pool has no room. A fleet reports them inside its 200.
const CAPACITY_CODES: &[&str] = &[
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientHostCapacity",
    "InsufficientReservedInstanceCapacity",
    "InsufficientFreeAddressesInSubnet",
    "UnfulfillableCapacity",
    "MaxSpotInstanceCountExceeded",
    "MaxFleetCountExceeded",
    "VcpuLimitExceeded",
    "InstanceLimitExceeded",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "InvalidFleetConfiguration",
    "Unsupported",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
];

/// Codes with their status and usual message. Any other is a 400.
#[rustfmt::skip]
const CODES: &[(&str, u16, &str)] = &[
    ("AccessDenied", 403, "The caller is not authorized to perform this action."),
    ("AccessDeniedException", 400, "The caller is not authorized to perform this action."),
    ("AuthFailure", 401, "AWS was not able to validate the provided access credentials"),
    ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", 403, "The provided credentials do not have permission to create the service-linked role for EC2 Spot Instances."),
    ("DeleteConflict", 409, "The entity has attached subordinate entities."),
    ("DryRunOperation", 412, "Request would have succeeded, but DryRun flag is set."),
    ("EntityAlreadyExists", 409, "The entity already exists."),
    ("ExpiredToken", 403, "The security token included in the request is expired"),
    ("ExpiredTokenException", 400, "The security token included in the request is expired"),
    ("IDPCommunicationError", 400, "The identity provider could not be reached."),
    ("IDPRejectedClaim", 403, "The identity provider rejected the claim."),
    ("IdempotentParameterMismatch", 400, "Arguments on this idempotent request are inconsistent with arguments used in previous request(s)."),
    ("InsufficientCapacity", 500, "There is not enough capacity to fulfill your request."),
    ("InsufficientHostCapacity", 500, "There is not enough capacity to fulfill your Dedicated Host request."),
    ("InsufficientInstanceCapacity", 500, "Insufficient capacity."),
    ("InsufficientReservedInstanceCapacity", 500, "Not enough available Reserved Instances to satisfy your request."),
    ("InternalError", 500, "An internal error has occurred"),
    ("InternalErrorException", 500, "An internal error has occurred"),
    ("InternalFailure", 500, "The request processing has failed because of an unknown error, exception or failure."),
    ("InternalServerError", 500, "An error occurred on the server side."),
    ("InvalidAMIID.NotFound", 400, "The image id does not exist"),
    ("InvalidClientTokenId", 403, "The security token included in the request is invalid."),
    ("InvalidGroup.NotFound", 400, "The security group does not exist"),
    ("InvalidIdentityToken", 400, "The web identity token could not be validated."),
    ("InvalidInstanceID.NotFound", 400, "The instance ID does not exist"),
    ("InvalidLaunchTemplateName.NotFoundException", 400, "The specified launch template does not exist."),
    ("InvalidParameterValue", 400, "A parameter's value is not valid."),
    ("InvalidSubnetID.NotFound", 400, "The subnet ID does not exist"),
    ("LimitExceeded", 409, "The request would exceed the account's limits."),
    ("MaxFleetCountExceeded", 400, "You have reached the limit on the number of fleets."),
    ("MaxSpotInstanceCountExceeded", 400, "Max spot instance count exceeded"),
    ("NoSuchEntity", 404, "The entity cannot be found."),
    ("OptInRequired", 403, "You are not subscribed to this service."),
    ("RegionDisabledException", 403, "STS is not activated in this region for the account."),
    ("RequestEntityTooLarge", 413, "The request is too large."),
    ("RequestExpired", 400, "Request has expired."),
    ("RequestLimitExceeded", 503, "Request limit exceeded."),
    ("RequestThrottled", 403, "The request was denied due to request throttling."),
    ("ReservationCapacityExceeded", 400, "The requested reservation does not have sufficient compatible and available capacity for this request."),
    ("ResourceNotFoundException", 404, "The resource could not be found."),
    ("ServerException", 500, "An error occurred on the server side."),
    ("ServiceFailure", 500, "The request processing has failed because of an unknown error, exception or failure."),
    ("ServiceUnavailable", 503, "The service is unavailable. Please try again shortly."),
    ("ServiceUnavailableException", 503, "The service is unavailable. Please try again shortly."),
    ("SignatureDoesNotMatch", 403, "The request signature we calculated does not match the signature you provided."),
    ("Throttling", 400, "Rate exceeded"),
    ("ThrottlingException", 400, "Rate exceeded"),
    ("TooManyRequestsException", 429, "Too Many Requests"),
    ("UnauthorizedOperation", 403, "You are not authorized to perform this operation."),
    ("Unavailable", 503, "The server is overloaded and can't handle the request."),
    ("UnfulfillableCapacity", 400, "Unable to fulfill capacity due to your request configuration. Please adjust your request and try again."),
    ("VcpuLimitExceeded", 400, "You have requested more vCPU capacity than your current vCPU limit allows for the instance bucket that the specified instance type belongs to."),
];

/// Further 400s, listed so that a near miss of one is taken for a slip.
const OTHER_CODES: &str = "IdempotentInstanceTerminated IncorrectInstanceState InvalidAction InvalidAMIID.Malformed \
    InvalidAMIID.Unavailable InvalidFleetConfig InvalidInstanceID.Malformed InvalidLaunchTemplateId.NotFound \
    InvalidInstanceID InvalidLaunchTemplateName.AlreadyExistsException InvalidParameter \
    InvalidParameterCombination \
    InvalidUserData.Malformed MaxTemplateLimitExceeded MissingParameter OperationNotPermitted ParameterNotFound \
    QueueDoesNotExist TagLimitExceeded ValidationError ValidationException VolumeLimitExceeded";

pub(crate) fn known_codes() -> impl Iterator<Item = &'static str> {
    CODES.iter().map(|(code, ..)| *code).chain(CAPACITY_CODES.iter().copied()).chain(OTHER_CODES.split(' '))
}

fn usual(code: &str) -> (u16, &'static str) {
    let known = CODES.iter().find(|(known, ..)| *known == code);
    known.map_or((400, "The request failed."), |&(_, status, message)| (status, message))
}

pub(crate) fn is_capacity_code(code: &str) -> bool {
    CAPACITY_CODES.contains(&code)
}

/// Whether a fault refuses single pools of a launch, and not the whole call.
pub(crate) fn is_pool_error(fault: &Fault) -> bool {
    let Effect::Error { code, .. } = &fault.effect else { return false };
    let is_configuration =
        code.starts_with("Invalid") && !code.starts_with("InvalidLaunchTemplate") && usual(code).0 == 400;
    is_capacity_code(code) || (is_configuration && fault.matches.has_subject())
}

impl ApiError {
    pub fn new(code: &str, message: String) -> Self {
        Self { code: code.into(), message, status: None }
    }

    /// With the code's usual message.
    pub fn plain(code: &str) -> Self {
        Self::new(code, usual(code).1.into())
    }

    pub fn for_pool(code: &str, pool: Subject) -> Self {
        let Subject { instance_type, zone, .. } = pool;
        let message = match code {
            "InsufficientInstanceCapacity" if pool.capacity_type == crate::CapacityType::Spot => {
                "There is no Spot capacity available that matches your request.".into()
            }
            "InsufficientInstanceCapacity" => format!(
                "We currently do not have sufficient {instance_type} capacity in the Availability Zone you requested ({zone})."
            ),
            "InsufficientFreeAddressesInSubnet" => {
                format!(
                    "There are not enough free addresses in the subnet in {zone} to satisfy the requested number of instances."
                )
            }
            "Unsupported" | "InvalidFleetConfiguration" => format!(
                "Your requested instance type ({instance_type}) is not supported in your requested Availability Zone ({zone})."
            ),
            _ => usual(code).1.into(),
        };
        Self::new(code, message)
    }

    /// The error that a fault names, if it names one.
    pub fn injected(fault: &Fault, pool: Option<Subject>) -> Option<Self> {
        let Effect::Error { code, message, status } = &fault.effect else { return None };
        let usual = pool.map_or_else(|| Self::plain(code), |pool| Self::for_pool(code, pool));
        Some(Self { code: usual.code, message: message.clone().unwrap_or(usual.message), status: *status })
    }

    pub fn throttled(service: Service) -> Self {
        Self::plain(match service {
            Service::Ec2 => "RequestLimitExceeded",
            Service::Sts | Service::Iam => "Throttling",
            Service::Sqs => "RequestThrottled",
            Service::Eks => "TooManyRequestsException",
            _ => "ThrottlingException",
        })
    }

    pub fn internal(service: Service) -> Self {
        Self::plain(match service {
            Service::Ec2 => "InternalError",
            Service::Iam => "ServiceFailure",
            Service::Ssm => "InternalServerError",
            Service::Eks => "ServerException",
            Service::Pricing => "InternalErrorException",
            _ => "InternalFailure",
        })
    }

    /// Shared checks speak EC2's codes; this gives the service's own.
    pub(super) fn in_dialect(mut self, service: Service) -> Self {
        let is_validation =
            matches!(self.code.as_str(), "MissingParameter" | "InvalidParameterValue" | "UnknownParameter");
        self.code = match service {
            Service::Sts | Service::Iam if is_validation => "ValidationError".into(),
            Service::Ssm if is_validation => "ValidationException".into(),
            Service::Pricing if is_validation => "InvalidParameterException".into(),
            _ => self.code,
        };
        self
    }

    pub fn status(&self, service: Service) -> u16 {
        self.status.unwrap_or(match (service.protocol(), self.code.as_str()) {
            (Protocol::Rest, "AccessDeniedException" | "ExpiredTokenException") => 403,
            (Protocol::Rest, "UnknownOperationException") => 404,
            (Protocol::Rest, "ThrottlingException") => 429,
            (_, code) => usual(code).0,
        })
    }

    pub fn to_response(&self, service: Service, request_id: &str) -> Response<Bytes> {
        let (Self { code, message, .. }, status) = (self, self.status(service));
        let blame = if status < 500 { "Sender" } else { "Receiver" };
        let mut xml = Xml::query();
        xml.splice(super::XML_DECLARATION);
        let (body, header) = match service.protocol() {
            Protocol::Ec2 => {
                xml.node("Response", |xml| {
                    xml.node("Errors", |xml| {
                        xml.node("Error", |xml| xml.put("Code", code).put("Message", message))
                    })
                    .put("RequestID", request_id)
                });
                (xml.finish(), None)
            }
            Protocol::Query => {
                xml.splice(&format!(r#"<ErrorResponse xmlns="{}">"#, service.namespace()))
                    .node("Error", |xml| xml.put("Type", blame).put("Code", code).put("Message", message))
                    .put("RequestId", request_id)
                    .splice("</ErrorResponse>");
                (xml.finish(), None)
            }
            Protocol::Json if service == Service::Sqs => {
                let legacy = match code.as_str() {
                    "QueueDoesNotExist" => "AWS.SimpleQueueService.NonExistentQueue",
                    "QueueNameExists" => "QueueAlreadyExists",
                    "MessageNotInflight" => "AWS.SimpleQueueService.MessageNotInflight",
                    "AccessDeniedException" => "AccessDenied",
                    same => same,
                };
                let body = json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": message});
                (body.to_string(), Some(("x-amzn-query-error", format!("{legacy};{blame}"))))
            }
            Protocol::Json => (json!({"__type": code, "Message": message}).to_string(), None),
            Protocol::Rest => {
                (json!({"message": message}).to_string(), Some(("x-amzn-errortype", code.clone())))
            }
        };
        let mut response = super::respond(service, status, request_id, body);
        if let Some((name, Ok(value))) = header.map(|(name, value)| (name, value.try_into())) {
            response.headers_mut().insert(name, value);
        }
        response
    }
}
