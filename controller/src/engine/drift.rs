//! Whether a node is still what its pool and class would launch.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use tenon_provider_api::{Notice, ResolvedClass, SmolStr, labels};

use super::Engine;
use super::writes::MetaPatch;
use crate::api::keys::{self, condition};
use crate::api::{ConditionStatus, Conditions, GoDuration};
use crate::state::{Claim, Meta, Pool};
use crate::time::after;

/// A catalogue can lag behind a type that has just been launched.
const TYPE_GRACE: Duration = Duration::from_hours(1);

/// A digest of a pool or class, as it stands in an annotation on it and on its claims.
pub struct Stamp {
    key: String,
    hash: String,
    /// Names the recipe. Hashes of different recipes are never compared.
    version: SmolStr,
}

impl Stamp {
    /// Covers the template but for its requirements, which are checked against the node's labels.
    pub fn of_pool(pool: &Pool) -> Self {
        let (metadata, spec) = (&pool.spec.template.metadata, &pool.spec.template.spec);
        let seconds = |duration: &GoDuration| duration.get().map(|length| length.as_secs());
        let class = &spec.node_class_ref;
        let covered = json!([
            metadata.labels,
            metadata.annotations,
            BTreeSet::from_iter(spec.taints.iter().map(ToString::to_string)),
            BTreeSet::from_iter(spec.startup_taints.iter().map(ToString::to_string)),
            [&class.group, &class.kind, &class.name],
            seconds(&spec.expire_after),
            spec.termination_grace_period.as_ref().and_then(seconds),
        ]);
        let hash = hex::encode(&Sha256::digest(covered.to_string())[..8]);
        Self { key: keys::POOL_HASH.into(), hash, version: SmolStr::new_static("tenon-1") }
    }

    fn version_key(&self) -> String {
        format!("{}-version", self.key)
    }

    pub fn annotations(&self) -> [(SmolStr, String); 2] {
        [(SmolStr::new(&self.key), self.hash.clone()), (self.version_key().into(), self.version.to_string())]
    }

    pub fn apply(&self, patch: &mut MetaPatch) {
        self.annotations().iter().for_each(|(key, value)| _ = patch.annotation(key, Some(value)));
    }

    fn has_the_recipe_of(&self, claim: &Meta) -> bool {
        claim.annotation(&self.version_key()) == Some(&self.version)
    }

    fn differs_from(&self, claim: &Meta) -> bool {
        self.has_the_recipe_of(claim) && claim.annotation(&self.key).is_some_and(|hash| hash != self.hash)
    }
}

/// The class or the instance is not known just now, so the claim's condition stays as it is.
struct CannotTell;

impl Engine {
    pub(super) fn class_stamp(&self, class: &ResolvedClass) -> Option<Stamp> {
        let key = format!("{}-hash", self.provider.node_class.label());
        Some(Stamp { key, hash: class.spec_hash.clone()?, version: class.spec_hash_version.clone() })
    }

    /// Adopts a claim that another recipe hashed, such as Karpenter's. It is taken to be current,
    /// unless it was already marked as having drifted from that very object.
    pub(super) fn restamp(&self, patch: &mut MetaPatch, claim: &Claim) {
        let of_pool = self.cluster.pool_of(claim).map(|pool| (Stamp::of_pool(pool), "NodePoolDrifted"));
        let of_class = self.usable_class(claim.class()).ok().and_then(|class| self.class_stamp(class));
        let marked = claim.status.conditions.get(condition::DRIFTED).map(|drifted| drifted.reason.as_str());
        for (stamp, reason) in of_pool.into_iter().chain(of_class.map(|stamp| (stamp, "NodeClassDrift"))) {
            if stamp.has_the_recipe_of(&claim.meta) {
                continue;
            }
            if marked == Some(reason) {
                patch.annotation(&stamp.version_key(), Some(&stamp.version));
            } else {
                stamp.apply(patch);
            }
        }
    }

