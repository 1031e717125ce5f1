//! Which service and operation an HTTP request is for. They all share one port.

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use serde_json::{Value, json};

use super::{
    Protocol, Request,
    error::{ApiError, Outcome},
    fail,
    params::{Params, parse_form},
};
use crate::Service;

/// How much of an unknown action's name is kept.
const MAX_NAME_CHARACTERS: usize = 100;

/// A request that names nothing that the cloud can do.
pub(crate) struct Unroutable {
    pub service: Service,
    pub action: String,
    pub error: ApiError,
}

pub(crate) fn parse_body(service: Service, body: &[u8]) -> Outcome<Value> {
    match service.protocol() {
        _ if body.is_empty() => Ok(Value::Null),
        Protocol::Ec2 | Protocol::Query => parse_form(body),
        Protocol::Json | Protocol::Rest => {
            serde_json::from_slice(body).map_err(|error| fail!("SerializationException", "{error}"))
        }
    }
}

pub(crate) fn route(http: &http::Request<Bytes>) -> Result<Request, Box<Unroutable>> {
    let header = |name: &str| http.headers().get(name).and_then(|value| value.to_str().ok());
    let authority = http
        .uri()
        .authority()
        .map(|authority| authority.as_str())
        .or(header(HOST.as_str()))
        .unwrap_or_default();
    // "Credential=KEY/DATE/REGION/SERVICE/aws4_request"
    let credential = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once("Credential="));
    let mut scope = credential.into_iter().flat_map(|(_, scope)| scope.split('/'));
    let (access_key, signed_for) = (scope.next(), scope.nth(2));

    let (service, action, parameters) =
        identify(http, header("x-amz-target"), signed_for.and_then(Service::named));
    let checked = parameters.and_then(|parameters| {
        if let Some(other) = signed_for.filter(|name| Service::named(name).is_none()) {
            return Err(fail!("InvalidAction", "The fake cloud does not serve {other}."));
        }
        if action.is_empty() {
            return Err(fail!(
                "MissingAction",
                "This is the fake cloud's AWS endpoint. Its page is at /_fake/."
            ));
        }
        Ok((service.operation(&action)?, parameters))
    });
    match checked {
        Ok((operation, parameters)) => {
            let (access_key, authority) = (access_key.map(String::from), authority.into());
            Ok(Request { service, operation, parameters, access_key, authority, by_owner: false })
        }
        Err(error) => Err(Box::new(Unroutable { service, action, error })),
    }
}

/// The signature's scope is only a hint: web identity calls are unsigned.
fn identify(
    http: &http::Request<Bytes>,
    target: Option<&str>,
    signed_for: Option<Service>,
) -> (Service, String, Outcome<Value>) {
    let name = |action: &str| action.chars().take(MAX_NAME_CHARACTERS).collect::<String>();
    let (body, path) = (http.body(), http.uri().path());
    if let Some(target) = target {
        let (service, action) = match target.split_once('.') {
            Some(("AmazonSSM", action)) => (Service::Ssm, action),
            Some(("AmazonSQS", action)) => (Service::Sqs, action),
            Some(("AWSPriceListService", action)) => (Service::Pricing, action),
            _ => (Service::Ssm, target),
        };
        return (service, name(action), parse_body(service, body));
    }
    let decode =
        |segment: &str| form_urlencoded::parse(segment.as_bytes()).map(|(key, _)| key).collect::<String>();
    match (http.method().as_str(), &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
        ("GET", ["clusters"]) => return (Service::Eks, "ListClusters".into(), Ok(Value::Null)),
        ("GET", ["clusters", cluster]) => {
            return (Service::Eks, "DescribeCluster".into(), Ok(json!({"name": decode(cluster)})));
        }
        ("GET", ["managedresources", arn]) => {
            return (
                Service::ArcZonalShift,
                "GetManagedResource".into(),
                Ok(json!({"resourceIdentifier": decode(arn)})),
            );
        }
        (method, _) => {
            if let Some(rest @ (Service::Eks | Service::ArcZonalShift)) = signed_for {
                return (rest, name(&format!("{method} {path}")), Ok(Value::Null));
            }
        }
    }
    let form =
        parse_form(if body.is_empty() { http.uri().query().unwrap_or_default().as_bytes() } else { body });
    let params = form.as_ref().map_or(Params::NONE, Params);
    let action = name(params.text("Action").unwrap_or_default());
    let service = match params.text("Version") {
        Some("2011-06-15") => Service::Sts,
        Some("2010-05-08") => Service::Iam,
        Some("2012-11-05") => {
            return (
                Service::Iam,
                action,
                Err(fail!("InvalidAction", "The fake cloud serves SQS over JSON only; use a newer client.")),
            );
        }
        Some(_) => Service::Ec2,
        None => [Service::Sts, Service::Iam]
            .into_iter()
            .find(|service| service.operation(&action).is_ok())
            .unwrap_or(Service::Ec2),
    };
    (service, action, form)
}
