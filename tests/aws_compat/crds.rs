//! Both sets of CRDs are installed side by side in a real API server, which is then offered every
//! field of a valid object with each of many values. Its answers must be the same.

use futures::{StreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use serde_json::{Value, json};
use tenon_e2e::local::LocalCluster;

use crate::{karpenters_crds, our_crds, yaml};

const CONDITIONS: &str = "conditions: [{type: Ready, status: 'True', reason: Ready, message: '',
    lastTransitionTime: '2027-01-01T00:00:00Z'}]";

const CLAIM_SPEC: &str = "
    nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default},
    requirements: [{key: team, operator: In, values: ['1', '2']}],
    taints: [{key: a, effect: NoSchedule}],
    startupTaints: [{key: b, effect: NoSchedule}]";

const CLASS_SPEC: &str = "
    role: nodes, amiFamily: AL2023,
    amiSelectorTerms: [{name: base}],
    subnetSelectorTerms: [{tags: {a: b}}],
    securityGroupSelectorTerms: [{tags: {a: b}}],
    capacityReservationSelectorTerms: [{tags: {a: b}}],
    placementGroupSelector: {name: near},
    blockDeviceMappings: [{ebs: {volumeSize: 20Gi}}, {rootVolume: true}],
    networkInterfaces: [{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}],
    kubelet: {imageGCLowThresholdPercent: 50, evictionSoft: {memory.available: 5%},
      evictionSoftGracePeriod: {memory.available: 1m}}";

const CLASS_STATUS: &str = "
    subnets: [{id: s, zone: z}], securityGroups: [{id: g}], amis: [{id: i, requirements: [{key: k,
      operator: In}]}],
    capacityReservations: [{id: cr-1, availabilityZone: z, instanceMatchCriteria: open, instanceType: t,
      ownerID: '123456789012'}]";

/// Values for texts that have a rule, around the edges of every such rule.
const TEXTS: &str = "['', x, 'a b', -1, '-1', '0', '5', 5%, 100%, 101%, 5.555%, 1.5Gi, 1e3, 20Gi, 59001Gi,
    64000G, 57Ti, 19Ti, 59Ti, Ti, 65T,
    1h, 1h30m, 90s, 1h0m0s, 1.5h, 1d, Never, '@daily', '0 9 * * mon', '* *', a/b, a/b/c, A.b/c, -a,
    ami-1, xami-1x, sg-1, subnet-1, cr-1, pg-1, '123456789012', '2027-01-01T00:00:00Z',
    al2023@latest, al2@v1, 'al2023@', ubuntu@latest, windows2022@latest, windows2022@v1,
      bottlerocket@v1.2.3-a-very-long-one]";

const KEYS: &str = "['', team, cpu, nodes, pid, memory.available, imagefs.inodesFree,
    kubernetes.io/hostname, kubernetes.io/arch,
    kubernetes.io/cluster/a, 'eks:eks-cluster-name', karpenter.sh/nodepool, karpenter.sh/nodeclaim,
      karpenter.sh/capacity-type,
    karpenter.sh/other, a.karpenter.sh/b, notkarpenter.sh/a, karpenter.k8s.aws/other,
      karpenter.k8s.aws/ec2nodeclass,
    karpenter.k8s.aws/capacity-reservation-id, karpenter.k8s.aws/placement-group-partition]";

/// A field's JSON pointer, and its new value. `None` removes it.
type Edit = (String, Option<Value>);

fn list(text: &str) -> Vec<Value> {
    serde_json::from_value(yaml(text)).unwrap()
}

