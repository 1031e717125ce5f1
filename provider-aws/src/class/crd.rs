//! The `EC2NodeClass` CRD: the shape comes from our types, and the rules from the table here.
//! It accepts, defaults and refuses what Karpenter's does, quirks included.

use itertools::Itertools;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::spec::is_empty;
use super::status::Status;
use super::{Family, MetadataOptions, Spec};
use crate::tags;

const QUANTITY: &str = concat!(
    r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))",
    r"(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?",
);
const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
const PERCENTAGE: &str = r"(\d{1,2}(\.\d{1,2})?|100(\.0{1,2})?)%";
const VOLUME_SIZE: &str = concat!(
    "^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi",
    "|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G",
    "|([1-9]|[1-5][0-7]|58)?Ti",
    "|([1-9]|[1-5][0-9]|6[0-4])?T)$",
);
const SIGNALS: &str = "['memory.available', 'nodefs.available', 'nodefs.inodesFree', \
                       'imagefs.available', 'imagefs.inodesFree', 'pid.available']";

pub fn crd() -> Value {
    let mut spec = Schema::of::<Spec>();
    constrain_selectors(&mut spec);
    constrain_images(&mut spec);
    constrain_instances(&mut spec);
    constrain_kubelet(&mut spec);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "ec2nodeclasses.karpenter.k8s.aws"},
        "spec": {
            "group": "karpenter.k8s.aws",
            "scope": "Cluster",
            "names": {
                "kind": "EC2NodeClass",
                "listKind": "EC2NodeClassList",
                "plural": "ec2nodeclasses",
                "singular": "ec2nodeclass",
                "shortNames": ["ec2nc", "ec2ncs"],
                "categories": ["karpenter"],
            },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Ready", "type": "string", "jsonPath": READY},
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                    {"name": "Role", "type": "string", "jsonPath": ".spec.role", "priority": 1},
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": "The AWS settings of the nodes that a NodePool launches.",
                    "properties": {
                        "apiVersion": {"type": "string"},
                        "kind": {"type": "string"},
                        "metadata": {"type": "object"},
                        "spec": spec.0,
                        "status": status().0,
                    },
                }},
            }],
        },
    })
}

fn constrain_selectors(spec: &mut Schema) {
    spec.at("").set("required", ["amiSelectorTerms", "securityGroupSelectorTerms", "subnetSelectorTerms"]);
    for kind in ["subnet", "securityGroup", "ami", "capacityReservation"] {
        spec.at(&format!("{kind}SelectorTerms")).set("maxItems", 30);
        spec.at(&format!("{kind}SelectorTerms.[].tags"))
            .set("maxProperties", 20)
            .rule("self.all(k, k != '' && self[k] != '')", "a selector's tags need both a key and a value");
    }
    spec.at("subnetSelectorTerms")
        .rule("self.size() > 0", "give at least one term")
        .rule("self.all(t, has(t.tags) || has(t.id))", "each term needs tags or an id")
        .rule("!self.all(t, has(t.id) && has(t.tags))", "an id must stand alone in its term");
    spec.at("subnetSelectorTerms.[].id").set("pattern", "subnet-[0-9a-z]+");
    spec.at("securityGroupSelectorTerms")
        .rule("self.size() > 0", "give at least one term")
        .rule("self.all(t, has(t.tags) || has(t.id) || has(t.name))", "each term needs tags, an id or a name")
        .rule("!self.all(t, has(t.id) && (has(t.tags) || has(t.name)))", "an id must stand alone in its term")
        .rule(
            "!self.all(t, has(t.name) && (has(t.tags) || has(t.id)))",
            "a name must stand alone in its term",
        );
    spec.at("securityGroupSelectorTerms.[].id").set("pattern", "sg-[0-9a-z]+");
    spec.at("capacityReservationSelectorTerms")
        .rule(
            "self.all(t, has(t.tags) || has(t.id) || has(t.instanceMatchCriteria))",
            "each term needs tags, an id or instanceMatchCriteria",
        )
        .rule(
            "!self.all(t, has(t.id) && (has(t.tags) || has(t.ownerID) || has(t.instanceMatchCriteria)))",
            "the list must not be empty, and an id must stand alone in its term",
        );
    constrain_reservation(spec, "capacityReservationSelectorTerms");
    spec.at("placementGroupSelector").rule("has(self.name) != has(self.id)", "give either a name or an id");
    spec.at("placementGroupSelector.id").set("pattern", "^pg-[0-9a-z]+$");
    spec.at("placementGroupSelector.name").set("minLength", 1);
}

fn constrain_reservation(schema: &mut Schema, list: &str) {
    schema.at(&format!("{list}.[].id")).set("pattern", "^cr-[0-9a-z]+$");
    schema.at(&format!("{list}.[].ownerID")).set("pattern", "^[0-9]{12}$");
    schema.at(&format!("{list}.[].instanceMatchCriteria")).set("enum", ["open", "targeted"]);
}

