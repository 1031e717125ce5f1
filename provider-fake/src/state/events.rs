//! The EventBridge events that reach every queue.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{State, machines::Serial};
use crate::Span;

impl State {
    pub(super) fn announce_state(&mut self, serial: Serial) {
        let state = self.machines.get(serial).map(|machine| machine.record.state.name());
        self.announce(serial, "EC2 Instance State-change Notification", json!({"state": state}));
    }

    pub(super) fn announce_interruption(&mut self, serial: Serial, spot: bool) {
        let kind = match spot {
            true => "EC2 Spot Instance Interruption Warning",
            false => "EC2 Capacity Reservation Instance Interruption Warning",
        };
        self.announce(serial, kind, json!({"instance-action": "terminate"}));
    }

    pub(super) fn announce_rebalance(&mut self, serial: Serial) {
        self.announce(serial, "EC2 Instance Rebalance Recommendation", json!({}));
    }

    pub(super) fn announce_maintenance(&mut self, serial: Serial, at: Timestamp) {
        const CODE: &str = "AWS_EC2_INSTANCE_STOP_SCHEDULED";
        let Some(id) = self.machines.get(serial).map(|machine| machine.record.id.clone()) else { return };
        let http_date = |time: Timestamp| time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let detail = json!({
            "eventArn": format!("arn:{}:health:{}::event/EC2/{CODE}/{CODE}_{id}", self.partition(), self.world.region),
            "service": "EC2",
            "eventTypeCode": CODE,
            "eventTypeCategory": "scheduledChange",
            "startTime": http_date(at),
            "endTime": http_date(at + Span::seconds(7200)),
            "eventDescription": [{"language": "en_US", "latestDescription": "The instance is running on degraded hardware and will be stopped."}],
            "affectedEntities": [{"entityValue": id}],
        });
        self.publish("aws.health", "AWS Health Event", &id, &detail);
    }

    fn announce(&mut self, serial: Serial, kind: &str, mut detail: Value) {
        let Some(machine) = self.machines.get(serial).filter(|_| !self.queues.is_empty()) else { return };
        detail["instance-id"] = machine.record.id.as_str().into();
        let arn = self.arn("ec2", format_args!("instance/{}", machine.record.id));
        self.publish("aws.ec2", kind, &arn, &detail);
    }

    fn publish(&mut self, source: &str, kind: &str, resource: &str, detail: &Value) {
        let id = self.chatter.uuid();
        let event = json!({
            "version": "0",
            "id": id,
            "detail-type": kind,
            "source": source,
            "account": self.world.account,
            "time": format!("{:.0}", self.now),
            "region": self.world.region,
            "resources": [resource],
            "detail": detail,
        });
        let body: Arc<str> = event.to_string().into();
        for queue in self.queues.values_mut() {
            queue.send(id.clone(), body.clone(), self.now, self.now);
        }
    }
}