fn edits_of(schema: &Value, pointer: &str, valid: &Value, edits: &mut Vec<Vec<Edit>>) {
    let mut values = vec![Value::Null, json!(true)];
    let around =
        |bound: &str| schema[bound].as_i64().into_iter().flat_map(|bound| [bound - 1, bound, bound + 1]);
    let has_rule = ["pattern", "x-kubernetes-validations", "format", "minLength"]
        .iter()
        .any(|rule| schema.get(rule).is_some());
    match schema["type"].as_str() {
        Some("object") => {
            values.push(json!({}));
            for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
                edits_of(schema, &format!("{pointer}/{field}"), valid, edits);
            }
            if let Some(entries) = schema.get("additionalProperties") {
                edits_of(
                    entries,
                    &format!(
                        "{pointer}/{}",
                        if pointer.contains("eviction") { "memory.available" } else { "cpu" }
                    ),
                    valid,
                    edits,
                );
                let keys = if has_rule { list(KEYS) } else { Vec::new() };
                values.extend(keys.iter().map(|key| json!({key.as_str().unwrap(): "1"})));
                values.extend(
                    around("maxProperties")
                        .map(|size| (0..size).map(|key| (format!("k{key}"), json!("1"))).collect()),
                );
            }
        }
        Some("array") => {
            edits_of(&schema["items"], &format!("{pointer}/0"), valid, edits);
            let item = valid.pointer(&format!("{pointer}/0")).cloned().unwrap_or(json!("1"));
            values.extend(
                [0, 1, 2].into_iter().chain(around("maxItems")).map(|size| json!(vec![&item; size as usize])),
            );
        }
        Some("integer") => values.extend(
            [-1, 0, 3, 1 << 31]
                .into_iter()
                .chain(around("minimum"))
                .chain(around("maximum"))
                .map(Value::from),
        ),
        Some("boolean") => values.extend([json!(false), json!("true")]),
        _ => {
            values.extend([json!(""), json!("x"), json!(7)]);
            values.extend(schema["enum"].as_array().into_iter().flatten().cloned());
            values.extend(around("maxLength").map(|length| json!("a".repeat(length as usize))));
            values.extend(if has_rule { list(TEXTS) } else { Vec::new() });
            values.extend(if pointer.ends_with("requirements/0/key") { list(KEYS) } else { Vec::new() });
        }
    }
    edits.extend(values.into_iter().map(Some).chain([None]).map(|value| vec![(pointer.to_owned(), value)]));
}

/// Each choice of values for some fields that rules tie together, absence included.
fn combinations(fields: &[(&str, &str)]) -> Vec<Vec<Edit>> {
    fields.iter().fold(vec![Vec::new()], |chosen, (pointer, values)| {
        let choices =
            list(values).into_iter().map(Some).chain([None]).map(|value| (pointer.to_string(), value));
        choices
            .flat_map(|edit| chosen.iter().map(move |edits| [edits.clone(), vec![edit.clone()]].concat()))
            .collect()
    })
}

fn edited(mut object: Value, edits: &[Edit]) -> Value {
    for (pointer, value) in edits {
        let (parent, last) = pointer.rsplit_once('/').unwrap();
        let parent = parent.split('/').skip(1).fold(&mut object, child);
        match (value, parent) {
            (Some(value), parent) => *child(parent, last) = value.clone(),
            (None, Value::Object(fields)) => _ = fields.remove(last),
            (None, _) => {}
        }
    }
    object
}

fn child<'a>(parent: &'a mut Value, step: &str) -> &'a mut Value {
    let Ok(index) = step.parse::<usize>() else { return &mut parent[step] };
    let mut items = parent.as_array().cloned().unwrap_or_default();
    items.resize(items.len().max(index + 1), Value::Null);
    *parent = items.into();
    &mut parent[index]
}

/// One kind under one of the two CRDs, with a valid object stored.
struct Side {
    api: Api<DynamicObject>,
    stored: Value,
}

