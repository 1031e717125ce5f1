//! The garbage collector, and the emptying of deleted namespaces.

use serde_json::json;

use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::NAMESPACES;
use crate::sim::api::{FOREGROUND, Store};

/// Whether an object had owners and none of them is there to stay.
pub fn is_orphan(store: &Store, object: &Object) -> bool {
    let owners = &object.meta.owner_references;
    !owners.is_empty()
        && owners.iter().all(|owner| store.by_uid(&owner.uid).is_none_or(|it| awaits_dependents(it)))
}

pub fn awaits_dependents(object: &Object) -> bool {
    object.is_deleting() && object.meta.finalizers.iter().any(|name| name == FOREGROUND)
}

pub fn collect(store: &mut Store, object: &Object) {
    let has_home =
        !object.resource.namespaced || store.get(NAMESPACES, &Key::global(&object.key.namespace)).is_some();
    if !has_home || is_orphan(store, object) {
        store.discard(object);
    }
    if !awaits_dependents(object) {
        return;
    }
    let mut blocked = false;
    for dependent in store.dependents(&object.meta.uid) {
        if is_orphan(store, &dependent) {
            let mut owners = dependent.meta.owner_references.iter();
            blocked |= owners.any(|owner| owner.uid == object.meta.uid && owner.block_owner_deletion);
            if !dependent.is_deleting() {
                let has_dependents = !store.dependents(&dependent.meta.uid).is_empty();
                let policy = if has_dependents { "Foreground" } else { "Background" };
                let _ = store.delete(&dependent, &json!({"propagationPolicy": policy}));
            }
        }
    }
    if !blocked {
        let others: Vec<_> = object.meta.finalizers.iter().filter(|name| *name != FOREGROUND).collect();
        store.edit(object, |json| json["metadata"]["finalizers"] = json!(others));
    }
}
