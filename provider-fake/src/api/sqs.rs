//! SQS standard queues, over JSON.

use std::time::Duration;

use md5::{Digest, Md5};
use serde_json::{Map, Value, json};

use super::{
    Operation, Request,
    error::Outcome,
    fail, gate,
    params::{Params, invalid},
};
use crate::{
    Span,
    fault::Quirk,
    state::{
        State, Timer,
        queues::{Message, Queue, Receipt},
    },
};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::json("ChangeMessageVisibility", change_visibility, "QueueUrl ReceiptHandle VisibilityTimeout"),
    Operation::json("CreateQueue", create_queue, "QueueName Attributes"),
    Operation::json("DeleteMessage", delete_message, "QueueUrl ReceiptHandle"),
    Operation::json("DeleteMessageBatch", delete_message_batch, "QueueUrl Entries"),
    Operation::json("DeleteQueue", delete_queue, "QueueUrl"),
    Operation::json("GetQueueAttributes", get_queue_attributes, "QueueUrl AttributeNames"),
    Operation::json("GetQueueUrl", get_queue_url, "QueueName QueueOwnerAWSAccountId"),
    Operation::json("ListQueues", list_queues, "QueueNamePrefix"),
    Operation::json("PurgeQueue", purge_queue, "QueueUrl"),
    Operation::json(
        "ReceiveMessage",
        receive_message,
        "QueueUrl MaxNumberOfMessages VisibilityTimeout WaitTimeSeconds AttributeNames MessageSystemAttributeNames MessageAttributeNames",
    ),
    Operation::json("SendMessage", send_message, "QueueUrl MessageBody DelaySeconds"),
];

const MAX_QUEUES: usize = 1000;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_VISIBILITY_SECONDS: u32 = 12 * 3600;

pub(super) fn queue_name(params: Params<'_>) -> Option<&str> {
    params.text("QueueUrl")?.rsplit('/').next()
}

fn queue<'a>(state: &'a mut State, request: &Request) -> Outcome<&'a mut Queue> {
    request.params().required("QueueUrl")?;
    queue_name(request.params()).and_then(|name| state.queues.get_mut(name)).ok_or_else(no_queue)
}

fn no_queue() -> super::error::ApiError {
    fail!("QueueDoesNotExist", "The specified queue does not exist.")
}

fn url(state: &State, request: &Request, name: &str) -> String {
    format!("http://{}/{}/{name}", request.authority, state.world.account)
}

/// How long the request would wait for a message, if it is a receive and there is none.
pub(crate) fn long_poll(state: &mut State, request: &Request) -> Option<Duration> {
    let now = state.now;
    let queue = queue(state, request).ok().filter(|_| request.operation.name == "ReceiveMessage")?;
    let seconds = request.params().number_in("WaitTimeSeconds", 0..=20).ok()?.unwrap_or(queue.wait_seconds);
    (seconds > 0 && !queue.has_visible(now)).then(|| Duration::from_secs(seconds.into()))
}

fn new_queue(state: &mut State, name: &str, queue: Queue) -> Outcome<()> {
    if name.len() > 80 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(invalid("QueueName", name));
    }
    if state.queues.len() >= MAX_QUEUES {
        return Err(fail!("OverLimit", "The fake cloud holds at most {MAX_QUEUES} queues."));
    }
    state.queues.insert(name.into(), queue);
    Ok(())
}

fn create_queue(state: &mut State, request: &Request) -> Outcome<Value> {
    let (name, attributes) = (request.params().required("QueueName")?, request.params().at("Attributes"));
    let known = "VisibilityTimeout MessageRetentionPeriod ReceiveMessageWaitTimeSeconds DelaySeconds SqsManagedSseEnabled";
    attributes.only(&[known]).map_err(|error| fail!("InvalidAttributeName", "{}", error.message))?;
    let mut queue = Queue::new(state.now);
    let existing = state
        .queues
        .get(name)
        .map(|it| [it.visibility_seconds, it.retention_seconds, it.wait_seconds, it.delay_seconds]);
    let settings = [
        (&mut queue.visibility_seconds, 0..=MAX_VISIBILITY_SECONDS),
        (&mut queue.retention_seconds, 60..=14 * 24 * 3600),
        (&mut queue.wait_seconds, 0..=20),
        (&mut queue.delay_seconds, 0..=900),
    ];
    for (index, (key, (setting, range))) in known.split(' ').zip(settings).enumerate() {
        let Some(value) = attributes.number_in(key, range)? else { continue };
        if existing.is_some_and(|existing| existing[index] != value) {
            return Err(fail!(
                "QueueNameExists",
                "A queue already exists with the same name and a different value for attribute {key}"
            ));
        }
        *setting = value;
    }
    if existing.is_none() {
        new_queue(state, name, queue)?;
    }
    Ok(json!({"QueueUrl": url(state, request, name)}))
}