fn constrain_images(spec: &mut Schema) {
    spec.at("amiSelectorTerms")
        .set("minItems", 1)
        .rule(
            "self.all(t, has(t.alias) || has(t.id) || has(t.name) || has(t.tags) || has(t.ssmParameter))",
            "each term needs an alias, an id, a name, tags or an ssmParameter",
        )
        .rule(
            "self.all(t, !has(t.id) || !(has(t.alias) || has(t.name) || has(t.owner) || has(t.tags)))",
            "an id must stand alone in its term",
        )
        .rule(
            "self.all(t, !has(t.alias) || !(has(t.id) || has(t.name) || has(t.owner) || has(t.tags)))",
            "an alias must stand alone in its term",
        )
        .rule("self.size() == 1 || self.all(t, !has(t.alias))", "an alias must be the only term");
    spec.at("amiSelectorTerms.[].id").set("pattern", "ami-[0-9a-z]+");
    let aliases = Family::ALIASED.map(|family| family.name().to_lowercase());
    spec.at("amiSelectorTerms.[].alias")
        .set("maxLength", 30)
        .rule(
            &format!("self.matches('^({})@.+$')", aliases.join("|")),
            &format!("write family@version, where the family is one of {}", aliases.join(", ")),
        )
        .rule(
            "!self.startsWith('windows') || self.matches('^[^@]+@latest(@|$)')",
            "Windows images have only the version latest",
        );
    spec.at("").rule(
        "has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",
        "set amiFamily, or an alias in amiSelectorTerms",
    );
    for (family, alias) in Family::ALIASED.map(Family::name).into_iter().zip(aliases) {
        spec.at("").rule(
            &format!(
                "!has(self.amiFamily) || self.amiFamily == '{family}' || self.amiFamily == 'Custom' || \
                 !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('{alias}@'))"
            ),
            &format!("with the alias {alias}, amiFamily can only be {family} or Custom"),
        );
    }
}

fn constrain_instances(spec: &mut Schema) {
    spec.at("")
        .rule("has(self.role) != has(self.instanceProfile)", "set exactly one of role and instanceProfile");
    for field in ["role", "instanceProfile"] {
        spec.at(field).rule("self != ''", "must not be empty");
    }
    spec.at("tags").rule("self.all(k, k != '')", "a tag needs a key").rule(
        "self.all(k, !k.startsWith('kubernetes.io/cluster'))",
        "tags under kubernetes.io/cluster are the controller's to set",
    );
    for key in [tags::CLUSTER, tags::NODE_POOL, tags::NODE_CLAIM, tags::NODE_CLASS] {
        spec.at("tags")
            .rule(&format!("!('{key}' in self)"), &format!("the tag {key} is the controller's to set"));
    }

    spec.at("blockDeviceMappings").set("maxItems", 50).rule(
        "self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1",
        "only one mapping can be the rootVolume",
    );
    spec.at("blockDeviceMappings.[].ebs")
        .rule("has(self.volumeSize) || has(self.snapshotID)", "give a volumeSize or a snapshotID")
        .rule(
            "!has(self.volumeInitializationRate) || (has(self.snapshotID) && self.snapshotID != '')",
            "volumeInitializationRate needs a snapshotID",
        );
    spec.at("blockDeviceMappings.[].ebs.volumeSize").set("pattern", VOLUME_SIZE);
    spec.at("blockDeviceMappings.[].ebs.volumeInitializationRate").between(100, 300);
    spec.at("blockDeviceMappings.[].ebs.volumeType")
        .set("enum", ["standard", "io1", "io2", "gp2", "sc1", "st1", "gp3"]);

    spec.at("metadataOptions").set("default", json!(MetadataOptions::default()));
    spec.at("metadataOptions.httpTokens").set("enum", ["required", "optional"]);
    spec.at("metadataOptions.httpPutResponseHopLimit").between(1, 64);
    for switch in [
        "metadataOptions.httpEndpoint",
        "metadataOptions.httpProtocolIPv6",
        "cpuOptions.nestedVirtualization",
    ] {
        spec.at(switch).set("enum", ["enabled", "disabled"]);
    }

    spec.at("networkInterfaces")
        .set("maxItems", 150)
        .rule(
            "self.size() == 0 || \
             self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0 && i.interfaceType == 'interface')",
            "device 0 of card 0 must be listed, with the interfaceType interface",
        )
        .rule(
            "self.all(i, self.exists_one(j, \
             i.networkCardIndex == j.networkCardIndex && i.deviceIndex == j.deviceIndex))",
            "each device of a card can be listed only once",
        )
        .rule(
            "self.all(i, i.interfaceType != 'efa-only' || \
             self.exists_one(j, i.networkCardIndex == j.networkCardIndex && j.interfaceType == 'efa-only'))",
            "a card can have only one efa-only interface",
        );
    spec.at("networkInterfaces.[].interfaceType").set("enum", ["interface", "efa-only"]);
    for count in
        ["networkInterfaces.[].networkCardIndex", "networkInterfaces.[].deviceIndex", "ipPrefixCount"]
    {
        spec.at(count).set("minimum", 0);
    }
    let timeouts =
        [("tcpEstablishedTimeout", 60, 432_000), ("udpStreamTimeout", 60, 180), ("udpTimeout", 30, 60)];
    let any_timeout = timeouts.iter().map(|(field, ..)| format!("has(self.{field})")).join(" || ");
    spec.at("connectionTracking").rule(&any_timeout, "give at least one timeout");
    for (field, least, most) in timeouts {
        spec.at(&format!("connectionTracking.{field}")).between(least, most);
    }
}