impl Side {
    async fn new(cluster: &LocalCluster, crd: &Value, valid: &Value) -> Self {
        let text = |pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap().to_owned();
        let (group, kind, plural) =
            (text("/spec/group"), text("/spec/names/kind"), text("/spec/names/plural"));
        let resource =
            ApiResource { api_version: format!("{group}/v1"), version: "v1".into(), group, kind, plural };
        let api = Api::all_with(cluster.client(), &resource);
        let object = DynamicObject::new("stored", &resource).data(valid.clone());
        let mut stored = json!(api.create(&PostParams::default(), &object).await.unwrap());
        stored["metadata"] =
            json!({"name": "stored", "resourceVersion": stored["metadata"]["resourceVersion"]});
        for part in ["spec", "status"] {
            stored[part] = valid[part].clone();
        }
        Self { api, stored }
    }

    /// The object as it would be stored, or `None` if it is refused.
    async fn offer(&self, edits: &[Edit], as_update: bool) -> Option<Value> {
        let mut object: DynamicObject = serde_json::from_value(edited(self.stored.clone(), edits)).unwrap();
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let reply = if edits.iter().any(|(pointer, _)| pointer.starts_with("/status")) {
            self.api.replace_status("stored", &dry_run, &object).await
        } else if as_update {
            self.api.replace("stored", &dry_run, &object).await
        } else {
            object.metadata = kube::api::ObjectMeta { name: Some("new".into()), ..Default::default() };
            self.api.create(&dry_run, &object).await
        };
        match reply {
            Ok(stored) => Some(stored.data),
            Err(kube::Error::Api(status)) if [400, 422].contains(&status.code) => None,
            Err(error) => panic!("{edits:?}: {error}"),
        }
    }
}

/// Returns how the two CRDs differ.
async fn compare(
    cluster: &LocalCluster,
    crds: [&Value; 2],
    valid: Value,
    tied: &[&[(&str, &str)]],
    updates: &[(&str, &str)],
) -> Vec<String> {
    let version = |crd: &Value| crd["spec"]["versions"][0].clone();
    let mut differences = Vec::new();
    for part in ["additionalPrinterColumns", "subresources"] {
        let [theirs, ours] = crds.map(|crd| version(crd)[part].clone());
        differences
            .extend((theirs != ours).then(|| format!("{part}: Karpenter has {theirs}, and Tenon {ours}")));
    }
    let mut edits: Vec<_> = tied.iter().flat_map(|fields| combinations(fields)).collect();
    for part in ["spec", "status"] {
        edits_of(
            &version(crds[0])["schema"]["openAPIV3Schema"]["properties"][part],
            &format!("/{part}"),
            &valid,
            &mut edits,
        );
    }
    let cases = edits
        .into_iter()
        .map(|edits| (edits, false))
        .chain(combinations(updates).into_iter().map(|edits| (edits, true)));

    let (theirs, ours) =
        (&Side::new(cluster, crds[0], &valid).await, &Side::new(cluster, crds[1], &valid).await);
    let answers = stream::iter(cases).map(async |(edits, as_update)| {
        let answers = tokio::join!(theirs.offer(&edits, as_update), ours.offer(&edits, as_update));
        (edits, answers)
    });
    let answers: Vec<_> = answers.buffered(8).collect().await;
    let (kind, accepted) = (
        &crds[0]["spec"]["names"]["kind"],
        answers.iter().filter(|(_, (theirs, _))| theirs.is_some()).count(),
    );
    eprintln!("{kind}: {} objects, of which Karpenter's CRD accepts {accepted}", answers.len());
    assert!(accepted > 100 && answers.len() - accepted > 100);
    differences.extend(answers.iter().filter(|(_, (theirs, ours))| theirs != ours).map(
        |(edits, answers)| {
            let verdict = match answers {
                (Some(theirs), Some(ours)) => {
                    format!("Tenon stores it with {}", json!(json_patch::diff(theirs, ours)))
                }
                (Some(_), None) => "only Tenon refuses it".to_owned(),
                _ => "only Karpenter refuses it".to_owned(),
            };
            format!("{kind} {:.200}: {verdict:.300}", json!(edits).to_string())
        },
    ));
    differences
}

