//! Reporting what changed between two versions of an object's conditions.

use super::{Engine, Severity};
use crate::api::Conditions;
use crate::api::keys::condition::{DRIFTED, READY};
use crate::state::{Kind, Meta};
use crate::time::between;

impl Engine {
    pub(super) fn note_transitions(
        &mut self,
        kind: Kind,
        meta: &Meta,
        before: &Conditions,
        after: Option<&Conditions>,
    ) {
        let name = kind.resource(&self.provider).kind.to_lowercase();
        let Some(after) = after else {
            return self.metrics.object_gone(&name, between(meta.deleted.unwrap_or(self.now), self.now));
        };
        for condition in after.iter() {
            let earlier = before.get(&condition.name);
            if earlier.is_some_and(|earlier| earlier.status == condition.status) {
                continue;
            }
            self.metrics.condition_changed(&name, earlier, condition);
            // A claim's other conditions change many times as a matter of course.
            if kind != Kind::NodeClaim && earlier.is_some()
                || condition.name == DRIFTED
                || condition.name == READY && earlier.is_some()
            {
                let message =
                    format!("Now {:?} ({}). {}", condition.status, condition.reason, condition.message);
                self.tell(kind, meta, Severity::Normal, &condition.name, message.trim_end());
            }
        }
    }
}