fn constrain_kubelet(spec: &mut Schema) {
    spec.at("kubelet").set("x-kubernetes-preserve-unknown-fields", true).rule(
        "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || \
         self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
        "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent",
    );
    for (one, other) in
        [("evictionSoft", "evictionSoftGracePeriod"), ("evictionSoftGracePeriod", "evictionSoft")]
    {
        spec.at("kubelet").rule(
            &format!("!has(self.{one}) || self.{one}.all(s, has(self.{other}) && s in self.{other})"),
            &format!("each signal in {one} must also be in {other}"),
        );
    }
    for field in ["evictionHard", "evictionSoft", "evictionSoftGracePeriod"] {
        spec.at(&format!("kubelet.{field}"))
            .rule(&format!("self.all(s, s in {SIGNALS})"), &format!("the signals are {SIGNALS}"));
    }
    for field in ["evictionHard", "evictionSoft"] {
        spec.at(&format!("kubelet.{field}.*")).set("pattern", format!("^({PERCENTAGE}|{QUANTITY})?$"));
    }
    for field in ["kubeReserved", "systemReserved"] {
        spec.at(&format!("kubelet.{field}"))
            .rule(
                "self.all(r, r == 'cpu' || r == 'memory' || r == 'ephemeral-storage' || r == 'pid')",
                "only cpu, memory, ephemeral-storage and pid can be reserved",
            )
            .rule("self.all(r, !self[r].startsWith('-'))", "a reservation cannot be negative");
        spec.at(&format!("kubelet.{field}.*")).set("pattern", format!("^{QUANTITY}$"));
    }
    spec.at("kubelet.maxPods").set("minimum", 0);
    spec.at("kubelet.podsPerCore").set("minimum", 0);
    spec.at("kubelet.imageGCHighThresholdPercent").between(0, 100);
    spec.at("kubelet.imageGCLowThresholdPercent").between(0, 100);
}

fn status() -> Schema {
    let mut status = Schema::of::<Status>();
    constrain_reservation(&mut status, "capacityReservations");
    status.at("capacityReservations.[].endTime").set("format", "date-time");
    for (field, values) in
        [("reservationType", ["default", "capacity-block"]), ("state", ["active", "expiring"])]
    {
        status.at(&format!("capacityReservations.[].{field}")).set("enum", values).set("default", values[0]);
    }
    status.at("amis.[].requirements.[].values").set("x-kubernetes-list-type", "atomic");
    let type_pattern = concat!(
        r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?",
        "(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$"
    );
    let reason_pattern = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";
    status.0["properties"]["conditions"] = json!({"type": "array", "items": {
        "type": "object",
        "required": ["lastTransitionTime", "message", "reason", "status", "type"],
        "properties": {
            "lastTransitionTime": {"type": "string", "format": "date-time"},
            "message": {"type": "string", "maxLength": 32768},
            "observedGeneration": {"type": "integer", "format": "int64", "minimum": 0},
            "reason": {"type": "string", "minLength": 1, "maxLength": 1024, "pattern": reason_pattern},
            "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
            "type": {"type": "string", "maxLength": 316, "pattern": type_pattern},
        },
    }});
    status
}

struct Schema(Value);

impl Schema {
    fn of<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::openapi3().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        tidy(&mut schema);
        Self(schema)
    }

    /// The node at a dotted path, in which `[]` stands for a list's items and `*` for a map's values.
    fn at(&mut self, path: &str) -> Node<'_> {
        Node(path.split_terminator('.').fold(&mut self.0, |node, step| match step {
            "[]" => &mut node["items"],
            "*" => &mut node["additionalProperties"],
            field => &mut node["properties"][field],
        }))
    }
}

/// Leaves nothing nullable, so that the API server drops a null, and no default that says nothing.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match (keyword.as_str(), value) {
        ("nullable" | "title", _) => false,
        ("default", value) => !(is_empty(value) || value.is_boolean() || value.is_object()),
        ("enum", Value::Array(values)) => {
            values.retain(|value| !value.is_null());
            true
        }
        ("properties", Value::Object(properties)) => {
            properties.values_mut().for_each(tidy);
            true
        }
        (_, value) => {
            tidy(value);
            true
        }
    });
}

struct Node<'a>(&'a mut Value);

impl Node<'_> {
    fn set(self, keyword: &str, value: impl Into<Value>) -> Self {
        self.0[keyword] = value.into();
        self
    }

    fn between(self, least: i64, most: i64) -> Self {
        self.set("minimum", least).set("maximum", most)
    }

    fn rule(self, rule: &str, message: &str) -> Self {
        let mut rules = self.0["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
        rules.push(json!({"rule": rule, "message": message}));
        self.set("x-kubernetes-validations", rules)
    }
}