    pub(super) fn note_drift(&self, claim: &Claim, conditions: &mut Conditions) {
        if claim.meta.annotation(keys::LAUNCH_ATTEMPT).is_some() {
            return;
        }
        match self.drift(claim) {
            Ok(Some(drift)) => {
                conditions.set(
                    condition::DRIFTED,
                    ConditionStatus::True,
                    &drift.reason,
                    &drift.message,
                    self.now,
                );
            }
            Ok(None) => conditions.remove(condition::DRIFTED),
            Err(CannotTell) => {}
        }
    }

    /// By its condition, and by its pool and class as they are now.
    pub(super) fn is_still_drifted(&self, claim: &Claim) -> bool {
        claim.is(condition::DRIFTED) && !matches!(self.drift(claim), Ok(None))
    }

    fn drift(&self, claim: &Claim) -> Result<Option<Notice>, CannotTell> {
        let drifted = |reason: &str, message: String| Ok(Some(Notice::new(reason, message)));
        let pool = self.cluster.pool_of(claim).ok_or(CannotTell)?;
        if Stamp::of_pool(pool).differs_from(&claim.meta) {
            return drifted(
                "NodePoolDrifted",
                format!("the template of NodePool {} has changed", pool.meta.name),
            );
        }
        let instance_type = self.type_of(claim);
        let label = |key: &SmolStr| {
            let key = self.provider.label_aliases.get(key).unwrap_or(key);
            claim
                .meta
                .labels
                .get(key)
                .or_else(|| instance_type.as_ref()?.labels.get(key))
                .map(SmolStr::as_str)
        };
        let class = self.usable_class(claim.class()).map_err(|_| CannotTell)?;
        if let Some(broken) =
            pool.spec.template.spec.requirements.iter().find(|rule| !rule.allows(label(&rule.key)))
        {
            return drifted(
                "RequirementsDrifted",
                format!("it does not meet its NodePool's requirement {broken}"),
            );
        }
        if instance_type.is_none() && after(claim.meta.created, TYPE_GRACE) < self.now {
            let name = claim.meta.label(labels::INSTANCE_TYPE).unwrap_or_default();
            return drifted("InstanceTypeNotFound", format!("its node class no longer offers {name}"));
        }
        if self.class_stamp(class).is_some_and(|stamp| stamp.differs_from(&claim.meta)) {
            return drifted("NodeClassDrift", format!("the node class {} has changed", class.name));
        }
        let drift = (self.drift_rule)(class, self.instance_of(claim).ok_or(CannotTell)?);
        Ok(drift.map(|drift| Notice::new(&drift.reason, drift.message)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn hash(edit: impl FnOnce(&mut Value)) -> String {
        let mut pool = json!({"metadata": {"name": "default"}, "spec": {"template": {"spec": {
            "nodeClassRef": {"group": "example.com", "kind": "Class", "name": "default"},
            "requirements": [],
            "taints": [{"key": "a", "effect": "NoSchedule"}, {"key": "b", "value": "1", "effect": "NoExecute"}],
        }}}});
        edit(&mut pool["spec"]["template"]["spec"]);
        Stamp::of_pool(&serde_json::from_value(pool).unwrap()).hash
    }

    /// A change to this value would replace every node of every cluster. Change the version with it.
    #[test]
    fn the_recipe_is_fixed() {
        assert_eq!(hash(|_| {}), "2b95a657b3a61131");
    }

    #[test]
    fn spelling_and_requirements_do_not_drift_a_node_but_a_taint_does() {
        let plain = hash(|_| {});
        assert_eq!(hash(|spec| spec["expireAfter"] = "43200m".into()), plain);
        assert_eq!(hash(|spec| spec["startupTaints"] = json!([])), plain);
        assert_eq!(hash(|spec| spec["taints"].as_array_mut().unwrap().reverse()), plain);
        assert_eq!(hash(|spec| spec["requirements"] = json!([{"key": "size", "operator": "Exists"}])), plain);
        assert_ne!(hash(|spec| spec["taints"][1]["value"] = "2".into()), plain);
    }
}