fn get_queue_url(state: &mut State, request: &Request) -> Outcome<Value> {
    let name = request.params().required("QueueName")?;
    match state.queues.contains_key(name) {
        true => {}
        false if state.is_adopting() => new_queue(state, name, Queue::for_events(state.now))?,
        false => return Err(no_queue()),
    }
    Ok(json!({"QueueUrl": url(state, request, name)}))
}

fn list_queues(state: &mut State, request: &Request) -> Outcome<Value> {
    let prefix = request.params().text("QueueNamePrefix").unwrap_or_default();
    let names = state.queues.keys().filter(|name| name.starts_with(prefix));
    Ok(listing("QueueUrls", names.map(|name| url(state, request, name).into()).collect()))
}

/// SQS leaves an empty list out.
fn listing(key: &str, items: Vec<Value>) -> Value {
    if items.is_empty() { json!({}) } else { json!({key: items}) }
}

fn delete_queue(state: &mut State, request: &Request) -> Outcome<Value> {
    queue_name(request.params()).and_then(|name| state.queues.remove(name)).ok_or_else(no_queue)?;
    Ok(json!({}))
}

fn purge_queue(state: &mut State, request: &Request) -> Outcome<Value> {
    queue(state, request)?.purge();
    Ok(json!({}))
}

/// Those of the attributes that are asked for.
fn chosen<const N: usize>(all: [(&str, String); N], asked: &[&str]) -> Map<String, Value> {
    let wanted = all.into_iter().filter(|(name, _)| asked.contains(&"All") || asked.contains(name));
    wanted.map(|(name, value)| (name.into(), value.into())).collect()
}

fn get_queue_attributes(state: &mut State, request: &Request) -> Outcome<Value> {
    let (now, arn) = (state.now, state.arn("sqs", queue_name(request.params()).unwrap_or_default()));
    let queue = queue(state, request)?;
    let (visible, hidden) = queue.depth(now);
    let all = [
        ("QueueArn", arn),
        ("ApproximateNumberOfMessages", visible.to_string()),
        ("ApproximateNumberOfMessagesNotVisible", hidden.to_string()),
        ("CreatedTimestamp", queue.created.as_second().to_string()),
        ("VisibilityTimeout", queue.visibility_seconds.to_string()),
        ("MessageRetentionPeriod", queue.retention_seconds.to_string()),
        ("ReceiveMessageWaitTimeSeconds", queue.wait_seconds.to_string()),
        ("DelaySeconds", queue.delay_seconds.to_string()),
    ];
    let asked: Vec<&str> = request.params().texts("AttributeNames").collect();
    if let Some(unknown) =
        asked.iter().find(|name| **name != "All" && all.iter().all(|(known, _)| known != *name))
    {
        return Err(fail!(
            "InvalidAttributeName",
            "The attribute {unknown} is unknown, or not supported by the fake cloud."
        ));
    }
    Ok(json!({"Attributes": chosen(all, &asked)}))
}

fn md5(body: &str) -> String {
    hex::encode(Md5::digest(body))
}

fn send_message(state: &mut State, request: &Request) -> Outcome<Value> {
    let (now, id, body) = (state.now, state.chatter.uuid(), request.params().required("MessageBody")?);
    if body.len() > MAX_BODY_BYTES {
        return Err(fail!("InvalidParameterValue", "Message must be shorter than {MAX_BODY_BYTES} bytes."));
    }
    let queue = queue(state, request)?;
    let visible_at = now
        + Span::seconds(request.params().number_in("DelaySeconds", 0..=900)?.unwrap_or(queue.delay_seconds));
    queue.send(id.clone(), body.into(), now, visible_at);
    state.set_timer(visible_at, Timer::Wake);
    Ok(json!({"MessageId": id, "MD5OfMessageBody": md5(body)}))
}

