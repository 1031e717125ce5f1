//! SSM parameters: the account's own, and the public ones that name node images.

use serde_json::{Value, json};

use super::{Operation, Request, error::Outcome, fail};
use crate::state::{State, resources::Parameter};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::json("DeleteParameter", delete_parameter, "Name"),
    Operation::json("GetParameter", get_parameter, "Name WithDecryption"),
    Operation::json("GetParameters", get_parameters, "Names WithDecryption"),
    Operation::json("PutParameter", put_parameter, "Name Value Type Overwrite Description DataType Tier"),
];

const MAX_PARAMETERS: usize = 10_000;
const MAX_VALUE_BYTES: usize = 8192;

/// A parameter can be named by its ARN.
fn plain_name(name: &str) -> &str {
    name.split_once(":parameter").filter(|_| name.starts_with("arn:")).map_or(name, |(_, path)| path)
}

pub(super) fn parameter_arn(state: &State, name: &str) -> String {
    let name = plain_name(name);
    let account = if name.starts_with("/aws/service/") { "" } else { &state.world.account };
    format!(
        "arn:{}:ssm:{}:{account}:parameter/{}",
        state.partition(),
        state.world.region,
        name.trim_start_matches('/')
    )
}

fn lookup(state: &mut State, name: &str) -> Option<Value> {
    let name = plain_name(name);
    let own = state
        .resources
        .parameters
        .get(name)
        .or_else(|| state.resources.parameters.get(name.strip_prefix('/')?));
    let Parameter { value, kind, version, modified } = match own {
        Some(own) => own.clone(),
        None => {
            let id = state.public_image(name)?;
            Parameter {
                modified: state.resources.images.get(&id)?.created,
                value: id,
                kind: "String".into(),
                version: 1,
            }
        }
    };
    Some(json!({
        "Name": name,
        "Type": kind,
        "Value": value,
        "Version": version,
        "LastModifiedDate": modified.as_second(),
        "ARN": parameter_arn(state, name),
        "DataType": "text",
    }))
}

fn get_parameter(state: &mut State, request: &Request) -> Outcome<Value> {
    let name = request.params().required("Name")?;
    let parameter =
        lookup(state, name).ok_or_else(|| fail!("ParameterNotFound", "Parameter {name} not found."))?;
    Ok(json!({"Parameter": parameter}))
}

fn get_parameters(state: &mut State, request: &Request) -> Outcome<Value> {
    let names = request.params().texts("Names");
    if !(1..=10).contains(&names.clone().count()) {
        return Err(fail!("ValidationException", "Value at 'names' must have from 1 to 10 members"));
    }
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for name in names {
        match lookup(state, name) {
            Some(parameter) => found.push(parameter),
            None => unknown.push(name),
        }
    }
    Ok(json!({"Parameters": found, "InvalidParameters": unknown}))
}

fn put_parameter(state: &mut State, request: &Request) -> Outcome<Value> {
    let params = request.params();
    let (name, value) = (params.required("Name")?, params.required("Value")?);
    let kind = params.choice("Type", &["String", "StringList", "SecureString"])?.into();
    let parameters = &mut state.resources.parameters;
    let version = parameters.get(name).map_or(1, |old| old.version + 1);
    if name.starts_with("/aws/") {
        return Err(fail!("AccessDeniedException", "No access to reserved parameter name: {name}."));
    } else if name.len() > 2048 || value.len() > MAX_VALUE_BYTES {
        return Err(fail!(
            "ValidationException",
            "A name is limited to 2048 characters and a value to {MAX_VALUE_BYTES}."
        ));
    } else if version > 1 && !params.is_true("Overwrite") {
        return Err(fail!(
            "ParameterAlreadyExists",
            "The parameter already exists. To overwrite it, set the overwrite option."
        ));
    } else if version == 1 && parameters.len() >= MAX_PARAMETERS {
        return Err(fail!("ParameterLimitExceeded", "The account has {MAX_PARAMETERS} parameters."));
    }
    parameters.insert(name.into(), Parameter { value: value.into(), kind, version, modified: state.now });
    Ok(json!({"Version": version, "Tier": "Standard"}))
}

fn delete_parameter(state: &mut State, request: &Request) -> Outcome<Value> {
    let name = request.params().required("Name")?;
    state
        .resources
        .parameters
        .remove(name)
        .ok_or_else(|| fail!("ParameterNotFound", "Parameter {name} not found."))?;
    Ok(json!({}))
}
