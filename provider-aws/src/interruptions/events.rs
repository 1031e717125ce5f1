//! The EventBridge events that arrive in the interruption queue.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tenon_provider_api::{Interruption, Urgency};

#[derive(Deserialize)]
struct Envelope {
    version: String,
    source: String,
    #[serde(rename = "detail-type")]
    detail_type: String,
    #[serde(default)]
    time: Value,
    detail: Value,
}

pub struct Event {
    /// The metrics' `message_type`.
    pub kind: &'static str,
    pub time: Option<Timestamp>,
    pub interruptions: Vec<Interruption>,
}

/// `None` for a message that is malformed or of no concern.
pub fn parse(body: &str) -> Option<Event> {
    use Urgency::{Advisory, Drain};
    let envelope: Envelope =
        serde_json::from_str(body).ok().filter(|envelope: &Envelope| envelope.version == "0")?;
    let text = |field: &str| envelope.detail[field].as_str();
    let (kind, reason, urgency, message) = match (envelope.source.as_str(), envelope.detail_type.as_str()) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => (
            "spot_interrupted",
            "SpotInterrupted",
            Drain,
            "EC2 will reclaim the spot instance in two minutes",
        ),
        ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => (
            "capacity_reservation_interrupted",
            "CapacityReservationInstanceInterrupted",
            Drain,
            "the owner of the instance's capacity reservation is reclaiming it",
        ),
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => (
            "rebalance_recommendation",
            "SpotRebalanceRecommendation",
            Advisory,
            "the spot instance is likely to be reclaimed soon",
        ),
        ("aws.ec2", "EC2 Instance State-change Notification") => match text("state")?.to_lowercase().as_str()
        {
            "stopping" | "stopped" => {
                ("instance_stopped", "InstanceStopping", Drain, "the instance is stopping")
            }
            "shutting-down" | "terminated" => {
                ("instance_terminated", "InstanceTerminating", Drain, "the instance is terminating")
            }
            _ => return None,
        },
        ("aws.health", "AWS Health Event")
            if (text("service")?, text("eventTypeCategory")?) == ("EC2", "scheduledChange") =>
        {
            ("scheduled_change", "InstanceUnhealthy", Drain, "AWS has scheduled maintenance of the instance")
        }
        _ => return None,
    };
    let entities = envelope.detail["affectedEntities"].as_array().into_iter().flatten();
    let instances = entities.filter_map(|entity| entity["entityValue"].as_str()).chain(text("instance-id"));
    let interruptions = instances.map(|instance| Interruption {
        instance: instance.into(),
        reason: reason.into(),
        message: message.to_owned(),
        urgency,
        sold_out: kind.ends_with("_interrupted"),
        receipt: None,
    });
    let time = envelope.time.as_str().and_then(|time| time.parse().ok());
    Some(Event { kind, time, interruptions: interruptions.collect() })
}