fn receive_message(state: &mut State, request: &Request) -> Outcome<Value> {
    let (now, params) = (state.now, request.params());
    params.number_in("WaitTimeSeconds", 0..=20)?;
    let most = params.number_in("MaxNumberOfMessages", 1..=10)?.unwrap_or(1);
    let queue = queue(state, request)?;
    let hidden = params
        .number_in("VisibilityTimeout", 0..=MAX_VISIBILITY_SECONDS)?
        .unwrap_or(queue.visibility_seconds);
    let received = queue.receive(most, now, now + Span::seconds(hidden));
    if !received.is_empty() {
        state.set_timer(now + Span::seconds(hidden), Timer::Wake);
    }
    let asked: Vec<&str> =
        params.texts("AttributeNames").chain(params.texts("MessageSystemAttributeNames")).collect();
    let describe = |(receipt, message): (Receipt, Message)| {
        let all = [
            ("SenderId", state.world.account.clone()),
            ("SentTimestamp", message.sent_at.as_millisecond().to_string()),
            ("ApproximateReceiveCount", message.receives.to_string()),
            (
                "ApproximateFirstReceiveTimestamp",
                message.first_received.unwrap_or(now).as_millisecond().to_string(),
            ),
        ];
        let handle = format!("AQEB{:x}-{:x}", receipt.message, receipt.delivery);
        let mut described = json!({"MessageId": message.id, "ReceiptHandle": handle, "MD5OfBody": md5(&message.body), "Body": message.body});
        if !asked.is_empty() {
            described["Attributes"] = chosen(all, &asked).into();
        }
        described
    };
    Ok(listing("Messages", received.into_iter().map(describe).collect()))
}

fn receipt(params: Params) -> Outcome<Receipt> {
    let handle = params.required("ReceiptHandle")?;
    let parse = || {
        let (message, delivery) = handle.strip_prefix("AQEB")?.split_once('-')?;
        Some(Receipt {
            message: u64::from_str_radix(message, 16).ok()?,
            delivery: u32::from_str_radix(delivery, 16).ok()?,
        })
    };
    parse().ok_or_else(|| {
        fail!(
            "ReceiptHandleIsInvalid",
            "The input receipt handle \"{handle}\" is not a valid receipt handle."
        )
    })
}

fn delete(state: &mut State, request: &Request, entry: Params) -> Outcome<()> {
    queue(state, request)?;
    let receipt = receipt(entry)?;
    if !gate::has_quirk(state, request, Quirk::DuplicateMessage) {
        queue(state, request)?.delete(receipt);
    }
    Ok(())
}

fn delete_message(state: &mut State, request: &Request) -> Outcome<Value> {
    delete(state, request, request.params()).map(|()| json!({}))
}

fn delete_message_batch(state: &mut State, request: &Request) -> Outcome<Value> {
    queue(state, request)?;
    let entries = request.params().list("Entries");
    let ids = entries.clone().map(|entry| entry.required("Id")).collect::<Outcome<Vec<_>>>()?;
    match ids.len() {
        0 => return Err(fail!("EmptyBatchRequest", "There should be at least one entry in the request.")),
        11.. => {
            return Err(fail!(
                "TooManyEntriesInBatchRequest",
                "Maximum number of entries per request are 10."
            ));
        }
        _ if (1..ids.len()).any(|index| ids[..index].contains(&ids[index])) => {
            return Err(fail!(
                "BatchEntryIdsNotDistinct",
                "Two or more batch entries in the request have the same Id."
            ));
        }
        _ => {}
    }
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for (id, entry) in ids.into_iter().zip(entries) {
        match delete(state, request, entry) {
            Ok(()) => successful.push(json!({"Id": id})),
            Err(error) => failed
                .push(json!({"Id": id, "SenderFault": true, "Code": error.code, "Message": error.message})),
        }
    }
    Ok(json!({"Successful": successful, "Failed": failed}))
}

fn change_visibility(state: &mut State, request: &Request) -> Outcome<Value> {
    let seconds =
        request.params().number_in("VisibilityTimeout", 0..=MAX_VISIBILITY_SECONDS)?.unwrap_or_default();
    let until = state.now + Span::seconds(seconds);
    if !queue(state, request)?.hide(receipt(request.params())?, until) {
        return Err(fail!("MessageNotInflight", "The message referred to isn't in flight."));
    }
    state.set_timer(until, Timer::Wake);
    Ok(json!({}))
}