/// Ours under another API group, so that both can be installed.
fn renamed(mut crd: Value) -> Value {
    let group = format!("tenon.{}", crd["spec"]["group"].as_str().unwrap());
    crd["metadata"]["name"] = format!("{}.{group}", crd["spec"]["names"]["plural"].as_str().unwrap()).into();
    crd["spec"]["group"] = group.into();
    crd
}

#[tokio::test]
#[ignore = "needs KARPENTER_CORPUS"]
async fn upstream_crds_accept_default_and_refuse_what_ours_do() {
    let theirs = karpenters_crds();
    let ours: Vec<_> = our_crds().into_iter().map(renamed).collect();
    let cluster = LocalCluster::with_crds(&[&theirs[..], &ours[..]].concat()).await.unwrap();
    let both = |kind: &str| {
        [&theirs, &ours].map(|crds| crds.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap())
    };

    let class = yaml(&format!("{{spec: {{{CLASS_SPEC}}}, status: {{{CLASS_STATUS}, {CONDITIONS}}}}}"));
    let efa = "[{networkCardIndex: 0, deviceIndex: 0, interfaceType: efa-only},
        {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only},
                {networkCardIndex: 0, deviceIndex: 2, interfaceType: efa-only},
                  {networkCardIndex: 0, deviceIndex: 1, interfaceType: interface}]";
    let tied: [&[_]; 10] = [
        &[("/spec/role", "[a]"), ("/spec/instanceProfile", "[a]")],
        &[
            ("/spec/amiFamily", "[AL2, AL2023, Bottlerocket, Custom, Windows2019, Windows2022, Windows2025]"),
            ("/spec/amiSelectorTerms/0/name", "[]"),
            (
                "/spec/amiSelectorTerms/0/alias",
                "[al2@v1, al2023@v1, bottlerocket@v1, windows2019@latest, windows2022@latest,
                  windows2025@latest]",
            ),
        ],
        &[
            ("/spec/amiSelectorTerms/0/alias", "[al2023@latest]"),
            ("/spec/amiSelectorTerms/0/id", "[ami-1]"),
            ("/spec/amiSelectorTerms/0/name", "[a]"),
            ("/spec/amiSelectorTerms/0/owner", "[self]"),
            ("/spec/amiSelectorTerms/0/ssmParameter", "[a]"),
            ("/spec/amiSelectorTerms/1", "[{id: ami-2}]"),
        ],
        &[
            ("/spec/securityGroupSelectorTerms/0/id", "[sg-1]"),
            ("/spec/securityGroupSelectorTerms/0/name", "[a]"),
            ("/spec/securityGroupSelectorTerms/0/tags", "[{a: b}]"),
            ("/spec/securityGroupSelectorTerms/1", "[{id: sg-2}]"),
        ],
        &[
            ("/spec/subnetSelectorTerms/0/id", "[subnet-1]"),
            ("/spec/subnetSelectorTerms/1", "[{id: subnet-2}]"),
        ],
        &[
            ("/spec/capacityReservationSelectorTerms/0/id", "[cr-1]"),
            ("/spec/capacityReservationSelectorTerms/0/tags", "[{a: b}]"),
            ("/spec/capacityReservationSelectorTerms/0/ownerID", "['123456789012']"),
            ("/spec/capacityReservationSelectorTerms/0/instanceMatchCriteria", "[open]"),
        ],
        &[("/spec/placementGroupSelector/name", "[a]"), ("/spec/placementGroupSelector/id", "[pg-1]")],
        &[("/spec/networkInterfaces/1", efa), ("/spec/networkInterfaces/2", efa)],
        &[
            ("/spec/blockDeviceMappings/0/ebs/volumeSize", "[1Gi]"),
            ("/spec/blockDeviceMappings/0/ebs/snapshotID", "['', s]"),
            ("/spec/blockDeviceMappings/0/ebs/volumeInitializationRate", "[99, 100, 300, 301]"),
        ],
        &[
            ("/spec/kubelet/evictionSoft", "[{}, {pid.available: 5%}]"),
            ("/spec/kubelet/evictionSoftGracePeriod", "[{}, {pid.available: 1m}]"),
        ],
    ];
    let mut differences =
        compare(&cluster, both("EC2NodeClass"), class, &tied, &[("/spec/role", "[nodes, other]")]).await;

    let requirement = |spec: &str| {
        [
            ("operator", "[In, NotIn, Exists, Gt, Lte]"),
            ("values", "[[], ['1'], ['-1'], [a], ['1', '2']]"),
            ("minValues", "[2]"),
        ]
        .map(|(field, values)| (format!("{spec}/requirements/0/{field}"), values))
    };
    let budgets =
        "disruption: {consolidateAfter: 1m, budgets: [{nodes: '1', schedule: '@daily', duration: 1h}]}";
    let pool = yaml(&format!(
        "{{spec: {{template: {{spec: {{{CLAIM_SPEC}}}}}, {budgets}}}, status: {{{CONDITIONS}}}}}"
    ));
    let of_pool = requirement("/spec/template/spec");
    let tied: [&[_]; 3] = [
        &of_pool.each_ref().map(|(pointer, values)| (pointer.as_str(), *values)),
        &[
            ("/spec/replicas", "[1]"),
            ("/spec/weight", "[1]"),
            ("/spec/limits", "[{}, {nodes: 1}, {cpu: 1}, {cpu: 1, nodes: 1}]"),
        ],
        &[
            ("/spec/disruption/budgets/0/schedule", "['@daily']"),
            ("/spec/disruption/budgets/0/duration", "[1h]"),
        ],
    ];
    let updates = [
        ("/spec/replicas", "[1]"),
        ("/spec/template/spec/nodeClassRef/kind", "[EC2NodeClass, Other]"),
        ("/spec/template/spec/nodeClassRef/group", "[karpenter.k8s.aws, other]"),
        ("/spec/template/spec/nodeClassRef/name", "[default, other]"),
    ];
    differences.extend(compare(&cluster, both("NodePool"), pool, &tied, &updates).await);

    let claim = yaml(&format!("{{spec: {{{CLAIM_SPEC}}}, status: {{{CONDITIONS}}}}}"));
    let of_claim = requirement("/spec");
    let tied = of_claim.each_ref().map(|(pointer, values)| (pointer.as_str(), *values));
    differences.extend(
        compare(&cluster, both("NodeClaim"), claim, &[&tied], &[("/spec/expireAfter", "[720h, 1h]")]).await,
    );

    // From v1.15, consolidateAfter has its default even when other disruption settings are given.
    let newer = [r#"[["/spec/disruption/consolidateAfter",null]]"#, r#"[["/spec/disruption",{}]]"#];
    differences.retain(|line| {
        !newer.iter().any(|edit| line.ends_with(&format!("{edit}: only Karpenter refuses it")))
    });
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}

#[tokio::test]
async fn the_node_class_crd_takes_the_fields_of_karpenter_1_15() {
    let crd = (tenon_provider_aws::info().node_class.crd)();
    let cluster = LocalCluster::with_crds(std::slice::from_ref(&crd)).await.unwrap();
    let side = Side::new(&cluster, &crd, &yaml(&format!("{{spec: {{{CLASS_SPEC}}}}}"))).await;
    for (pointer, value) in [
        ("/spec/enclaveOptions", json!({"enabled": true})),
        ("/spec/kubelet/featureGates", json!({"A": true})),
    ] {
        let stored = side.offer(&[(pointer.to_owned(), Some(value.clone()))], false).await.unwrap();
        assert_eq!(stored.pointer(pointer), Some(&value));
        assert_eq!(stored["spec"]["metadataOptions"]["httpTokens"], "required");
    }
    assert_eq!(side.offer(&[("/spec/role".to_owned(), None)], false).await, None);
}
