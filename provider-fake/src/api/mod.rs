//! AWS's wire protocols: from an HTTP request to an operation on the state, and back.

mod access;
mod ec2;
mod eks;
pub(crate) mod error;
pub(crate) mod gate;
mod iam;
pub(crate) mod idempotency;
mod paging;
pub(crate) mod params;
pub(crate) mod policy;
mod pricing;
mod routing;
pub(crate) mod sqs;
mod ssm;
mod sts;
pub(crate) mod tags;
mod xml;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;

pub(crate) use self::routing::{parse_body, route};
use self::{
    error::{ApiError, Outcome},
    params::Params,
    xml::Xml,
};
use crate::{Error, Service, fault::active::CallKind, state::State};

/// An [`ApiError`] from a code and a format string.
macro_rules! fail {
    ($code:expr, $($message:tt)+) => {
        $crate::api::error::ApiError::new($code, format!($($message)+))
    };
}
pub(crate) use fail;

const XML_DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

pub(crate) struct Operation {
    pub name: &'static str,
    /// The top-level parameters that it takes, separated by spaces. Any other is refused.
    parameters: &'static str,
    handler: Handler,
}

enum Handler {
    Xml(fn(&mut State, &Request, &mut Xml) -> Outcome<()>),
    Json(fn(&mut State, &Request) -> Outcome<Value>),
}

impl Operation {
    const fn xml(
        name: &'static str,
        handler: fn(&mut State, &Request, &mut Xml) -> Outcome<()>,
        parameters: &'static str,
    ) -> Self {
        Self { name, parameters, handler: Handler::Xml(handler) }
    }

    const fn json(
        name: &'static str,
        handler: fn(&mut State, &Request) -> Outcome<Value>,
        parameters: &'static str,
    ) -> Self {
        Self { name, parameters, handler: Handler::Json(handler) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Ec2,
    Query,
    Json,
    Rest,
}

impl Service {
    fn protocol(self) -> Protocol {
        match self {
            Self::Ec2 | Self::Dns => Protocol::Ec2,
            Self::Sts | Self::Iam => Protocol::Query,
            Self::Ssm | Self::Sqs | Self::Pricing => Protocol::Json,
            Self::Eks | Self::ArcZonalShift => Protocol::Rest,
        }
    }

    fn namespace(self) -> &'static str {
        match self {
            Self::Sts => "https://sts.amazonaws.com/doc/2011-06-15/",
            Self::Iam => "https://iam.amazonaws.com/doc/2010-05-08/",
            _ => "http://ec2.amazonaws.com/doc/2016-11-15/",
        }
    }

    fn operations(self) -> &'static [Operation] {
        match self {
            Self::Ec2 => ec2::OPERATIONS,
            Self::Sts => sts::OPERATIONS,
            Self::Iam => iam::OPERATIONS,
            Self::Ssm => ssm::OPERATIONS,
            Self::Sqs => sqs::OPERATIONS,
            Self::Eks => eks::OPERATIONS,
            Self::Pricing => pricing::OPERATIONS,
            Self::ArcZonalShift => eks::ZONAL_SHIFT_OPERATIONS,
            Self::Dns => &[],
        }
    }

    /// The operations that the fake cloud supports.
    pub fn actions(self) -> impl Iterator<Item = &'static str> {
        self.operations().iter().map(|operation| operation.name)
    }

    fn operation(self, action: &str) -> Outcome<&'static Operation> {
        self.operations().iter().find(|operation| operation.name == action).ok_or_else(|| {
            let xml = matches!(self.protocol(), Protocol::Ec2 | Protocol::Query);
            let code = if xml { "InvalidAction" } else { "UnknownOperationException" };
            fail!(code, "The action {action} is not valid for {self}, or not supported by the fake cloud.")
        })
    }
}

/// A call to an operation that exists.
pub(crate) struct Request {
    pub service: Service,
    pub operation: &'static Operation,
    parameters: Value,
    access_key: Option<String>,
    /// The host and port that the client used.
    authority: String,
    /// Made through the control API, so that no fault or policy applies.
    by_owner: bool,
}

impl Request {
    pub fn params(&self) -> Params<'_> {
        Params(&self.parameters)
    }

    pub fn is_dry_run(&self) -> bool {
        self.params().is_true("DryRun")
    }

    pub fn kind(&self) -> CallKind {
        let Self { service, by_owner, .. } = *self;
        CallKind { service, action: self.operation.name, dry_run: self.is_dry_run(), by_owner }
    }

    fn is_launch(&self) -> bool {
        matches!(self.operation.name, "CreateFleet" | "RunInstances")
    }

    /// Ends a dry run, once whatever it checks has passed.
    fn stop_if_dry(&self) -> Outcome<()> {
        if self.is_dry_run() { Err(ApiError::plain("DryRunOperation")) } else { Ok(()) }
    }
}

/// Carries out a request that the [`gate`] has let through, and gives the reply's body.
pub(crate) fn execute(state: &mut State, request: &Request, request_id: &str) -> Outcome<String> {
    let (service, Operation { name, parameters, handler }) = (request.service, request.operation);
    let mut run = || {
        let common = match service.protocol() {
            Protocol::Ec2 => "Action Version DryRun",
            Protocol::Query => "Action Version",
            Protocol::Json | Protocol::Rest => "",
        };
        request.params().only(&[parameters, common])?;
        if !request.is_launch() && *name != "CreateLaunchTemplate" {
            request.stop_if_dry()?;
        }
        let handler = match handler {
            Handler::Json(handler) => return Ok(handler(state, request)?.to_string()),
            Handler::Xml(handler) => handler,
        };
        let mut xml = if service == Service::Ec2 { Xml::ec2() } else { Xml::query() };
        xml.splice(XML_DECLARATION).splice(&format!(r#"<{name}Response xmlns="{}">"#, service.namespace()));
        if service == Service::Ec2 {
            handler(state, request, xml.put("requestId", request_id))?;
        } else {
            let mut result = Xml::query();
            handler(state, request, &mut result)?;
            if let Some(result) = Some(result.finish()).filter(|result| !result.is_empty()) {
                xml.node(&format!("{name}Result"), |xml| xml.splice(&result));
            }
            xml.node("ResponseMetadata", |xml| xml.put("RequestId", request_id));
        }
        xml.splice(&format!("</{name}Response>"));
        Ok(xml.finish())
    };
    run().map_err(|error: ApiError| error.in_dialect(service))
}

pub(crate) fn call_as_owner(
    state: &mut State,
    service: Service,
    action: &str,
    parameters: Value,
) -> Result<String, Error> {
    let reply = service.operation(action).and_then(|operation| {
        let authority = format!("{service}.{}.fake-aws.test", state.world.region);
        let request = Request { service, operation, parameters, access_key: None, authority, by_owner: true };
        execute(state, &request, "owner")
    });
    state.journal.take_notes();
    reply.map_err(|ApiError { code, message, .. }| Error::Call { code, message })
}

pub(crate) fn respond(service: Service, status: u16, request_id: &str, body: String) -> Response<Bytes> {
    let content_type = match service.protocol() {
        Protocol::Ec2 | Protocol::Query => "text/xml;charset=UTF-8",
        Protocol::Json if service == Service::Sqs => "application/x-amz-json-1.0",
        Protocol::Json => "application/x-amz-json-1.1",
        Protocol::Rest => "application/json",
    };
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Ok(id) = request_id.try_into() {
        response.headers_mut().insert("x-amzn-requestid", id);
    }
    response
}
